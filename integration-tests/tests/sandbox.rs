//! Sandboxes keep to themselves.

use std::fs;
use std::path::PathBuf;

use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

fn pid_namespace(sandbox: &Sandbox) -> PathBuf {
    sandbox.root().sh("readlink /proc/self/ns/pid").trim().into()
}

fn processes_in(namespace: &PathBuf) -> usize {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let live = processes.filter(|process| fs::read_link(process.path().join("exe")).is_ok());
    live.filter(|process| {
        fs::read_link(process.path().join("ns/pid")).is_ok_and(|is| is == *namespace)
    })
    .count()
}

fn machine() -> [String; 3] {
    let devices = fs::read_to_string("/proc/net/dev").unwrap();
    let devices = devices.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    let read = |path| fs::read_to_string(path).unwrap();
    [read("/etc/passwd"), read("/etc/hosts"), devices]
}

#[test]
fn two_run_at_once_change_nothing_outside_and_leave_no_process() {
    let before = machine();
    let (first, second) = (Sandbox::up(&["--hosts", "1"]), Sandbox::up(&["--hosts", "3"]));
    let job = first.alice().submit(&Jsdl::sh("sleep 600").in_direct_vm());
    assert_eq!(second.alice().submit(&Jsdl::sh("uname -n").host("host3")).result(), "host3\n");
    job.running();
    assert_eq!(second.root().sh("squeue --noheader --states=running; virsh list --name"), "\n");
    assert_eq!(machine(), before);

    let namespace = pid_namespace(&first);
    // The kernel would give the number to another namespace once this one is gone.
    let inside = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("ns/pid"));
    let mut inside = inside.filter(|link| fs::read_link(link).is_ok_and(|is| is == namespace));
    let _kept = inside.find_map(|link| fs::File::open(link).ok()).unwrap();
    assert!(processes_in(&namespace) > 5);
    first.down();
    assert_eq!(processes_in(&namespace), 0);
    assert_eq!(second.alice().json(&["nodes"]).as_array().unwrap().len(), 3);
}

#[test]
fn one_that_was_taken_down_resumes_with_its_jobs() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let job = site.alice().submit(&Jsdl::sh("echo before"));
    job.completed();
    site.down();
    site.resume(&[]);
    assert_eq!(job.output(), "before\n");
    assert_eq!(site.alice().submit(&Jsdl::sh("echo after")).result(), "after\n");
}

#[test]
fn a_realistic_one_confines_accounts_and_limits_jobs_and_removes_its_cgroups() {
    let site = Sandbox::up(&["--realistic", "--bare", "--host-spec", "cores=64", "--hosts", "2"]);
    let (alice, root) = (site.alice(), site.root());
    assert_eq!(alice.sh("srun -A physics -J confined -N2 nproc"), "1\n1\n");
    assert_eq!(alice.sh("srun -c64 --mem=100 echo wide"), "wide\n");
    let greedy = alice.run(&[
        "srun",
        "--mem=50",
        "dd",
        "if=/dev/zero",
        "of=/dev/null",
        "bs=200M",
        "count=1",
    ]);
    assert!(greedy.code != Some(0), "{greedy:?}");
    let refused = site.user("bob").run(&["sbatch", "--account=physics", "--wrap=true"]);
    assert!(refused.stderr.contains("Invalid account"), "{refused:?}");
    root.sh("sacctmgr -i modify user bob set MaxSubmitJobs=0");

    // A suspended job is frozen, and must not keep the sandbox from ending.
    let job = alice.sh("sbatch --parsable -D / -o /home/alice/started --wrap 'echo up; sleep 600'");
    wait_until("the job", || alice.run(&["grep", "up", "/home/alice/started"]).code == Some(0));
    root.sh(&format!("scontrol suspend {job}"));
    let cgroups = fs::read_to_string(site.dir().join("state/cgroups")).unwrap();
    let existing = || cgroups.lines().filter(|cgroup| fs::exists(cgroup).unwrap()).count();
    assert!(existing() > 0);
    site.down();
    assert_eq!(existing(), 0);

    site.resume(&["--bare"]);
    wait_until("the record", || {
        alice.sh("sacct -nXP -S now-1hour --name confined -o Account,State")
            == "physics|COMPLETED\n"
    });
    let refused = site.user("bob").run(&["sbatch", "--wrap=true"]);
    assert!(refused.stderr.contains("AssocMaxSubmitJobLimit"), "{refused:?}");
}
