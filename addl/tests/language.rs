//! Documents: what they mean, and what is said when they are wrong.
#![cfg(test)]

mod common;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use common::{platform, resolve, scripts, target, template};
use topcluster_addl::{Bundle, Catalog, Operation, Plan, Template, Trial};

fn deploy(template: &Template, node: Option<&str>, values: &[(&str, &str)]) -> Plan {
    let values: BTreeMap<_, _> =
        values.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
    let node = node.map(str::to_owned);
    let trial = Trial { platform: platform("debian-13"), prefix: "/p".into(), node, values };
    template.plan("deploy", &trial).unwrap()
}

fn refusal(files: &[(&str, &str)]) -> String {
    resolve(files).and_then(|template| template.check()).unwrap_err().to_string()
}

const PAPER: &str = r#"<top>
<properties>
  <property name="arch" value="x86"/>
</properties>
<properties>
  <group name="software">
    <property name="require" value="mpich2"/>
  </group>
</properties>
<import>
  <library>
    DIR/home/Application/Library/rpm.ADDL
  </library>
  <actionpath>
    /top/InstallScript
  </actionpath>
</import>
<extend>
  DIR/home/Application/MPICH2/1.0/linux.ADDL
</extend>
<include>
  DIR/home/program/TopCluster/local.ADDL
</include>
<action name="deploy">
  <actionref >InstallScript</actionref>
<actionref location= "vnode2, vnode5, vnode8">
  InstallScript
</actionref>
</action>
</top>"#;

#[test]
fn the_papers_fragments_work_as_printed() {
    let template = resolve(&[
        ("2.0.ADDL", PAPER),
        (
            "home/Application/Library/rpm.ADDL",
            "<top><action name='InstallScript'><actionref>helper</actionref></action>
             <action name='helper'><run>echo ${arch} ${old} ${host}</run></action>
             <action name='unwanted'/></top>",
        ),
        (
            "home/Application/MPICH2/1.0/linux.ADDL",
            "<top><properties><property name='arch' value='sparc'/><property name='old' value='1'/>
             </properties><action name='deploy'><run>false</run></action></top>",
        ),
        (
            "home/program/TopCluster/local.ADDL",
            "<top><properties><property name='host' value='h'/></properties></top>",
        ),
    ])
    .unwrap();
    template.check().unwrap();
    assert_eq!(template.requires()[0].name(), "mpich2");
    assert_eq!(template.actions().collect::<Vec<_>>(), ["InstallScript", "deploy", "helper"]);
    assert_eq!(scripts([&deploy(&template, Some("vnode5"), &[])]), ["echo x86 1 h"; 2]);
    let elsewhere = deploy(&template, Some("vnode3"), &[]);
    assert_eq!(scripts([&elsewhere]), ["echo x86 1 h"]);
    assert!(elsewhere.notes[0].contains("--set prefix.mpich2=DIR"));
}

#[test]
fn curly_quotes_are_named() {
    let message = refusal(&[(
        "a.addl",
        &PAPER.replace("\"vnode2, vnode5, vnode8\"", "“vnode2, vnode5, vnode8”"),
    )]);
    assert!(message.contains("a.addl:26:") && message.contains("curly"), "{message}");
}

#[test]
fn set_beats_include_beats_document_beats_extend_beats_library() {
    let layer = |value: &str, names: &str, rest: &str| {
        let property = |name| format!("<property name='{name}' value='{value}'/>");
        format!(
            "<top><properties>{}</properties>{rest}</top>",
            names.chars().map(property).collect::<String>()
        )
    };
    let links = "<include>i</include><import>./l</import><extend>e</extend>
        <action name='deploy'><write to='f'>${a} ${b} ${c} ${d} ${e}</write></action>";
    let template = resolve(&[
        ("d", &layer("document", "abc", links)),
        ("i", &layer("include", "ab", "")),
        ("e", &layer("extend", "abcd", "")),
        ("l", &layer("library", "abcde", "")),
    ]);
    let plan = deploy(&template.unwrap(), None, &[("a", "${set}")]);
    let text = "${set} include document extend library\n".to_owned();
    assert_eq!(plan.steps[1].operation, Operation::Write { to: "f".into(), text, mode: 0o644 });
}

#[test]
fn the_shells_own_variables_pass_through() {
    let template = template(
        "<top><action name='deploy'><run>$A $${B} ${C:-${prefix}} ${1} $$ $(( ${cores} ))</run></action></top>",
    );
    assert_eq!(
        scripts([&deploy(&template, None, &[])]),
        ["$A ${B} ${C:-/p} ${1} $$ $(( ${ADDL_CORES} ))"]
    );
}

#[test]
fn an_error_gives_its_place_the_nearest_name_and_the_chain_of_imports() {
    let message = refusal(&[
        ("a.addl", "<top>\n <extend>sub/b.addl</extend></top>"),
        ("sub/b.addl", "<top>\n\n<import>c.addl</import></top>"),
        ("sub/c.addl", "<top><action name='deploy'>\n  <run>${prefx}</run></action></top>"),
    ]);
    let lines: Vec<&str> = message.lines().collect();
    assert!(
        lines[0].ends_with("sub/c.addl:2:3: unknown property `prefx`; did you mean `prefix`?"),
        "{message}"
    );
    assert!(lines[1].starts_with("  imported at ") && lines[1].ends_with("sub/b.addl:3:1"));
    assert!(lines[2].starts_with("  extended at ") && lines[2].ends_with("a.addl:2:2"));
}

#[test]
fn faults_are_refused_with_their_cause() {
    let zeros = format!("<fetch url='a.addl' sha256='{}'/>", "0".repeat(64));
    for (steps, rest, cause) in [
        ("<actionref>biuld</actionref>", "<action name='build'/>", "did you mean `build`?"),
        (
            "<actionref>b</actionref>",
            "<action name='b'><actionref>deploy</actionref></action>",
            "deploy -> b -> deploy",
        ),
        ("<run>${a}</run>", "<properties><property name='a' value='${a}'/></properties>", "a -> a"),
        ("", "<extend>./a.addl</extend>", "documents form a cycle"),
        ("", "<include>none.addl</include>", "cannot read"),
        ("", "<import>autotool</import>", "did you mean `autotools`?"),
        ("", "<import>autotools</import><import>cmake</import>", "comes from both"),
        ("", "<action name='deploy'/>", "already defined on line 1"),
        ("<if os='aix'><run>${nothing}</run></if>", "", "unknown property `nothing`"),
        ("<run>${HOME}</run>", "", "write $HOME or $${HOME}"),
        ("<run>echo ${job.id}</run>", "", "only in steps that run for each job"),
        ("<run location='first'>eval ${job.id}</run>", "", "could become code"),
        ("<write to='f'>${cores}</write>", "", "only in the text of a <run>"),
        ("<run loction='first'/>", "", "did you mean `location`?"),
        ("<run>make\u{a0}install</run>", "", "U+00A0, a no-break"),
        ("<rnu/>", "", "did you mean `run`?"),
        ("make", "", "shell text goes in <run>"),
        ("<fetch url='none.tar'/>", "", "cannot read none.tar"),
        ("<fetch url='gopher://localhost/a'/>", "", "use http, https, ftp or file"),
        (&zeros, "", "bad checksum"),
    ] {
        let text = format!("<top><action name='deploy'>{steps}</action>{rest}</top>");
        let message = refusal(&[("a.addl", &text)]);
        assert!(message.contains("a.addl:1:") && message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn definitions_that_double_each_other_are_refused() {
    let doubling =
        |line: fn(u32, u32) -> String| (0..30).map(|n| line(n, n + 1)).collect::<String>();
    let properties = doubling(|n, m| format!("<property name='p{n}' value='${{p{m}}}${{p{m}}}'/>"));
    let text = format!(
        "<top description='${{p0}}'><properties>{properties}<property name='p30'/></properties></top>"
    );
    assert!(refusal(&[("a", &text)]).contains("bytes of expanded text"));
    let actions = doubling(|n, m| {
        format!(
            "<action name='a{n}'><actionref>a{m}</actionref><actionref>a{m}</actionref></action>"
        )
    });
    assert!(
        refusal(&[("a", &format!("<top>{actions}<action name='a30'/></top>"))])
            .contains("steps in one action")
    );
}

#[test]
fn conditions_choose_steps_and_decide_support_and_root() {
    let template = template(
        "<top architecture='amd64'><action name='deploy'>
           <if os='debian'><run root='true'>deb</run><run os='debian-1'>never</run>
             <else><run>other</run><unsupported os='aix'>no</unsupported></else></if>
         </action></top>",
    );
    assert_eq!(scripts([&deploy(&template, None, &[])]), ["deb"]);
    assert!(
        template.needs_root(&platform("debian-12")) && !template.needs_root(&platform("rocky-9"))
    );
    assert!(template.supports(&platform("rocky-9")) && !template.supports(&platform("aix-7.3")));
    let mut arm = platform("debian-12");
    arm.architecture = "aarch64".into();
    assert!(!template.supports(&arm));
}

#[test]
fn a_repository_refuses_what_a_cluster_cannot_run() {
    for (text, cause) in [
        ("<top><action name='deploy'/></top>", "needs a name"),
        ("<top name='a' version='1'><action name='Deploy'/></top>", "did you mean `Deploy`"),
        (
            "<top name='a' version='1'><action name='deploy'><barrier/><run root='true'/></action></top>",
            "never as root",
        ),
        (
            "<top name='a' version='1'><action name='deploy'/><action name='stop'><barrier/></action></top>",
            "no barrier",
        ),
    ] {
        let message = template(text).check_deployable().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn every_example_is_deployable_and_with_the_libraries_fits_the_schema() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let entries =
        |directory: &Path| directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let applications = repository.join("examples/apps");
    let examples =
        entries(&applications).filter(|path| path.is_dir()).flat_map(|path| entries(&path));
    let examples: Vec<_> =
        examples.filter(|path| path.extension().is_some_and(|e| e == "addl")).collect();
    assert!(examples.len() >= 5);
    for path in &examples {
        let template = Template::resolve(&Bundle::gather(path).unwrap()).unwrap();
        template.check_deployable().unwrap();
        let stack = Catalog::from_iter([template.clone()]).stack(template.name(), None).unwrap();
        assert!(!stack.installation(0, &target("debian-13")).unwrap().verify.steps.is_empty());
    }
    let mut xmllint = Command::new("xmllint");
    xmllint.args(["--noout", "--schema"]).arg(repository.join("schemas/addl.xsd"));
    let output = xmllint.args(examples).args(entries(&repository.join("addl/library"))).output();
    let output = output.expect("xmllint, from libxml2-utils, is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn each_library_needs_only_its_documented_property() {
    for (library, property, os, root) in [
        ("autotools", "source.url", "debian-13", false),
        ("cmake", "source.url", "debian-13", false),
        ("apt", "apt.packages", "debian-13", true),
        ("apt-prefix", "apt.packages", "debian-13", false),
        ("rpm", "rpm.url", "rocky-9", true),
        ("module", "module.name", "rocky-9", false),
    ] {
        let template = template(&format!(
            "<top name='a' version='1'><import>{library}</import>
             <properties><property name='{property}' value='http://localhost/a'/></properties></top>"
        ));
        template.check_deployable().unwrap();
        assert!(template.supports(&platform(os)));
        assert_eq!(template.needs_root(&platform(os)), root, "{library}");
        assert_eq!(template.compiles(), !root && library != "module", "{library}");
    }
}
