//! Installing, keeping and removing applications.
#![cfg(test)]

mod common;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use common::{Alone, installation, installation_of};
use tempfile::{TempDir, tempdir};
use topcluster_addl::Installation;
use topcluster_installer::{InstallRoot, apply_changes};

fn root(body: &str) -> (TempDir, InstallRoot, Installation) {
    let directory = tempdir().unwrap();
    let installation = installation(directory.path(), body);
    let root = InstallRoot::new(directory.path().join("the apps"));
    (directory, root, installation)
}

fn as_a_job(installation: &Installation, script: &str) -> String {
    let mut environment = BTreeMap::new();
    apply_changes(&mut environment, &installation.environment);
    let output =
        Command::new("/bin/sh").args(["-c", script]).env_clear().envs(environment).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn read(directory: &TempDir, name: &str) -> String {
    fs::read_to_string(directory.path().join(name)).unwrap()
}

#[test]
fn the_examples_build_side_by_side_and_a_kept_build_needs_no_compiler() {
    let directory = tempdir().unwrap();
    let root = InstallRoot::new(directory.path());
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/apps");
    let [greeter, old, new] =
        ["greeter/1.0.addl", "primes/1.0.addl", "primes/2.0.addl"].map(|file| {
            let installation = installation_of(&examples.join(file), directory.path());
            root.build(&installation, 2, &mut Alone::default())
                .unwrap_or_else(|error| panic!("{error}"));
            installation
        });
    assert_eq!(as_a_job(&greeter, "greeter"), "Hello, world, from greeter 1.0\n");
    assert_eq!(as_a_job(&old, "primes"), "168 primes up to 1000 (primes 1.0, trial division)\n");

    let (mut kept, mut node) = (Vec::new(), Alone::default());
    root.pack(&new, &mut kept).unwrap();
    root.remove(&new.digest, &mut node).unwrap();
    assert_eq!(root.installed().unwrap().len(), 2);
    root.unpack(&new, &mut kept.as_slice(), 1, &mut node).unwrap();
    assert!(!node.log.contains("make"), "{}", node.log);
    assert_eq!(as_a_job(&new, "primes"), "168 primes up to 1000 (primes 2.0, sieve)\n");
}

#[test]
fn a_failure_names_the_step_and_the_end_of_its_log_and_leaves_nothing() {
    let (_directory, root, app) = root(
        "<action name='deploy'><write to='${prefix}/a'/>\n<run>seq 5000; false; echo on</run></action>",
    );
    let message = root.build(&app, 1, &mut Alone::default()).unwrap_err().to_string();
    assert!(message.contains("app.addl:2: deploy of app/1 failed at `seq 5000;"), "{message}");
    assert!(message.ends_with("4999\n5000") && message.lines().count() < 25, "{message}");
    assert!(!app.prefix.exists() && root.installed().unwrap().is_empty());
}

#[test]
fn an_installation_that_was_killed_is_redone() {
    const VICTIM: &str = "INSTALLER_TEST_VICTIM";
    const BODY: &str = "<action name='deploy'><run>mkdir ${prefix}/half
        [ -e DIR/killed ] || { touch DIR/killed; kill -KILL $PPID; }</run></action>";
    if let Some(directory) = env::var_os(VICTIM) {
        let root = InstallRoot::new(Path::new(&directory).join("the apps"));
        root.build(&installation(directory.as_ref(), BODY), 1, &mut Alone::default()).unwrap();
        return;
    }
    let (directory, root, app) = root(BODY);
    let mut victim = Command::new(env::current_exe().unwrap());
    victim.arg("an_installation_that_was_killed_is_redone").env(VICTIM, directory.path());
    assert_eq!(victim.output().unwrap().status.code(), None);
    assert!(app.prefix.join("half").exists() && root.installed().unwrap().is_empty());
    let installed = root.build(&app, 1, &mut Alone::default()).unwrap();
    assert_eq!(root.installed().unwrap(), [installed]);
}

#[test]
fn builders_of_one_application_wait_for_the_first() {
    let (directory, root, app) =
        root("<action name='deploy'><run>echo ${cores} >> DIR/runs</run></action>");
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| root.build(&app, 3, &mut Alone::default()).unwrap());
        }
    });
    assert_eq!(read(&directory, "runs"), "3\n");
}

#[test]
fn unpacking_repeats_only_what_acts_outside_the_prefix() {
    let (directory, root, app) = root(
        "<action name='deploy'><env name='WORD' value='outside' export='false'/>
           <run>echo built >> DIR/runs; cd ${prefix}; echo x > a; ln -s a b</run>
           <run outside='true'>echo $WORD >> DIR/runs</run><copy from='${prefix}/a' to='DIR/etc/'/></action>
         <action name='verify'><run>cat ${prefix}/b DIR/etc/a; echo verified >> DIR/runs</run></action>
         <action name='undeploy'><run>rm DIR/etc/a; echo removed >> DIR/runs</run></action>",
    );
    let (mut kept, mut node) = (Vec::new(), Alone::default());
    root.build(&app, 1, &mut node).unwrap();
    root.pack(&app, &mut kept).unwrap();
    root.remove(&app.digest, &mut node).unwrap();
    assert!(root.unpack(&app, &mut &kept[..kept.len() - 2], 1, &mut node).is_err());
    assert!(!app.prefix.exists());
    root.unpack(&app, &mut kept.as_slice(), 1, &mut node).unwrap();
    assert_eq!(read(&directory, "runs"), "built\noutside\nverified\nremoved\noutside\nverified\n");
}

#[test]
fn steps_get_a_clean_environment_and_everyone_can_read_the_result() {
    let (directory, root, app) = root(
        "<action name='deploy'><run>umask 077; mkdir ${prefix}/d; env > ${prefix}/d/env</run>
         <env name='ODD' value='[exit] $x \"'/></action>",
    );
    root.build(&app, 1, &mut Alone::default()).unwrap();
    let mode = |name| app.prefix.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("d"), mode("d/env")), (0o755, 0o644));
    assert!(!fs::read_to_string(app.prefix.join("d/env")).unwrap().contains("CARGO"));
    let modulefile = read(&directory, &format!("the apps/modulefiles/app/1-{}", &app.digest[..12]));
    assert!(modulefile.ends_with("setenv \"ODD\" \"\\[exit\\] \\$x \\\"\"\n"), "{modulefile}");
}

#[test]
fn a_daemon_that_holds_the_output_neither_hangs_the_step_nor_dies() {
    // The daemon can end only once the next step has run, and that step only if the daemon lives.
    let (directory, root, app) = root(
        "<action name='deploy'>
           <run>mkfifo go done; (read line &lt; go; echo noise; echo alive > done) &amp;</run>
           <run>echo > go; timeout 60 cat done > DIR/heard</run></action>",
    );
    root.build(&app, 1, &mut Alone::default()).unwrap();
    assert_eq!(read(&directory, "heard"), "alive\n");
}

#[test]
fn a_wrapped_module_gives_jobs_its_environment() {
    let (directory, root, app) = root(
        "<import>module</import><properties><property name='module.init' value='DIR/init'/></properties>",
    );
    fs::write(directory.path().join("init"), "module() { true; }").unwrap();
    let message = root.build(&app, 1, &mut Alone::default()).unwrap_err().to_string();
    assert!(message.contains("loading app/1 changed nothing"), "{message}");
    let init = "module() { export PATH=/site/$2/bin:$PATH APP_HOME='/site/a b'; }";
    fs::write(directory.path().join("init"), init).unwrap();
    root.build(&app, 1, &mut Alone::default()).unwrap();
    assert_eq!(as_a_job(&app, "echo ${PATH%%:*} $APP_HOME"), "/site/app/1/bin /site/a b\n");
}

#[test]
fn a_prefix_outside_the_root_is_never_touched() {
    let (directory, root, mut app) = root("");
    for prefix in ["other/app", "the apps/../other", "the apps/app", "the apps/.topcluster/records"]
    {
        app.prefix = directory.path().join(prefix);
        let message = root.build(&app, 1, &mut Alone::default()).unwrap_err().to_string();
        assert!(message.contains("is not a prefix under"), "{message}");
    }
}
