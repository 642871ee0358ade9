//! The master may crash at any moment, and carries on from its records.

use topcluster_control::{Command, Outcome, RecordKey};
use topcluster_engine::{AllocationId, Demand, HostId, Purpose};
use topcluster_model::InstallMethod::{BuildAndKeep, Unpack};
use topcluster_model::{Exit, JobEnd, JobId, NodeId, Obtained};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};
use crate::invariants::Backup;

#[test]
fn a_job_runs_once_at_whichever_step_the_master_restarts() {
    for (demand, vms) in [(job(), 0), (vm_job(), 2), (registered_job(), 2)] {
        for steps in 0.. {
            let mut site = Harness::new(config(), [host(1), host(1)]);
            let id = site.submit(demand.clone().nodes(2, 1).with(app("blast", 100)));
            (0..steps).for_each(|_| site.step());
            let phase = site.phase(id);
            site.restart();
            site.drain();
            let job = site.succeed(id);
            assert_eq!((job.attempts(), site.engine().vms().count()), (1, vms), "in {phase:?}");
            let methods = methods(&job);
            assert!(
                methods == [BuildAndKeep, Unpack] || methods == [Unpack, BuildAndKeep],
                "in {phase:?}"
            );
            if phase == Phase::Ended {
                break;
            }
        }
    }
}

#[test]
fn the_pool_its_tenants_and_the_builds_survive_a_restart() {
    let mut site = Harness::new(config(), [host(1)]);
    let demand = vm_job().with(app("blast", 100));
    site.run(demand.clone());
    site.restart();
    site.connect_all();
    let bobs = site.run(demand.clone().by("bob"));
    assert_eq!((obtained(&bobs), methods(&bobs)), (vec![Some(Obtained::Cold)], vec![Unpack]));
    assert_eq!(obtained(&site.run(demand)), [Some(Obtained::Paused)]);
}

#[test]
fn a_host_is_stored_again_only_when_it_has_changed() {
    let mut site = Harness::new(config(), [host(1)]);
    site.store().records.clear();
    site.greet_again(HostId(0));
    site.wait(secs(120));
    assert!(site.store().records.is_empty());
}

#[test]
fn after_a_restore_a_job_has_its_placeholders_outcome_or_waits_to_be_released() {
    let cases = [
        (JobEnd::Exited, Some(3), Some(Outcome::Exited(Exit::Code(3)))),
        (JobEnd::TimedOut, None, Some(Outcome::Exited(Exit::TimedOut))),
        (JobEnd::Exited, Some(75), None),
        (JobEnd::Cancelled, None, None),
        (JobEnd::Vanished, None, None),
    ];
    for (end, exit_code, outcome) in cases {
        let mut site = Harness::new(config(), [host(1)]);
        let allocation = site.start(job());
        let backup = site.back_up();
        site.disconnect(HostId(0));
        site.end_placeholder(allocation, end);
        site.placeholder(allocation).exit_code = exit_code;
        site.restore(backup);
        site.wait(secs(600));
        assert_eq!(
            (site.entry(allocation.job).outcome(), site.count("Launch")),
            (outcome.as_ref(), 1)
        );
        if outcome.is_none() {
            site.tell(Command::Release(allocation.job));
            assert!(!site.succeed(allocation.job).end().unwrap().run.in_doubt);
        }
    }
}

#[test]
fn a_job_that_is_not_rerunnable_and_began_after_a_backup_does_not_begin_again_unasked() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    let id = site.pending(Demand { rerunnable: false, ..vm_job() }).job;
    let backup = site.back_up();
    site.scheduler.is_busy = false;
    site.reach(id, Phase::Running);
    site.restore(backup);
    assert_eq!((site.phase(id), site.count("Launch")), (Phase::Blocked, 1));
}

#[test]
fn after_a_restore_nobody_gets_a_vm_that_another_owner_has_used_since_the_backup() {
    let mut site = Harness::new(config(), [host(1)]);
    site.submit(Demand { purpose: Purpose::Prepare, ..vm_job() });
    site.drain();
    let backup = site.back_up();
    site.run(vm_job().by("bob"));
    site.restore(backup);
    assert_eq!(obtained(&site.run(vm_job())), [Some(Obtained::Cold)]);
    site.drain();
}

#[test]
fn a_lost_placeholder_is_noticed_after_the_clock_was_set_back() {
    let mut site = Harness::new(config(), [host(1)]);
    let allocation = site.pending(job());
    let key = RecordKey::Engine(topcluster_engine::RecordKey::Allocation(allocation));
    let record = site.store().records.get_mut(&key).unwrap();
    *record = String::from_utf8_lossy(record).replace(r#""settled":"#, r#""settled":9999"#).into();
    site.end_placeholder(allocation, JobEnd::Vanished);
    site.scheduler.placeholders.clear();
    site.restart();
    site.wait(secs(30));
    assert_eq!(site.job(allocation.job).faults, ["the scheduler lost its placeholder"]);
}

/// Takes a backup while member 2 runs. If `hands_over`, member 3 then runs in the same allocation.
fn backed_up_array(options: &str, hands_over: bool) -> (Harness, AllocationId, Backup) {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    site.send(&batch(&format!("--array=1-2%1 {options}"), ""));
    let allocation = site.reach(JobId(2), Phase::Running);
    let backup = site.back_up();
    if hands_over {
        site.exit(HostId(0), allocation.node(0), Exit::Code(0));
        assert_eq!(site.reach(JobId(3), Phase::Running), allocation);
        site.settle();
    }
    (site, allocation, backup)
}

#[test]
fn after_a_restore_a_member_is_not_given_the_end_of_a_later_one() {
    for end in [JobEnd::Exited, JobEnd::OutOfMemory] {
        let (mut site, allocation, backup) = backed_up_array("", true);
        site.disconnect(HostId(0));
        site.end_placeholder(allocation, end);
        site.placeholder(allocation).exit_code = Some(3);
        site.restore(backup);
        site.wait(secs(600));
        assert_eq!(site.phase(JobId(2)), Phase::Blocked, "{end:?}");
    }
}

#[test]
fn after_a_restore_a_running_member_ends_only_if_its_node_cannot_have_gone_on_to_another() {
    let exit: fn(&mut Harness, NodeId) = |site, node| site.exit(HostId(0), node, Exit::Code(3));
    let fail: fn(&mut Harness, NodeId) = |site, node| site.fail(HostId(0), node, false);
    for (options, hands_over, end, phase) in [
        ("", false, exit, Phase::Ended),
        ("--output=%j.out", false, exit, Phase::Ended),
        ("", true, exit, Phase::Blocked),
        ("", true, fail, Phase::Blocked),
    ] {
        let (mut site, allocation, backup) = backed_up_array(options, hands_over);
        site.restore(backup);
        end(&mut site, allocation.node(0));
        site.wait(secs(600));
        assert_eq!(site.phase(JobId(2)), phase);
    }
}

#[test]
fn after_a_restore_a_vm_that_was_on_its_way_to_the_pool_is_destroyed() {
    let mut site = Harness::new(config(), [host(2)]);
    let id = site.submit(vm_job());
    site.reach(id, Phase::Shelving);
    let backup = site.back_up();
    site.restore(backup);
    site.succeed(id);
    assert_eq!((site.engine().vms().count(), site.hosts[0].guests.len()), (0, 0));
}

#[test]
fn after_a_restore_a_job_that_was_stopped_on_its_node_does_not_pass_for_running() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    let id = site.start(Demand { rerunnable: false, ..job() }).job;
    let backup = site.back_up();
    site.scheduler.is_down = true;
    site.tell(Command::Cancel(id));
    site.reach(id, Phase::Dismissing);
    site.restore(backup);
    assert_eq!(site.phase(id), Phase::Blocked);
}
