//! Installations under the site prefix of physical hosts.

use serde_json::json;
use topcluster_integration_tests::{Jsdl, Sandbox, checkout, host_os, wait_until};

use super::{deploy, installs, kept_builds, offer, submit_on};

#[test]
fn two_versions_are_built_from_source_once_and_live_side_by_side() {
    let site = Sandbox::up(&[]);
    let examples = checkout("examples/apps");
    let added = site.root().topcluster(&["apps", "add", examples.to_str().unwrap()]).text();
    assert_eq!(added, "Added blast/2, greeter/1.0, mpich/4, primes/1.0, primes/2.0\n");
    let on_both = site.alice().submit(&Jsdl::sh("primes 1000").app("primes/1.0").nodes(2));
    assert_eq!(installs(&on_both), ["primes/1.0 built", "primes/1.0 unpacked"]);
    assert_eq!(on_both.output(), "168 primes up to 1000 (primes 1.0, trial division)\n");

    let ahead = ["apps", "build", "primes/2.0", "--host", "host1", "--wait"];
    site.root().topcluster(&ahead).assert_code(0);
    let newest = submit_on(&site, "host2", "primes", "primes 1000; stat -c %U $(which primes)");
    assert_eq!(installs(&newest), ["primes/2.0 unpacked"]);
    assert_eq!(newest.output(), "168 primes up to 1000 (primes 2.0, sieve)\ntopcluster-build\n");
    assert!(installs(&submit_on(&site, "host2", "primes/1.0", "primes")).is_empty());

    let by_module = ". /usr/share/modules/init/sh; module use /opt/topcluster/modulefiles
        module load primes; primes 10";
    let output = site.user("bob").on("host2").sh(by_module);
    assert_eq!(output, "4 primes up to 10 (primes 2.0, sieve)\n");
    site.assert_nothing_is_left();
}

#[test]
fn a_changed_template_is_a_new_build_and_the_old_one_is_deleted() {
    let site = Sandbox::up(&[]);
    for edition in ["first", "second"] {
        offer(
            &site,
            "tool",
            &format!("<action name='deploy'><env name='E' value='{edition}'/></action>"),
        );
        wait_until("no build to be kept", || kept_builds(&site).is_empty());
        let job = submit_on(&site, "host1", "tool", "echo $E");
        assert_eq!(installs(&job), ["tool/1 built"]);
        assert_eq!(job.output().trim(), edition);
        assert_eq!(kept_builds(&site).len(), 1);
    }
}

#[test]
fn a_full_prefix_evicts_through_undeploy() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "applications.room_on_host_mib=60"]);
    for name in ["old", "new"] {
        let undeploy = "<action name='undeploy'><run>ls ${prefix} > /tmp/undeployed</run></action>";
        let fill = deploy(&format!("head -c 20M /dev/zero > ${{prefix}}/{name}-data"));
        offer(&site, name, &(fill + undeploy));
        submit_on(&site, "host1", name, "true").completed();
    }
    let host = site.root().on("host1");
    assert_eq!(host.sh("cat /tmp/undeployed"), "old-data\n");
    assert_eq!(host.sh("find /opt/topcluster -name '*-data' -printf %f"), "new-data");
    assert_eq!(host.sh("find /opt/topcluster/modulefiles -type f -path '*/old/*'"), "");
    assert_eq!(installs(&submit_on(&site, "host1", "old", "true")), ["old/1 unpacked"]);
}

#[test]
fn per_job_steps_keep_to_their_nodes_and_barriers_and_a_jobs_values_stay_text() {
    let site = Sandbox::up(&["--host-spec", "cores=2", "--host-spec", "preinstalled=own/1"]);
    let steps = r#"
        <action name="deploy"/>
        <action name="start">
          <run location="others">sleep 1; echo joined ${nodes.count} >> ~/trace</run>
          <barrier/>
          <run location="first">printf '%s\n' ${job.name} "${job.name}" >> ~/trace</run>
        </action>
        <action name="stop"><run location="1">echo stopped as $(whoami) >> ~/trace</run></action>"#;
    offer(&site, "service", steps);
    let name = r#"a'; echo b" $(echo c) `echo d` *"#;
    let named = format!("<JobIdentification><JobName>{name}</JobName></JobIdentification>");
    let job = Jsdl::sh("echo ran >> ~/trace").app("service").nodes(2).description(&named);
    site.alice().submit(&job).completed();
    let expected = format!("joined 2\n{name}\n{name}\nran\nstopped as alice\n");
    assert_eq!(site.alice().sh("cat trace"), expected);
    a_script_gets_the_applications_of_its_lines_and_options(&site);
}

/// The second host has the admin's `own`, and so only waits at that template's barrier.
fn a_script_gets_the_applications_of_its_lines_and_options(site: &Sandbox) {
    let sets = |name| format!("<action name='deploy'><env name='LAST' value='{name}'/></action>");
    offer(site, "own", &(sets("own") + "<action name='start'><barrier/></action>"));
    offer(site, "a", &sets("a"));
    offer(site, "b", &sets("b"));
    let (alice, os) = (site.alice(), host_os());
    let lines = format!("#SBATCH --os {os} --app=own,b\n#SBATCH --app service -J file");
    alice.write("s.sh", format!("#!/bin/sh\n{lines}\necho $LAST $SLURM_JOB_NAME $@"));
    let id = alice.sh("topcluster submit --parsable -W -N2 -J both -o %x.out --app a s.sh 1 -N");
    assert_eq!(alice.sh("cat both.out"), "a both 1 -N\n");
    let job = alice.job(&id.trim().parse().unwrap());
    assert_eq!(job.status()["applications"], json!(["own/1", "b/1", "service/1", "a/1"]));
    let expected = ["a/1 built", "a/1 unpacked", "b/1 built", "b/1 unpacked", "own/1 built"];
    assert_eq!(installs(&job), expected);
}
