//! Cancellations and faults: each ends in a verdict, within bounds, and leaves nothing behind.

use topcluster_engine::{Action, Demand, Ending, Event, Obtained, Phase};
use topcluster_model::{Exit, HoldEnd};

use crate::fixtures::*;
use crate::site::{Site, Task};

fn is_boot(task: &Task) -> bool {
    matches!(task, Task::Boot(_))
}

fn is_run(task: &Task) -> bool {
    matches!(task, Task::Run)
}

#[test]
fn a_job_can_be_cancelled_at_every_step_until_its_payload_has_exited() {
    let mut phases = std::collections::BTreeSet::new();
    for demand in [job(), vm_job(), registered_job()] {
        for steps in 0.. {
            let mut site = Site::new(config(), [host(1), host(1)]);
            let id = site.submit(demand.clone().nodes(2, 1).with(app("blast", 100)));
            (0..steps).for_each(|_| site.step());
            let phase = site.job(id).attempt.phase;
            phases.insert(phase);
            site.tell(Event::Cancel(id));
            site.drain();
            let exited = phase > Phase::Running;
            let expected = if exited { Ending::Exited(Exit::Code(0)) } else { Ending::Cancelled };
            assert_eq!(site.ending(id), expected, "in {phase:?}");
            assert!(exited || site.engine.vms().count() == 0, "a VM stopped mid-job was pooled");
            if phase == Phase::Ended {
                break;
            }
        }
    }
    assert_eq!(phases.len(), 10, "all but Waiting");
}

#[test]
fn a_job_cancelled_while_it_waits_never_reaches_the_scheduler() {
    let mut site = Site::new(config(), [host(1)]);
    site.disconnect(0);
    let id = site.submit(job());
    site.tell(Event::Cancel(id));
    site.drain();
    assert_eq!((site.ending(id), site.actions()), (Ending::Cancelled, vec!["Concluded".into()]));
}

#[test]
fn a_job_cancelled_after_a_fault_is_not_tried_again() {
    let mut site = Site::new(config(), [host(1)]);
    let attempt = site.start(job());
    site.hosts[0].fail(attempt.node(0), true);
    site.reach(attempt.job, Phase::Finishing);
    site.tell(Event::Cancel(attempt.job));
    assert_eq!((site.ending(attempt.job), site.count("SubmitHold")), (Ending::Cancelled, 1));
}

#[test]
fn the_way_a_hold_ended_decides_the_verdict() {
    let (failed, fault) =
        (|text: &str| Ending::Failed(text.into()), |text: &str| Ending::Fault(text.into()));
    for (end, verdict) in [
        (HoldEnd::Cancelled, Ending::Cancelled),
        (HoldEnd::CancelledAtLaunch, Ending::Cancelled),
        (HoldEnd::TimedOut, failed("the scheduler ended it at its time limit")),
        (HoldEnd::OutOfMemory, failed("the scheduler ended it for lack of memory")),
        (HoldEnd::Preempted, fault("the scheduler pre-empted it")),
        (HoldEnd::NodeFailed, fault("one of its hosts failed")),
        (HoldEnd::Exited, fault("a keeper of its placeholder ended")),
        (HoldEnd::Vanished, fault("the scheduler lost its placeholder")),
    ] {
        for rerunnable in [false, true] {
            let mut site = Site::new(config(), [host(1)]);
            let attempt = site.start(Demand { rerunnable, ..vm_job() });
            site.end_hold(attempt, end);
            if end == HoldEnd::Vanished {
                site.scheduler.holds.clear();
            }
            site.drain();
            match &verdict {
                Ending::Fault(reason) if rerunnable => {
                    assert_eq!(site.succeed(attempt.job).faults, [&**reason]);
                }
                _ => assert_eq!(site.ending(attempt.job), verdict),
            }
        }
    }
}

#[test]
fn a_hold_cancelled_in_the_queue_cancels_its_job_and_one_cancelled_at_launch_is_requeued() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.is_busy = true;
    let [queued, launching] = [HoldEnd::Cancelled, HoldEnd::CancelledAtLaunch].map(|end| {
        let id = site.submit(Demand { rerunnable: false, ..vm_job() });
        site.settle();
        site.end_hold(site.job(id).attempt.id, end);
        id
    });
    site.scheduler.is_busy = false;
    assert_eq!(site.ending(queued), Ending::Cancelled);
    let faults = site.succeed(launching).faults;
    assert_eq!(faults, ["the scheduler cancelled its placeholder while starting it"]);
}

#[test]
fn a_hold_cancelled_at_once_is_requeued_only_if_it_was_started_again_however_late_we_hear() {
    for (start_after_binding, ending, attempts) in
        [(0, Ending::Cancelled, 1), (1, Ending::Exited(Exit::Code(0)), 2)]
    {
        let mut site = Site::new(config(), [host(1)]);
        let id = site.submit(vm_job());
        let attempt = site.reach(id, Phase::Preparing);
        let bound = site.job(id).attempt.marks.bound.unwrap();
        let started = bound.since_epoch().as_secs() + start_after_binding;
        site.set_clock(site.now + secs(4));
        site.end_hold(attempt, HoldEnd::CancelledAtOnce { started });
        assert_eq!((site.ending(id), site.job(id).attempts()), (ending, attempts));
    }
}

#[test]
fn a_vm_that_does_not_boot_is_replaced_within_the_same_hold() {
    let mut site = Site::new(config(), [host(1)]);
    let id = site.submit(vm_job());
    let (host, node) = site.reach_task(is_boot);
    site.hosts[host].fail(node, true);
    assert_eq!((site.succeed(id).attempts(), site.count("Obtain")), (1, 2));
}

#[test]
fn reboots_and_requeues_are_bounded() {
    let mut site = Site::new(config(), [host(1)]);
    site.stalls = is_boot;
    let id = site.submit(vm_job());
    for _ in 0..(1 + 2) * (1 + 3) {
        let (host, node) = site.reach_task(is_boot);
        site.hosts[host].fail(node, true);
    }
    assert_eq!(site.ending(id), Ending::Fault("its VM on host0 was lost: it crashed".into()));
    assert_eq!((site.job(id).attempts(), site.count("Obtain")), (4, 12));
    site.drain();
}

#[test]
fn a_pooled_vm_that_does_not_resume_is_replaced_by_a_cold_one() {
    let mut config = config();
    config.max_reboots = 0;
    let mut site = Site::new(config, [host(1)]);
    site.run(vm_job());
    let id = site.submit(vm_job());
    let (host, node) = site.reach_task(|task| matches!(task, Task::Resume(_)));
    site.hosts[host].fail(node, true);
    let job = site.succeed(id);
    assert_eq!((job.attempts(), obtained(&job)), (1, vec![Some(Obtained::Cold)]));
}

#[test]
fn a_lost_vm_takes_the_jobs_other_vms_with_it_and_puts_the_job_at_the_head() {
    let mut config = config();
    config.max_pending_holds = 1;
    let mut site = Site::new(config, [host(1), host(1)]);
    let wide = vm_job().nodes(2, 1);
    let first = site.start(wide.clone());
    let [second, third] = [(); 2].map(|()| site.submit(wide.clone()));
    site.scheduler.is_busy = true;
    let vm = site.job(first.job).attempt.nodes[1].vm.unwrap();
    site.hosts[1].crash(vm);
    site.reach(first.job, Phase::Waiting);
    assert!(site.hosts.iter().all(|host| host.guests.is_empty()));
    site.drain();
    let submitted = site.log.iter().filter_map(|action| match action {
        Action::SubmitHold { attempt, plan } => Some((attempt.job, plan.urgent)),
        _ => None,
    });
    let expected = [(first.job, false), (second, false), (first.job, true), (third, false)];
    assert_eq!(submitted.collect::<Vec<_>>(), expected);
}

#[test]
fn a_job_that_is_not_rerunnable_is_tried_again_only_if_it_was_never_launched() {
    let is_join: fn(&Task) -> bool = |task| matches!(task, Task::Join(_));
    for (stage, ending) in
        [(is_join, Ending::Exited(Exit::Code(0))), (is_run, Ending::Fault("it broke".into()))]
    {
        let mut site = Site::new(config(), [host(1)]);
        let id = site.submit(Demand { rerunnable: false, ..registered_job() });
        let (host, node) = site.reach_task(stage);
        site.hosts[host].fail(node, true);
        assert_eq!((site.ending(id), site.count("Launch")), (ending, 1));
    }
}

#[test]
fn a_jobs_own_failure_is_not_tried_again() {
    let mut site = Site::new(config(), [host(1)]);
    let attempt = site.start(job());
    site.hosts[0].fail(attempt.node(0), false);
    assert_eq!(
        (site.ending(attempt.job), site.count("SubmitHold")),
        (Ending::Failed("it broke".into()), 1)
    );
}

#[test]
fn a_job_on_an_unreachable_host_starts_again_only_after_its_lease() {
    let mut site = Site::new(config(), [host(1), host(1)]);
    site.stalls = is_run;
    let attempt = site.start(job());
    site.disconnect(0);
    site.hosts[0].isolated = true;
    site.end_hold(attempt, HoldEnd::NodeFailed);
    site.wait(secs(299));
    assert_eq!(site.job(attempt.job).attempt.id, attempt);
    site.wait(secs(20));
    let job = site.job(attempt.job);
    assert_eq!((job.attempts(), job.attempt.phase), (2, Phase::Running));
    site.drain();
}

#[test]
fn a_time_limit_stays_the_verdict_however_long_the_lease() {
    let mut config = config();
    config.lease = secs(3600);
    let mut site = Site::new(config, [host(1), host(1)]);
    site.stalls = is_run;
    let attempt = site.start(job());
    site.disconnect(0);
    site.end_hold(attempt, HoldEnd::TimedOut);
    assert_eq!(
        site.ending(attempt.job),
        Ending::Failed("the scheduler ended it at its time limit".into())
    );
}

#[test]
fn a_broken_link_does_not_disturb_a_running_job() {
    let mut site = Site::new(config(), [host(1)]);
    let attempt = site.start(vm_job());
    site.disconnect(0);
    site.wait(secs(3600));
    site.connect(0);
    assert_eq!(site.succeed(attempt.job).attempts(), 1);
}

#[test]
fn a_started_hold_does_not_wait_for_its_keepers_without_bound() {
    for silent in [&[0][..], &[0, 1]] {
        let mut site = Site::new(config(), [host(1), host(1)]);
        let id = site.submit(job().nodes(2, 1));
        silent.iter().for_each(|host| site.disconnect(*host));
        site.wait(secs(330));
        assert!(site.hosts.iter().all(|host| host.keepers.is_empty()));
        site.drain();
        assert_eq!(site.succeed(id).faults, ["not all of the hold's keepers arrived"]);
    }
}

#[test]
fn a_hold_that_lost_one_keeper_and_never_showed_the_other_is_cancelled() {
    let mut site = Site::new(config(), [host(1), host(1)]);
    let id = site.submit(job().nodes(2, 1));
    site.disconnect(1);
    site.settle();
    let attempt = site.job(id).attempt.id;
    site.hosts[0].end_keeper(attempt);
    site.wait(secs(630));
    assert_eq!(site.job(id).faults, ["a keeper of its placeholder ended"]);
}

#[test]
fn joining_and_the_inner_jobs_wait_are_bounded() {
    let is_join: fn(&Task) -> bool = |task| matches!(task, Task::Join(_));
    let is_start: fn(&Task) -> bool = |task| matches!(task, Task::Start { .. });
    for (stalls, reason) in [
        (is_join, "its VMs did not join the scheduler in time"),
        (is_start, "the scheduler did not start the inner job in time"),
    ] {
        let mut site = Site::new(config(), [host(1)]);
        site.stalls = stalls;
        let id = site.submit(registered_job());
        assert_eq!(site.ending(id), Ending::Fault(reason.into()));
        site.drain();
    }
}

#[test]
fn an_inner_job_that_runs_may_take_any_time_to_start_its_payload() {
    let mut site = Site::new(config(), [host(1)]);
    site.stalls = |task| matches!(task, Task::Start { .. });
    let id = site.submit(registered_job());
    site.run_until(|site| site.job(id).attempt.phase == Phase::Launching);
    site.tell(Event::InnerRuns { attempt: site.job(id).attempt.id });
    site.wait(secs(3600));
    assert_eq!((site.job(id).attempt.phase, site.job(id).attempts()), (Phase::Launching, 1));
    site.drain();
}
