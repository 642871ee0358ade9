//! Versions, dependencies, digests, and what each of a job's nodes does.
#![cfg(test)]

mod common;

use common::{resolve, scripts, target, template};
use topcluster_addl::{Catalog, Cluster, EnvChange, Operation, Stack, Template};

fn catalog(entries: &[(&str, &str, &str)]) -> Catalog {
    let entry = |(name, version, require): &(&str, &str, &str)| {
        template(&format!("<top name='{name}' version='{version}' require='{require}'/>"))
    };
    entries.iter().map(entry).collect()
}

fn labels(stack: &Stack) -> Vec<String> {
    let templates = stack.members().iter().map(|member| &member.template);
    templates.map(|template| format!("{}/{}", template.name(), template.version())).collect()
}

fn alone(template: Template) -> Stack {
    let name = template.name().to_owned();
    Catalog::from_iter([template]).stack(&name, None).unwrap()
}

#[test]
fn the_newest_matching_version_is_chosen() {
    let catalog =
        catalog(&[("Blast", "2.9.0", ""), ("Blast", "2.12.0", ""), ("Blast", "2.120", "")]);
    for (wanted, found) in [(None, "2.120"), (Some("2.12"), "2.12.0"), (Some("2.9.0"), "2.9.0")] {
        assert_eq!(labels(&catalog.stack("BLAST", wanted).unwrap()), [format!("Blast/{found}")]);
    }
    for refused in [catalog.stack("blast", Some("2.1")), catalog.stack("blat", None)] {
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .ends_with("offers Blast/2.120, Blast/2.12.0, Blast/2.9.0")
        );
    }
}

#[test]
fn a_prerelease_is_chosen_only_if_no_release_will_do() {
    let versions = ["3.13.0b2", "3.13.0", "3.14.0a1"].map(|version| ("python", version, ""));
    let catalog = catalog(&[&versions[..], &[("app", "1", "python >= 3")]].concat());
    for (wanted, found) in [(None, "3.13.0"), (Some("3.13"), "3.13.0"), (Some("3.14"), "3.14.0a1")]
    {
        assert_eq!(labels(&catalog.stack("python", wanted).unwrap()), [format!("python/{found}")]);
    }
    assert_eq!(labels(&catalog.stack("app", None).unwrap())[0], "python/3.13.0");
}

#[test]
fn an_older_dependency_is_taken_when_the_newest_conflicts() {
    let catalog = catalog(&[
        ("app", "1", "mpi, fft"),
        ("fft", "3", "mpi &lt; 4"),
        ("mpi", "4.1", ""),
        ("mpi", "3.4", ""),
    ]);
    assert_eq!(labels(&catalog.stack("app", None).unwrap()), ["mpi/3.4", "fft/3", "app/1"]);
}

#[test]
fn conflicts_cycles_and_missing_dependencies_are_explained() {
    let catalog = catalog(&[
        ("app", "1", "mpi >= 4, fft"),
        ("fft", "3", "mpi = 3"),
        ("mpi", "4.1", ""),
        ("mpi", "3.4", ""),
        ("egg", "1", "hen"),
        ("hen", "1", "egg"),
        ("orphan", "1", "parent"),
    ]);
    for (name, cause) in [
        (
            "app",
            "version conflict: app/1 requires mpi >=4 and fft/3 requires mpi =3; the site offers mpi/4.1, mpi/3.4",
        ),
        ("egg", "requirements form a cycle: egg -> hen -> egg"),
        ("orphan", "missing application: orphan/1 requires parent"),
    ] {
        let message = catalog.stack(name, None).unwrap_err().to_string();
        assert!(message.contains(&format!("a.addl:1:1: {cause}")), "{message}");
    }
}

#[test]
fn several_applications_share_one_version_of_what_they_require() {
    let catalog = catalog(&[
        ("app", "1", "mpi"),
        ("fft", "3", "mpi = 3"),
        ("new", "1", "mpi >= 4"),
        ("mpi", "4.1", ""),
        ("mpi", "3.4", ""),
        ("tool", "1", ""),
        ("tool", "2", "absent"),
    ]);
    for (wanted, expected) in [
        ("app fft", "mpi/3.4 app/1 fft/3"),
        ("tool/1 app mpi", "tool/1 mpi/4.1 app/1"),
        ("mpi fft", "mpi/3.4 fft/3"),
        ("mpi MPI/3", "mpi/3.4"),
        ("mpi/3 mpi/4", "cannot have both mpi/3.4 and mpi/4.1"),
        ("mpi/4 fft", "version conflict: the job names mpi/4.1 and fft/3 requires mpi =3"),
        ("new fft", "version conflict: new/1 requires mpi >=4 and fft/3 requires mpi =3"),
        ("app tool", "missing application: tool/2 requires absent"),
    ] {
        let split = |it: &'static str| it.split_once('/').map_or((it, None), |(a, b)| (a, Some(b)));
        match catalog.stack_of(&Vec::from_iter(wanted.split(' ').map(split))) {
            Ok(stack) => assert_eq!(labels(&stack).join(" "), expected),
            Err(error) => assert!(error.to_string().contains(expected), "{wanted}: {error}"),
        }
    }
}

#[test]
fn the_digest_follows_meaning_and_packages_but_not_layout() {
    let digest = |name, text, package| {
        alone(resolve(&[(name, text), ("p.tar", package)]).unwrap()).members()[0].digest.clone()
    };
    let plain = "<top name='a'><action name='deploy'><fetch url='p.tar' to='p'/><run>\na\n b\n</run></action></top>";
    let spaced = "<top name=\"a\">\r\n<!-- why -->\r\n<action name='deploy'><fetch to='p' url='p.tar'></fetch>
        <run>\r\n    a\r\n     b\r\n  </run></action></top>";
    let changed = plain.replace(" b", " c");
    let first = digest("a.addl", plain, "1");
    assert_eq!(first, digest("b.addl", spaced, "1"));
    assert_ne!(first, digest("a.addl", plain, "2"));
    assert_ne!(first, digest("a.addl", &changed, "1"));
}

#[test]
fn a_dependency_gives_its_prefix_environment_and_digest() {
    let app = template(
        "<top name='app' require='lib'><action name='deploy'><run>${prefix.lib}/x</run></action></top>",
    );
    let installations = |value: &str| {
        let lib = template(&format!(
            "<top name='lib' version='2'><action name='deploy'><env name='A' value='{value}'/>
             <env name='B' value='b' export='false'/></action></top>"
        ));
        let stack = Catalog::from_iter([app.clone(), lib]).stack("app", None).unwrap();
        [0, 1].map(|index| stack.installation(index, &target("debian-13")).unwrap())
    };
    let [lib, app] = installations("a");
    assert_eq!(lib.prefix.to_str().unwrap(), format!("/opt/apps/lib/2-{}", &lib.digest[..12]));
    assert_eq!(scripts([&app.deploy]), [format!("{}/x", lib.prefix.display())]);
    assert_eq!(lib.environment[1..], [EnvChange::Set { name: "A".into(), value: "a".into() }]);
    assert!(app.deploy.environment.starts_with(&lib.environment));
    assert_ne!(app.digest, installations("other")[1].digest);
}

#[test]
fn a_local_path_starts_from_the_document_that_writes_it() {
    let template = resolve(&[
        ("2/a.addl", "<top version='2'><extend>../1/a.addl</extend></top>"),
        (
            "1/a.addl",
            "<top name='a'><import>autotools</import><properties>
             <property name='source.url' value='gone.tar a-${software.version}.tar'/></properties></top>",
        ),
        ("1/a-2.tar", "abc"),
    ]);
    let installation = alone(template.unwrap()).installation(0, &target("debian-13")).unwrap();
    let Operation::Fetch { package, .. } = &installation.deploy.steps[0].operation else {
        panic!()
    };
    assert!(package.urls[0].starts_with("file:///") && package.urls[0].ends_with("/1/a-2.tar"));
    assert!(package.sha256.as_ref().unwrap().starts_with("ba7816bf8f01cfea"));
}

#[test]
fn deploy_runs_for_each_job_from_its_first_located_step_and_all_nodes_meet_every_barrier() {
    let stack = alone(template(
        "<top name='a'>
           <action name='deploy'><run location='all'>build</run><actionref location='first'>boot</actionref><run>all</run></action>
           <action name='boot'><run>boot ${nodes}</run><barrier/></action>
           <action name='start'><if os='rocky'><barrier/></if><run location='others'>join ${nodes.first} ${job.id}</run></action>
           <action name='stop'><run location='0'>halt</run></action>
         </top>",
    ));
    assert_eq!(scripts([&stack.installation(0, &target("debian-13")).unwrap().deploy]), ["build"]);
    let session = |os, rank| {
        let values = [("job.id".to_owned(), "7".to_owned())].into();
        stack
            .session(&target(os), &Cluster { names: vec!["m".into(), "n".into()], rank, values })
            .unwrap()
    };
    let (first, second) = (session("debian-13", 0), session("rocky-9", 1));
    assert_eq!(scripts(&first.start), ["boot m n", "|", "all", "|"]);
    assert_eq!(scripts(&second.start), ["|", "all", "|", "join m \"${ADDL_VALUE_1}\""]);
    assert_eq!((scripts(&first.stop), second.stop.len()), (vec!["halt"], 0));
}

#[test]
fn a_model_travels_with_the_template_and_is_no_part_of_its_digest() {
    let with = |attribute: &str| {
        resolve(&[
            ("2/a.addl", "<top version='2'><extend>../1/a.addl</extend></top>"),
            ("1/a.addl", &format!("<top name='a' {attribute}><action name='deploy'/></top>")),
            ("1/a-2.xml", "<model/>"),
        ])
    };
    let (plain, modelled) = (with("").unwrap(), with("model='a-${software.version}.xml'").unwrap());
    assert_eq!(plain.model(), None);
    assert_eq!(modelled.model().unwrap().1, b"<model/>");
    assert_eq!(alone(plain).members()[0].digest, alone(modelled).members()[0].digest);
    let missing = with("model='gone.xml'").unwrap_err().to_string();
    assert!(missing.contains("1/a.addl:1:1: cannot read") && missing.contains("gone.xml"));
}
