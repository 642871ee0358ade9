//! The scheduler stops a placeholder and queues it again.

use topcluster_control::{Command, Outcome};
use topcluster_engine::HostId;
use topcluster_model::{Exit, JobEnd, Obstacle, SchedulerJobState};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

fn stalled_site() -> Harness {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    site
}

#[test]
fn a_script_runs_again_in_the_same_placeholder_as_often_as_it_is_requeued() {
    let mut site = stalled_site();
    let first = site.start(script(vm_job(), 600));
    let id = first.job;
    for _ in 0..=config().max_requeues {
        site.reach(id, Phase::Running);
        site.scheduler.is_busy = true;
        site.requeue(first);
        site.reach(id, Phase::Pending);
        site.restart();
        site.connect_all();
        site.wait(secs(600));
        site.scheduler.is_busy = false;
    }
    site.stall(|_| false);
    assert_eq!((site.succeed(id).attempts(), site.count("Submit")), (5, 1));
    site.drain();
}

#[test]
fn a_script_that_exits_just_after_requeueing_itself_runs_again() {
    let mut site = Harness::new(config(), [host(1)]);
    let id = site.submit(script(job(), 600));
    let allocation = site.reach(id, Phase::Finishing);
    site.scheduler.is_busy = true;
    site.requeue(allocation);
    site.reach(id, Phase::Pending);
    site.scheduler.is_busy = false;
    assert_eq!(site.succeed(id).attempts(), 2);
}

#[test]
fn a_requeued_placeholder_that_could_not_be_launched_is_replaced() {
    let mut site = stalled_site();
    let allocation = site.start(script(job(), 600));
    site.scheduler.obstacle = Some(|_| Obstacle::LaunchFailed);
    site.requeue(allocation);
    site.run_until(|site| site.count("Cancel") > 0);
    site.settle();
    site.scheduler.obstacle = None;
    site.stall(|_| false);
    site.succeed(allocation.job);
    assert_eq!(site.count("Submit"), 2);
    site.drain();
}

#[test]
fn a_job_that_is_cancelled_as_it_is_requeued_leaves_no_placeholder() {
    let mut site = stalled_site();
    let allocation = site.start(script(job(), 600));
    site.scheduler.is_busy = true;
    site.requeue(allocation);
    site.tell(Command::Cancel(allocation.job));
    assert_eq!(site.outcome(allocation.job), Outcome::Cancelled);
    site.wait(secs(30));
    let ends = site.scheduler.placeholders.values().map(|placeholder| placeholder.end());
    assert_eq!(Vec::from_iter(ends), [Some(JobEnd::Cancelled)]);
}

#[test]
fn what_is_done_to_an_inner_job_is_done_to_its_job() {
    let mut site = stalled_site();
    let allocation = site.start(script(registered_job(), 600));
    site.scheduler.is_busy = true;
    site.scheduler.inner_jobs.get_mut(&allocation).unwrap().0.restarts = 1;
    site.reach(allocation.job, Phase::Pending);
    site.scheduler.is_busy = false;
    let allocation = site.reach(allocation.job, Phase::Running);
    assert_eq!((site.count("Requeue"), site.count("Submit")), (1, 1));
    site.scheduler.inner_jobs.get_mut(&allocation).unwrap().0.state =
        SchedulerJobState::Ended(JobEnd::Cancelled);
    assert_eq!(site.outcome(allocation.job), Outcome::Cancelled);
}

#[test]
fn a_job_counts_as_started_only_once_a_placeholder_got_hosts() {
    let mut site = stalled_site();
    site.scheduler.is_busy = true;
    let id = site.submit(job());
    for (phase, was_started) in [(Phase::Pending, false), (Phase::Running, true)] {
        let allocation = site.reach(id, phase);
        site.settle();
        site.end_placeholder(allocation, JobEnd::NodeFailed);
        site.run_until(|site| site.job(id).attempt() != allocation);
        assert_eq!(site.job(id).was_started, was_started);
        site.scheduler.is_busy = false;
    }
}

#[test]
fn a_payload_that_fails_in_the_grace_time_of_a_preemption_runs_again() {
    for (code, attempts) in [(0, 1), (143, 2)] {
        let mut site = stalled_site();
        let allocation = site.start(job());
        site.placeholder(allocation).is_preempted = true;
        site.stall(|_| false);
        site.exit(HostId(0), allocation.node(0), Exit::Code(code));
        assert_eq!(site.succeed(allocation.job).attempts(), attempts);
    }
}

#[test]
fn a_job_that_is_cancelled_just_after_failing_in_a_preemption_does_not_run_again() {
    let mut site = stalled_site();
    let allocation = site.start(job());
    site.placeholder(allocation).is_preempted = true;
    site.exit(HostId(0), allocation.node(0), Exit::Code(143));
    site.reach(allocation.job, Phase::Finishing);
    site.tell(Command::Cancel(allocation.job));
    site.wait(secs(60));
    assert_eq!((site.phase(allocation.job), site.count("Launch")), (Phase::Ended, 1));
}
