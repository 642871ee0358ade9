//! A whole site on OpenPBS.

use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Sandbox, eventually, example_job, other_os, wait_until};

use super::support::Findings;

#[test]
#[ignore = "needs OpenPBS"]
fn a_site_runs_the_demo_and_parallel_jobs_and_doctor_repairs_it() {
    let site = Sandbox::up(&["--scheduler", "pbs"]);
    doctors_lines_repair_the_server(&site);
    the_demos_four_jobs_run(&site);
    two_guests_are_one_jobs_nodes_and_closed_to_others(&site);
    let root = site.root();
    wait_until("PBS to have no job", || root.sh("qselect").is_empty());
    assert_eq!(
        root.sh("pbsnodes -a | grep '^[a-z]'; qstat -Qf | grep ^Queue"),
        "host1\nhost2\nQueue: batch\n"
    );
}

#[test]
#[ignore = "needs OpenPBS"]
fn a_script_does_what_it_does_under_qsub() {
    let site = Sandbox::up(&["--scheduler", "pbs"]);
    let alice = site.alice();
    let note = "cd $PBS_O_WORKDIR; echo $PBS_JOBID >id; {
        echo $NCPUS $OMP_NUM_THREADS $L $PBS_JOBNAME $PBS_QUEUE $(umask)
        sort $PBS_NODEFILE | uniq -c | cut -c7; } >found";
    let asked =
        "qstat -xfw $(cat id) | grep -E 'Mail_Points|List.(ncpus|nodect|place)|Exit_status'";
    for (line, in_vm) in [
        ("-l select=4:ncpus=1 -m abe -v \"L='a,b'\"", false),
        ("-l select=1:ncpus=2:mpiprocs=1 -W umask=027 -N own", true),
        ("-l select=2:ncpus=1 -l place=scatter", true),
    ] {
        alice.write("job.sh", format!("#!/bin/sh\n#PBS {line}\n{note}\nexit 3"));
        let observe = |submit: &str| {
            alice.run(&["sh", "-c", &format!("rm -f id found; {submit} job.sh")]).assert_code(3);
            wait_until("PBS to have no job", || alice.sh("qselect").is_empty());
            alice.sh(&format!("cat found; {asked}"))
        };
        let plain = observe("qsub -W block=true");
        assert_eq!(observe("topcluster submit --wait"), plain, "{line}");
        if in_vm {
            let submit = format!("topcluster submit --wait --os {}", other_os());
            assert_eq!(observe(&submit), plain, "{line}");
        }
    }

    let first = alice.submit_script("#PBS -N first\nuntil [ -e go ]; do sleep 0.1; done", &[]);
    let id = first.running()["placeholder"].as_str().unwrap().to_owned();
    let second = alice.submit_script(&format!("#PBS -W depend=afterok:{id}"), &[]);
    assert_eq!(second.status()["detail"], format!("waiting for job {}", first.id));
    alice.sh("touch go");
    second.completed();
}

fn doctors_lines_repair_the_server(site: &Sandbox) {
    site.root().sh("qmgr -c 'set server scheduling=False,job_history_enable=False'
        qmgr -c 'set queue batch enabled=False'");
    let findings = Findings::of(site);
    assert_eq!(findings.failures().len(), 2);
    for subject in ["scheduling", "history", "queues", "host sets"] {
        findings.follow(site, subject);
    }
    site.restart_master();
    let report = site.root().topcluster(&["doctor"]).text();
    assert!(report.contains("ok    history") && report.contains("ok    host sets"), "{report}");
}

fn the_demos_four_jobs_run(site: &Sandbox) {
    site.add_example_app("greeter/1.0");
    let alice = site.alice();
    let run = |name: &str| {
        alice.write("job.jsdl", example_job(&format!("{name}.jsdl")));
        let status = alice.job(&alice.json(&["submit", "job.jsdl"])["id"]).completed();
        ["kind", "obtained"].map(|key| status["nodes"][0][key].clone())
    };
    assert_eq!(run("bare-metal"), ["physical".into(), Value::Null]);
    assert_eq!(run("debian-13-app"), ["virtual", "cold"]);
    assert_eq!(run("debian-13-app"), ["virtual", "paused"]);
    assert_eq!(run("virtual-debian-12"), ["virtual", "cold"]);
    let inner = site.root().sh("qstat -xf | grep -c 'exec_vnode = (sandbox-vm'");
    assert_eq!(inner, "1\n");
}

fn two_guests_are_one_jobs_nodes_and_closed_to_others(site: &Sandbox) {
    let script = "pbsdsh -n 1 -- /bin/touch /tmp/second 2>&1; test ! -e /tmp/second
        pbsdsh -n 1 -- /bin/rm /tmp/second 2>&1; wc -l <$PBS_NODEFILE; echo started; sleep 600";
    let job = site.alice().submit(&Jsdl::sh(script).in_registered_vm().nodes(2));
    job.await_output("started");
    assert_eq!(job.output(), "2\nstarted\n");
    let guest = job.status()["nodes"][1]["name"].as_str().unwrap().to_owned();

    let bob = site.user("bob");
    let intruder = bob.sh(&format!("qsub -f -l select=vnode={guest} -- /bin/true"));
    let comment = eventually("the scheduler's verdict", || {
        Some(bob.sh(&format!("qstat -f -w {}", intruder.trim())))
            .filter(|it| it.contains("comment = "))
    });
    assert!(comment.contains("job_state = Q"), "{comment}");
    bob.sh(&format!("qdel {intruder}"));
    assert_eq!(job.cancel()["state"], "cancelled");
}
