//! What Slurm's own limits and accounts see of a job's VM and installations.

use std::collections::BTreeSet;

use topcluster_integration_tests::{Job, Jsdl, Sandbox, Shell, wait_until};

use super::support::{await_pool, in_guest, set_budget, summary};

const AWAIT_GO: &str = "echo started; until rm ~/go 2>/dev/null; do sleep 0.1; done";

/// Where these processes' memory, time and freezing are governed, without repeats.
fn cgroups(site: &Sandbox, pattern: &str) -> BTreeSet<String> {
    let governing = "^0::|[:,](cpuacct|cpuset|freezer|memory)[:,]";
    let each = format!("grep -E '{governing}' /proc/$pid/cgroup");
    let all = site.root().sh(&format!("for pid in $(pgrep -f '{pattern}'); do {each}; done"));
    all.lines().map(Into::into).collect()
}

#[track_caller]
fn assert_with_keeper(site: &Sandbox, pattern: &str) {
    assert_eq!(cgroups(site, pattern), cgroups(site, "^[^ ]*topcluster-node kee[p]"), "{pattern}");
}

#[track_caller]
fn start<'a>(site: &'a Sandbox, script: &str, obtained: &str) -> Job<'a> {
    let job = site.alice().submit(&in_guest(&format!("{script}; {AWAIT_GO}")));
    job.await_output("started");
    assert_eq!(summary(&job.status()["nodes"], &["obtained"]), obtained);
    assert_with_keeper(site, "qemu-syste[m]");
    assert_with_keeper(site, "topcluster-node shar[e]");
    job
}

#[track_caller]
fn finish(site: &Sandbox, job: &Job) {
    site.alice().sh("touch go");
    job.completed();
    site.assert_nothing_is_left();
}

fn placeholder(job: &Job) -> String {
    job.status()["placeholder"].as_str().unwrap().into()
}

/// The most that Slurm saw of any step, in MiB. `sstat` makes it look now.
fn accounted_mib(user: &Shell, command: &str, job: &Job) -> u64 {
    let ask = format!("{command} -nP --noconvert -j {} -o MaxRSS", placeholder(job));
    user.sh(&ask).lines().filter_map(|bytes| bytes.parse::<u64>().ok()).max().unwrap_or(0) >> 20
}

#[test]
#[ignore = "long"]
fn a_job_can_use_all_of_its_memory_and_its_vm_stays_within_the_limit() {
    let site = Sandbox::up(&["--host-spec", "cores=2,memory_mib=8192", "--realistic"]);
    for mib in [1024, 3072] {
        let script = format!(
            "dd if=/dev/zero of=/dev/null bs={mib}M count=1 iflag=fullblock
            for file in own ~/shared; do dd if=/dev/zero of=$file bs=1M count=256; done"
        );
        let status = site.alice().submit(&in_guest(&script).memory_mib(mib)).completed();
        assert_eq!(status["nodes"][0]["usage"]["oom_kills"], 0);
    }
}

#[test]
#[ignore = "long"]
fn vms_and_installations_run_in_their_jobs_cgroups_and_the_pool_outlives_those() {
    let site = Sandbox::up(&["--hosts", "1", "--realistic"]);
    let (alice, root) = (site.alice(), site.root());

    let job = start(&site, "true", "cold");
    assert!(accounted_mib(&alice, "sstat -a", &job) > 128);
    finish(&site, &job);
    wait_until("Slurm's record", || accounted_mib(&alice, "sacct", &job) > 128);
    await_pool(&site, "sandbox-vm1 paused");

    let job = start(&site, "true", "paused");
    root.sh(&format!("scontrol suspend {0}; sleep 3; scontrol resume {0}", placeholder(&job)));
    finish(&site, &job);
    set_budget(&site, "paused_memory_mib", "0");
    await_pool(&site, "sandbox-vm1 saved");

    // All that it has is what it brought along.
    let job = start(&site, "true", "saved");
    let resident =
        root.sh("ps -o rss= -p $(pgrep -f qemu-syste[m])").trim().parse::<u64>().unwrap() >> 10;
    let accounted = accounted_mib(&alice, "sstat -a", &job);
    assert!(accounted * 2 > resident, "{accounted} of {resident} MiB");
    finish(&site, &job);
    await_pool(&site, "sandbox-vm1 saved");

    let job = start(&site, "dd if=/dev/zero of=/dev/shm/data bs=1M count=300", "saved");
    assert!(accounted_mib(&alice, "sstat -a", &job) >= 200);
    finish(&site, &job);

    // No VM outgrows its placeholder by itself, so the limit is lowered.
    let script = format!("{AWAIT_GO}; tail /dev/zero");
    let job = start(&site, &script, "saved");
    root.on("host1").sh("pid=$(pgrep -f qemu-syste[m]); cd /sys/fs/cgroup
        if [ -d memory ]; then
            cd memory$(sed -n 's/.*:memory://p' /proc/$pid/cgroup); limit=memory.limit_in_bytes
            echo 0 >memory.swappiness
        else cd .$(sed s/0::// /proc/$pid/cgroup); limit=memory.max; fi
        echo 200M >$limit");
    alice.sh("touch go");
    let status = job.ended();
    assert!(status["detail"].as_str().unwrap().contains("ran out of memory"), "{status:#}");
    assert_eq!(status["attempts"], 1);

    let greedy = "<top name='greedy' version='1'><action name='deploy'>
        <run>until [ -e /tmp/go ]; do sleep 0.1; done; tail /dev/zero</run></action></top>";
    root.write("/run/greedy.addl", greedy);
    root.topcluster(&["apps", "add", "/run/greedy.addl"]).assert_code(0);
    let job = alice.submit(&Jsdl::sh("true").app("greedy"));
    wait_until("the build", || !cgroups(&site, "/tmp/g[o]").is_empty());
    assert_with_keeper(&site, "topcluster-node instal[l]");
    root.on("host1").sh("touch /tmp/go");
    let status = job.ended();
    assert!(status["detail"].as_str().unwrap().contains("out of the job's memory"), "{status:#}");
}

/// Slurm cannot use version 2 on a machine whose controllers are in version 1, so slurmd is put there.
#[test]
fn a_vm_enters_and_leaves_its_keepers_cgroup_of_version_2() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let host = site.root().on("host1");
    // A mount from the machine's own cgroup namespace would change the hierarchy's options.
    let made = host.sh("mkdir /sys/fs/cgroup/unified
        unshare --cgroup mount -t cgroup2 none /sys/fs/cgroup/unified
        cd $(mktemp -d -p /sys/fs/cgroup/unified topcluster-test.XXXXXX)
        cat /run/sandbox/host1-slurmd.pid >cgroup.procs; pwd");
    let (cgroup, outside) = (made.trim(), cgroups(&site, "topcluster-hos[t] "));

    for obtained in ["cold", "paused"] {
        let job = start(&site, "true", obtained);
        assert_ne!(cgroups(&site, "qemu-syste[m]"), outside);
        finish(&site, &job);
        await_pool(&site, "sandbox-vm1 paused");
        assert_eq!(cgroups(&site, "qemu-syste[m]"), outside);
    }
    host.sh(&format!("cat /run/sandbox/host1-slurmd.pid >{cgroup}/../cgroup.procs"));
    wait_until("an empty cgroup", || host.run(&["rmdir", cgroup]).code == Some(0));
}
