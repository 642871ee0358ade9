//! Each kind of fault at each step of saving and of resuming.

use topcluster_integration_tests::{Job, Sandbox, wait_until};

use super::support::{Door, assert_no_checkpoint_is_left, chain, hosts_in, uninterrupted};

/// Random memory makes each step last long enough to be hit.
const BALLAST: &str = "head -c 60M /dev/urandom >/dev/shm/ballast";

/// Conditions on a VM's directory `$vm`, and on `$save`, which has the files that are being written.
const SAVING: [(&str, &str); 4] = [
    ("its order", "true"),
    ("freezing", "test -p $vm/memory.pipe"),
    ("writing", "find $save -name '*.vm' -size +5M -newer /run/began | grep -q ."),
    ("its report", "grep -qs '\"tried\"' $vm/vm.json"),
];
const RESUMING: [(&str, &str); 3] = [
    ("reading the disk", "test -p $vm/memory.pipe"),
    ("reading the memory", "test -p $vm/memory.pipe && test -S $vm/agent.sock"),
    ("waiting for its launch", "grep -qs '\"stage\": *\"\\(loaded\\|open\\)\"' $vm/vm.json"),
];

/// The sandbox starts a daemon again by itself. None of these takes a guest's memory.
const FAULTS: [(&str, &str); 6] = [
    ("the master", "kill -9 $(cat /run/sandbox/master.pid)"),
    ("the host agent", "kill -9 $(cat /run/sandbox/$host-agent.pid)"),
    ("libvirtd", "kill -9 $(cat /run/sandbox/libvirtd.pid)"),
    ("slurmctld", "kill -9 $(cat /run/sandbox/slurmctld.pid)"),
    ("the worker", "kill -9 $(pgrep -P $(cat /run/sandbox/$host-agent.pid) -f 'host checkpoint')"),
    ("the link", "ip link set $host down; sleep 1; ip link set $host up"),
];
/// To the job, these are as a power cut on one of its hosts.
const LOSSES: [(&str, &str); 2] = [
    ("QEMU", "kill -9 $(cat /run/libvirt/qemu/sandbox-$(basename $vm).pid)"),
    (
        "the host",
        "kill -9 $(cat /run/sandbox/$host-agent.pid /run/libvirt/qemu/sandbox-$(basename $vm).pid)",
    ),
];

struct Run<'a> {
    site: &'a Sandbox,
    job: Job<'a>,
    name: String,
}

impl<'a> Run<'a> {
    fn start(site: &'a Sandbox, door: Door, name: String) -> Self {
        let script = format!("{BALLAST}; srun -N1 -n1 -r1 sh -c '{BALLAST}'\n{}", across_vms());
        let run = Self {
            site,
            job: door.submit(&site.alice(), &name, "--nodes=2 --ntasks=2", &script),
            name,
        };
        run.await_progress();
        run
    }

    fn lines(&self) -> usize {
        self.site.alice().run(&["cat", &format!("{}.log", self.name)]).stdout.lines().count()
    }

    #[track_caller]
    fn await_progress(&self) {
        let lines = self.lines();
        self.job.reach("more lines", |status| {
            assert_ne!(status["state"], "checkpointed", "{status:#}");
            status["state"] == "running" && self.lines() > lines + 1
        });
    }

    /// Gives the command, and strikes at the step on one of the hosts. Returns whether it hit that.
    fn strike(&self, command: &str, step: &str, fault: &str, host: &str) -> bool {
        let (root, id) = (self.site.root(), &self.job.id);
        let script = format!(
            "host={host} save=/home/alice/.topcluster; touch /run/began
            topcluster {command} {id} >/dev/null 2>&1 &
            until ((SECONDS > 40)); do
                for vm in /var/lib/topcluster-host/$host/vms/*; do
                    if {step}; then {{ {fault}; }} 2>/dev/null; echo hit; exit; fi
                done
            done"
        );
        let is_hit = root.run(&["bash", "-c", &script]).stdout == "hit\n";
        self.site.await_master();
        wait_until("libvirtd and slurmctld", || {
            root.run(&["sh", "-c", "virsh list && squeue"]).code == Some(0)
        });
        is_hit
    }

    /// Returns whether its checkpoint is one that it has not run past.
    #[track_caller]
    fn save(&self) -> bool {
        wait_until("a checkpoint", || {
            self.site.alice().topcluster(&["checkpoint", &self.job.id]).code == Some(0)
                || self.job.status()["state"] == "checkpointed"
        });
        self.job.status()["resumable"]["last"]["outdated"] == false
    }

    #[track_caller]
    fn resume(&self) {
        // A fault may have come before the order did.
        self.site.alice().topcluster(&["resume", &self.job.id]);
        self.await_progress();
    }

    #[track_caller]
    fn assert_whole(&self) {
        let (alice, name) = (self.site.alice(), &self.name);
        assert_eq!(alice.sh(&format!("cat {name}.log")), uninterrupted(&alice, self.lines()));
    }
}

/// The chain runs in the second VM, so its output crosses to the first by TCP.
fn across_vms() -> String {
    format!("export LOG; srun -N1 -n1 -r1 bash <<'END'\n{}\nEND", chain(1_000_000, 0.1))
}

fn under_every_fault(door: Door) {
    let site = Sandbox::up(&["--realistic", "--set", "jobs.max_requeues=100"]);
    let (alice, mut hits) = (site.alice(), 0);
    let run = Run::start(&site, door, "whole".into());
    let mut hosts = hosts_in(&run.job.status()).into_iter().cycle();
    for (victim, fault) in FAULTS {
        for (number, (saving, step)) in SAVING.into_iter().enumerate() {
            let host = hosts.next().unwrap();
            eprintln!("{victim} of {host} fails at {saving}");
            hits += usize::from(run.strike("checkpoint", step, fault, &host));
            assert!(run.save(), "{}", run.job.explanation());
            // A VM that has not run yet can also be lost at no cost.
            let (resuming, step, (victim, fault)) = match RESUMING.get(number) {
                Some((resuming, step)) => (resuming, step, (victim, fault)),
                None => (&RESUMING[1].0, &RESUMING[1].1, LOSSES[hits % 2]),
            };
            eprintln!("{victim} of {host} fails at {resuming}");
            hits += usize::from(run.strike("resume", step, fault, &host));
            run.resume();
        }
    }
    alice.sh("touch end");
    let checkpoints = run.job.completed()["checkpoints"].clone();
    run.assert_whole();
    alice.sh("cmp whole.log whole.out; rm end");
    assert!(hits >= FAULTS.len() * SAVING.len(), "only {hits} faults came at their steps");
    println!("{} lines are whole after {checkpoints} checkpoints and {hits} faults", run.lines());

    // A VM that is lost before it is saved takes its state along. Nothing may then run by itself.
    for (number, (saving, step)) in SAVING.into_iter().enumerate() {
        let (run, (victim, fault)) =
            (Run::start(&site, door, format!("lost{number}")), LOSSES[number % 2]);
        assert!(run.save());
        run.resume();
        eprintln!("{victim} is lost at {saving}");
        run.strike("checkpoint", step, fault, "host1");
        if run.save() {
            run.resume();
        }
        run.job.cancel();
        run.job.ended();
        run.assert_whole();
    }
    assert_no_checkpoint_is_left(&site);
}

#[test]
#[ignore = "long"]
fn under_faults_at_every_step_our_job_loses_and_doubles_nothing() {
    under_every_fault(Door::Submit);
}

#[test]
#[ignore = "long"]
fn under_faults_at_every_step_sbatchs_job_loses_and_doubles_nothing() {
    under_every_fault(Door::Sbatch);
}
