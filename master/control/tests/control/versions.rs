//! Default and deprecated versions, at each door.

use std::sync::Arc;

use serde_json::json;
use topcluster_addl::Bundle;
use topcluster_api::Preparation;
use topcluster_control::{Command, Reply, Submit};
use topcluster_model::{JobId, Shape, Software};

use crate::fixtures::*;
use crate::harness::{Harness, submitter};

fn add(site: &mut Harness, label: &str, attributes: &str) {
    let (name, version) = label.split_once('/').unwrap();
    let action = "<action name='deploy'><run>true</run></action>";
    let text = format!("<top name='{name}' version='{version}' {attributes}>{action}</top>");
    site.tell(Command::AddApplication(Box::new(Bundle::of_text(name, &text).unwrap())));
}

fn site(preinstalled: &[&str]) -> Harness {
    let mut host = host(2);
    host.facts.preinstalled = preinstalled.iter().map(|label| (*label).into()).collect();
    let mut site = Harness::new(config(), [host]);
    ["lib/1.1", "lib/1.2", "lib/2"].into_iter().for_each(|label| add(&mut site, label, ""));
    for (label, require) in [("any/1", "lib"), ("old/1", "lib &lt; 2"), ("new/1", "lib >= 2")] {
        add(&mut site, label, &format!("require='{require}'"));
    }
    site
}

fn default(label: &str) -> Command {
    let (name, version) = label.split_once('/').map_or((label, None), |it| (it.0, Some(it.1)));
    Command::SetDefault { name: name.into(), version: version.map(Into::into) }
}

fn deprecate(label: &str, message: Option<&str>) -> Command {
    let (name, version) = label.split_once('/').unwrap();
    Command::Deprecate {
        name: name.into(),
        version: version.into(),
        message: message.map(Into::into),
    }
}

fn remove(label: &str) -> Command {
    let (name, version) = label.split_once('/').unwrap();
    Command::RemoveApplication { name: name.into(), version: version.into() }
}

fn stack(site: &Harness, id: JobId) -> String {
    Vec::from_iter(site.entry(id).demand().needs.stack.iter().map(|app| &*app.label)).join(" ")
}

#[track_caller]
fn assert_gets(site: &mut Harness, cases: &[(&str, &str)]) {
    for (named, expected) in cases {
        let id = site.send(&json!({"executable": "true", "application": named}).to_string());
        assert_eq!(stack(site, id), *expected, "{named}");
    }
}

fn refusal(site: &mut Harness, command: Command) -> String {
    site.try_tell(command).err().unwrap().to_string()
}

/// A sweep of 40 members for each of these versions of `lib`.
fn sweep(versions: &[&str]) -> String {
    let values = String::from_iter(versions.iter().map(|it| format!("<Value>{it}</Value>")));
    format!(
        "<JobDefinition><JobDescription><Application>\n<ApplicationName>lib</ApplicationName>
        <ApplicationVersion>0</ApplicationVersion>
        <POSIXApplication><Executable>true</Executable><Argument>0</Argument></POSIXApplication>
        </Application></JobDescription>
        <Sweep><Assignment><DocumentNode><Match>//ApplicationVersion</Match></DocumentNode>
        <Values>{values}</Values></Assignment>
        <Sweep><Assignment><DocumentNode><Match>//Argument</Match></DocumentNode>
        <LoopInteger start='1' end='40'/></Assignment></Sweep></Sweep></JobDefinition>"
    )
}

#[test]
fn the_default_is_taken_wherever_it_will_do_until_it_is_given_up() {
    let mut site = site(&[]);
    site.tell(default("LIB/1.1"));
    add(&mut site, "lib/3", "");
    site.restart();
    site.connect_all();
    assert_gets(
        &mut site,
        &[
            ("lib", "lib/1.1"),
            ("lib/1", "lib/1.1"),
            ("lib/2", "lib/2"),
            ("any", "lib/1.1 any/1"),
            ("old", "lib/1.1 old/1"),
            ("new", "lib/3 new/1"),
            ("lib,new", "lib/3 new/1"),
            ("any,lib/1.2", "lib/1.2 any/1"),
        ],
    );
    site.tell(default("lib"));
    assert_gets(&mut site, &[("lib", "lib/3"), ("old", "lib/1.2 old/1")]);
}

#[test]
fn a_deprecated_version_is_taken_only_by_name_or_if_no_other_will_do() {
    let mut site = site(&[]);
    add(&mut site, "tool/1", &format!("os='{GUEST_OS}'"));
    add(&mut site, "tool/2", "");
    ["lib/2", "lib/1.2", "tool/2"].into_iter().for_each(|it| site.tell(deprecate(it, Some(""))));
    assert_gets(
        &mut site,
        &[
            ("lib", "lib/1.1"),
            ("lib/1", "lib/1.1"),
            ("lib/1.2", "lib/1.2"),
            ("any", "lib/1.1 any/1"),
            ("new", "lib/2 new/1"),
            ("tool", "tool/1"),
        ],
    );
    let on_host =
        site.send(&json!({"executable": "true", "application": "tool", "os": HOST_OS}).to_string());
    assert_eq!(site.control().status(&site.entry(on_host)).warnings, ["tool/2 is deprecated"]);
    site.tell(deprecate("lib/2", None));
    assert_gets(&mut site, &[("lib", "lib/2")]);
}

#[test]
fn preinstalled_versions_can_be_the_default_and_be_deprecated() {
    let mut site = site(&["lib/0.9", "own/1.0", "own/2.0"]);
    assert_gets(&mut site, &[("lib", "lib/2"), ("own", "own/2.0"), ("own/1", "own/1.0")]);
    site.tell(default("lib/0.9"));
    site.tell(deprecate("own/2.0", Some("")));
    // Only a template can meet a requirement.
    let cases =
        [("lib", "lib/0.9"), ("lib,any", "lib/2 any/1"), ("lib/1", "lib/1.2"), ("own", "own/1.0")];
    assert_gets(&mut site, &cases);
    let shown = site.control().application("lib", None).unwrap();
    assert_eq!(
        (&*shown.status.version, shown.preinstalled_on, shown.versions.len()),
        ("0.9", vec!["host0".into()], 4)
    );
    site.tell(default("lib"));
    ["lib/1.1", "lib/1.2", "lib/2"].into_iter().for_each(|it| site.tell(deprecate(it, Some(""))));
    assert_gets(&mut site, &[("lib", "lib/0.9"), ("lib/2", "lib/2")]);
}

#[test]
fn an_adopted_job_gets_a_deprecated_version_if_no_other_suits_its_host() {
    let mut other = host(2);
    other.facts.preinstalled = vec!["lib/1".into()];
    let mut site = Harness::new(config(), [host(2), other]);
    add(&mut site, "lib/2", "");
    site.tell(deprecate("lib/2", Some("")));
    site.stall(is_run);
    for _ in 0..2 {
        site.sbatch("alice".into(), Software::new(None, ["lib"]), Shape::Cores(2), 2000);
    }
    site.run_until(|site| site.behaviour.adopted.len() == 2);
    let stacks = site.behaviour.adopted.iter().map(|id| stack(&site, *id));
    assert_eq!(Vec::from_iter(stacks), ["lib/2", "lib/1"]);
}

#[test]
fn changes_that_would_move_jobs_unasked_are_refused() {
    let mut site = site(&[]);
    add(&mut site, "broken/1", "require='absent'");
    site.tell(default("lib/1.1"));
    site.tell(deprecate("lib/1.2", Some("no")));
    for (command, cause) in [
        (
            default("lib/1"),
            "there is no application `lib/1`; the site offers lib/2, lib/1.2, lib/1.1",
        ),
        (
            default("lbi"),
            "there is no application `lbi`; the site offers any, broken, lib, new, old",
        ),
        (default("lib/1.2"), "lib/1.2 is deprecated"),
        (default("broken/1"), "missing application"),
        (deprecate("lib/1.1", Some("")), "lib/1.1 is the default"),
        (deprecate("lib/2", Some("a\u{1b}[2J")), "one line of at most 1000"),
        (deprecate("lib/7", None), "there is no application `lib/7`"),
        (remove("lib/1.1"), "lib/1.1 is the default"),
    ] {
        let refusal = refusal(&mut site, command);
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn marks_outlast_a_replaced_template_and_a_backup_but_not_a_removal() {
    let mut site = site(&[]);
    site.tell(default("any/1"));
    site.tell(deprecate("lib/1.2", Some("no")));
    let marks = |site: &Harness| {
        let [any, lib] = [("any", "1"), ("lib", "1.2")]
            .map(|(name, version)| site.control().application(name, Some(version)).unwrap().status);
        (any.chosen, lib.deprecated.is_some())
    };
    let backup = site.back_up();
    for (is_removed, is_kept) in [(false, true), (true, false)] {
        for label in ["any/1", "lib/1.2"] {
            is_removed.then(|| site.tell(remove(label)));
            add(&mut site, label, "");
        }
        site.restart();
        assert_eq!(marks(&site), (is_kept, is_kept));
    }
    site.restore(backup);
    assert_eq!(marks(&site), (true, true));
}

#[test]
fn an_array_keeps_the_default_that_it_was_accepted_with() {
    let mut site = site(&[]);
    site.tell(default("lib/1.1"));
    let id = site.send(&batch("--array=1-3%1 --app=lib --hold", "true"));
    site.tell(default("lib/2"));
    site.restart();
    site.connect_all();
    site.tell(Command::Release(id));
    site.drain();
    assert_eq!(stack(&site, JobId(id.0 + 3)), "lib/1.1");
}

#[test]
fn a_sweep_over_versions_is_listed_under_each() {
    let mut site = site(&[]);
    let id = site.send(&sweep(&["2", "1.1"]));
    site.drain();
    let status = site.control().status(&site.entry(id));
    assert_eq!([status.applications, status.also_uses], [["lib/2"], ["lib/1.1"]]);
    let listed = site.store().arrays[&id].listed_as(status.state);
    assert_eq!(listed.other_applications, ["lib/1.1".into()]);
}

#[test]
fn every_door_gives_the_default_and_passes_on_the_admins_message() {
    let mut site = site(&[]);
    site.tell(default("lib/1.1"));
    site.sbatch("alice".into(), Software::new(None, ["lib"]), Shape::Cores(1), 2000);
    site.run_until(|site| !site.behaviour.adopted.is_empty());
    assert_eq!(stack(&site, *site.behaviour.adopted.first().unwrap()), "lib/1.1");

    site.tell(deprecate("lib/2", Some(" It goes in May. ")));
    let told = "lib/2, which new/1 requires, is deprecated: It goes in May.";
    let submit = |text: String| {
        let document = Arc::new(topcluster_jsdl::read(text.as_bytes()).unwrap());
        let (held, max_running, dependencies, size, receipt) = Default::default();
        let (submitter, source) = (submitter("alice"), text.into());
        let submit =
            Submit { submitter, source, document, held, max_running, dependencies, size, receipt };
        Command::Submit(Box::new(submit))
    };
    let warm = Preparation { application: Some("new".into()), ..Preparation::default() };
    let shop = "name = 'shop'\nnodes = { wall_time = '1h' }
        [[component]]\nname = 'web'\napplication = 'new'\ncommand = 'serve'\nrate_in = 10\nload = 10";
    for (command, expected) in [
        (submit(batch("--app=new", "true")), told),
        (submit(sweep(&["1.1", "2", "2"])), "lib/2 is deprecated: It goes in May."),
        (Command::CheckSoftware(submitter("alice"), Software::new(None, ["new"]).into()), told),
        (Command::Prepare("alice".into(), Box::new(warm)), told),
        (Command::Deploy(submitter("alice"), service(shop)), told),
    ] {
        let warnings = match site.command(command).unwrap() {
            Reply::Accepted(it) => it.warnings.into_iter().map(|it| it.message).collect(),
            Reply::Service(status) => status.notes,
            Reply::Warnings(warnings) => warnings,
            _ => Vec::new(),
        };
        assert_eq!(warnings, [expected]);
    }
}
