//! Cancellations and faults: each ends in a verdict, within bounds, and leaves nothing behind.

use topcluster_control::{Command, Outcome};
use topcluster_engine::{Demand, HostId, SchedulerCall};
use topcluster_model::{Exit, JobEnd, Obtained, SchedulerJobState};
use topcluster_simulation::Work;

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

fn is_boot(work: &Work) -> bool {
    matches!(work, Work::Boot | Work::Clone)
}

fn is_join(work: &Work) -> bool {
    matches!(work, Work::Join)
}

fn is_start(work: &Work) -> bool {
    matches!(work, Work::Start)
}

#[test]
fn a_job_can_be_cancelled_at_every_step_until_its_payload_has_exited() {
    let mut phases = std::collections::BTreeSet::new();
    for demand in [job(), vm_job(), registered_job()] {
        for steps in 0.. {
            let mut site = Harness::new(config(), [host(1), host(1)]);
            let id = site.submit(demand.clone().nodes(2, 1).with(app("blast", 100)));
            (0..steps).for_each(|_| site.step());
            let phase = site.phase(id);
            phases.insert(phase);
            site.tell(Command::Cancel(id));
            site.drain();
            let exited = phase > Phase::Running;
            let expected = if exited { Outcome::Exited(Exit::Code(0)) } else { Outcome::Cancelled };
            assert_eq!(site.outcome(id), expected, "in {phase:?}");
            assert!(exited || site.engine().vms().count() == 0, "a VM stopped mid-job was pooled");
            if phase == Phase::Ended {
                break;
            }
        }
    }
    assert_eq!(phases.len(), 10, "all but Blocked and Queued");
}

#[test]
fn a_job_cancelled_while_it_waits_never_reaches_the_scheduler() {
    let mut site = Harness::new(config(), [host(1)]);
    site.disconnect(HostId(0));
    let id = site.submit(job());
    site.tell(Command::Cancel(id));
    site.drain();
    assert_eq!((site.outcome(id), site.log()), (Outcome::Cancelled, "Ended".into()));
}

#[test]
fn a_job_cancelled_after_a_fault_is_not_tried_again() {
    let mut site = Harness::new(config(), [host(1)]);
    let allocation = site.start(job());
    site.fail(HostId(0), allocation.node(0), true);
    site.reach(allocation.job, Phase::Finishing);
    site.tell(Command::Cancel(allocation.job));
    assert_eq!((site.outcome(allocation.job), site.count("Submit")), (Outcome::Cancelled, 1));
}

#[test]
fn the_way_a_placeholder_ended_decides_the_verdict() {
    let (cancelled, failed) = (Outcome::Cancelled, |text: &str| Outcome::Failed(text.into()));
    for (end, verdict, is_fault) in [
        (JobEnd::Cancelled, cancelled.clone(), false),
        (JobEnd::CancelledAtLaunch, cancelled, false),
        (JobEnd::TimedOut, failed("the scheduler ended it at its time limit"), false),
        (JobEnd::OutOfMemory, failed("the scheduler ended it for lack of memory"), false),
        (JobEnd::Preempted, failed("the scheduler pre-empted it"), true),
        (JobEnd::NodeFailed, failed("one of its hosts failed"), true),
        (JobEnd::Exited, failed("a keeper of its placeholder ended"), true),
        (JobEnd::Vanished, failed("the scheduler lost its placeholder"), true),
    ] {
        for rerunnable in [false, true] {
            let mut site = Harness::new(config(), [host(1)]);
            let allocation = site.start(Demand { rerunnable, ..vm_job() });
            site.end_placeholder(allocation, end);
            site.scheduler.placeholders.retain(|_, _| end != JobEnd::Vanished);
            site.drain();
            match is_fault && rerunnable {
                true => assert_eq!(site.succeed(allocation.job).faults, [verdict.to_string()]),
                false => assert_eq!(site.outcome(allocation.job), verdict),
            }
        }
    }
}

#[test]
fn a_placeholder_cancelled_in_the_queue_cancels_its_job_and_one_cancelled_at_launch_is_requeued() {
    let mut site = Harness::new(config(), [host(1)]);
    let [queued, launching] = [JobEnd::Cancelled, JobEnd::CancelledAtLaunch].map(|end| {
        let allocation = site.pending(Demand { rerunnable: false, ..vm_job() });
        site.end_placeholder(allocation, end);
        allocation.job
    });
    site.scheduler.is_busy = false;
    assert_eq!(site.outcome(queued), Outcome::Cancelled);
    let faults = site.succeed(launching).faults;
    assert_eq!(faults, ["the scheduler cancelled its placeholder while starting it"]);
}

#[test]
fn a_placeholder_cancelled_at_once_is_requeued_only_if_it_was_started_again_however_late_we_hear() {
    for (start_after_binding, ending, attempts) in
        [(0, Outcome::Cancelled, 1), (1, Outcome::Exited(Exit::Code(0)), 2)]
    {
        let mut site = Harness::new(config(), [host(1)]);
        let id = site.submit(vm_job());
        let allocation = site.reach(id, Phase::Preparing);
        let bound = site.allocation(id).marks.bound.unwrap();
        let started = bound.since_epoch().as_secs() + start_after_binding;
        site.wait(secs(4));
        site.end_placeholder(allocation, JobEnd::CancelledAtOnce { started });
        assert_eq!((site.outcome(id), site.job(id).attempts()), (ending, attempts));
    }
}

#[test]
fn a_vm_that_does_not_boot_is_replaced_within_the_same_placeholder() {
    let mut site = Harness::new(config(), [host(1)]);
    let id = site.submit(vm_job());
    let (host, node) = site.reach_work(is_boot);
    site.fail(host, node, true);
    assert_eq!((site.succeed(id).attempts(), site.count("Obtain")), (1, 2));
}

#[test]
fn reboots_and_requeues_are_bounded() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_boot);
    let id = site.submit(vm_job());
    for _ in 0..(1 + 2) * (1 + 3) {
        let (host, node) = site.reach_work(is_boot);
        site.fail(host, node, true);
    }
    assert_eq!(site.outcome(id), Outcome::Failed("its VM on host0 was lost: it crashed".into()));
    assert_eq!((site.job(id).attempts(), site.count("Obtain")), (4, 12));
    site.drain();
}

#[test]
fn a_pooled_vm_that_does_not_resume_is_replaced_by_a_cold_one() {
    let mut config = config();
    config.max_reboots = 0;
    let mut site = Harness::new(config, [host(1)]);
    site.run(vm_job());
    let id = site.submit(vm_job());
    let (host, node) = site.reach_work(|work| matches!(work, Work::Resume(_)));
    site.fail(host, node, true);
    let job = site.succeed(id);
    assert_eq!((job.attempts(), obtained(&job)), (1, vec![Some(Obtained::Cold)]));
}

#[test]
fn a_lost_vm_takes_the_jobs_other_vms_with_it_and_puts_the_job_at_the_head() {
    let mut config = config();
    config.max_pending_placeholders = 1;
    let mut site = Harness::new(config, [host(1), host(1)]);
    let wide = vm_job().nodes(2, 1);
    let first = site.start(wide.clone());
    let [second, third] = [(); 2].map(|()| site.submit(wide.clone()));
    site.scheduler.is_busy = true;
    let vm = site.allocation(first.job).nodes[1].vm.unwrap();
    site.crash_vm(HostId(1), vm);
    site.reach(first.job, Phase::Queued);
    assert!(site.hosts.iter().all(|host| host.guests.is_empty()));
    site.drain();
    let submitted = site.behaviour.calls.iter().filter_map(|call| match call {
        SchedulerCall::Submit { allocation, plan } => Some((allocation.job, plan.urgent)),
        _ => None,
    });
    let expected = [(first.job, false), (second, false), (first.job, true), (third, false)];
    assert_eq!(submitted.collect::<Vec<_>>(), expected);
}

#[test]
fn a_job_that_is_not_rerunnable_is_tried_again_only_if_it_was_never_launched() {
    for (stage, ending) in [
        (is_join as fn(&_) -> _, Outcome::Exited(Exit::Code(0))),
        (is_run, Outcome::Failed("it broke".into())),
    ] {
        let mut site = Harness::new(config(), [host(1)]);
        let id = site.submit(Demand { rerunnable: false, ..registered_job() });
        let (host, node) = site.reach_work(stage);
        site.fail(host, node, true);
        assert_eq!((site.outcome(id), site.count("Launch")), (ending, 1));
    }
}

#[test]
fn a_jobs_own_failure_is_not_tried_again() {
    let mut site = Harness::new(config(), [host(1)]);
    let allocation = site.start(job());
    site.fail(HostId(0), allocation.node(0), false);
    assert_eq!(
        (site.outcome(allocation.job), site.count("Submit")),
        (Outcome::Failed("it broke".into()), 1)
    );
}

#[test]
fn a_job_on_an_unreachable_host_starts_again_only_after_its_lease() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    site.stall(is_run);
    let allocation = site.start(job());
    site.isolate(HostId(0));
    site.wait(secs(299));
    assert_eq!(site.job(allocation.job).attempt(), allocation);
    site.wait(secs(20));
    assert_eq!(
        (site.job(allocation.job).attempts(), site.phase(allocation.job)),
        (2, Phase::Running)
    );
    site.drain();
}

#[test]
fn a_time_limit_stays_the_verdict_however_long_the_lease() {
    let mut config = config();
    config.lease = secs(3600);
    let mut site = Harness::new(config, [host(1), host(1)]);
    site.stall(is_run);
    let allocation = site.start(job());
    site.disconnect(HostId(0));
    site.end_placeholder(allocation, JobEnd::TimedOut);
    assert_eq!(
        site.outcome(allocation.job),
        Outcome::Failed("the scheduler ended it at its time limit".into())
    );
}

#[test]
fn a_broken_link_does_not_disturb_a_running_job() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    let allocation = site.start(vm_job());
    site.disconnect(HostId(0));
    site.wait(secs(3600));
    site.drain();
    assert_eq!(site.succeed(allocation.job).attempts(), 1);
}

#[test]
fn a_started_placeholder_does_not_wait_for_its_keepers_without_bound() {
    for silent in [&[0][..], &[0, 1]] {
        let mut site = Harness::new(config(), [host(1), host(1)]);
        let id = site.submit(job().nodes(2, 1));
        silent.iter().for_each(|host| site.disconnect(HostId(*host)));
        site.wait(secs(330));
        assert!(site.hosts.iter().all(|host| host.keepers.is_empty()));
        site.drain();
        assert_eq!(site.succeed(id).faults, ["not all of its placeholder's keepers arrived"]);
    }
}

#[test]
fn a_placeholder_that_lost_one_keeper_and_never_showed_the_other_is_cancelled() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    let id = site.submit(job().nodes(2, 1));
    site.disconnect(HostId(1));
    site.settle();
    let allocation = site.job(id).attempt();
    site.end_keeper(HostId(0), allocation);
    site.wait(secs(630));
    assert_eq!(site.job(id).faults, ["a keeper of its placeholder ended"]);
}

#[test]
fn joining_and_the_inner_jobs_wait_are_bounded() {
    for (stalls, reason) in [
        (is_join as fn(&_) -> _, "its VMs did not join the scheduler in time"),
        (is_start, "the scheduler did not start the inner job in time"),
    ] {
        let mut site = Harness::new(config(), [host(1)]);
        site.stall(stalls);
        let id = site.submit(registered_job());
        assert_eq!(site.outcome(id), Outcome::Failed(reason.into()));
        site.drain();
    }
}

#[test]
fn an_inner_job_that_runs_may_take_any_time_to_start_its_payload() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_start);
    let id = site.submit(registered_job());
    site.run_until(|site| site.phase(id) == Phase::Launching);
    site.settle();
    site.scheduler.inner_jobs.values_mut().for_each(|it| it.0.state = SchedulerJobState::Running);
    site.wait(secs(3600));
    assert_eq!((site.phase(id), site.job(id).attempts()), (Phase::Launching, 1));
    site.drain();
}
