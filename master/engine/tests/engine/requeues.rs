//! The scheduler stops a placeholder and queues it again.

use topcluster_engine::{Ending, Event, Phase};
use topcluster_model::{Exit, HoldEnd, Obstacle};

use crate::fixtures::*;
use crate::site::{Site, Task};

fn stalled_site() -> Site {
    let mut site = Site::new(config(), [host(1)]);
    site.stalls = |task| matches!(task, Task::Run);
    site
}

#[test]
fn a_script_runs_again_in_the_same_placeholder_as_often_as_it_is_requeued() {
    let mut site = stalled_site();
    let id = site.submit(script(vm_job(), 600));
    for _ in 0..=config().max_requeues {
        let attempt = site.reach(id, Phase::Running);
        site.scheduler.is_busy = true;
        site.requeue_hold(attempt);
        site.reach(id, Phase::Holding);
        site.restart();
        site.connect_all();
        site.wait(secs(600));
        site.scheduler.is_busy = false;
    }
    site.stalls = |_| false;
    assert_eq!((site.succeed(id).attempts(), site.count("SubmitHold")), (5, 1));
    site.drain();
}

#[test]
fn a_script_that_exits_just_after_requeueing_itself_runs_again() {
    let mut site = Site::new(config(), [host(1)]);
    let id = site.submit(script(job(), 600));
    site.run_until(|site| site.job(id).attempt.ending.is_some());
    site.scheduler.is_busy = true;
    site.requeue_hold(site.job(id).attempt.id);
    site.reach(id, Phase::Holding);
    site.scheduler.is_busy = false;
    assert_eq!(site.succeed(id).attempts(), 2);
}

#[test]
fn a_requeued_placeholder_that_could_not_be_launched_is_replaced() {
    let mut site = stalled_site();
    let attempt = site.start(script(job(), 600));
    site.scheduler.obstacle = Some(|_| Obstacle::LaunchFailed);
    site.requeue_hold(attempt);
    site.run_until(|site| site.count("CancelHold") > 0);
    site.settle();
    site.scheduler.obstacle = None;
    site.stalls = |_| false;
    site.succeed(attempt.job);
    assert_eq!(site.count("SubmitHold"), 2);
    site.drain();
}

#[test]
fn a_job_that_is_cancelled_as_it_is_requeued_leaves_no_placeholder() {
    let mut site = stalled_site();
    let attempt = site.start(script(job(), 600));
    site.scheduler.is_busy = true;
    site.requeue_hold(attempt);
    site.tell(Event::Cancel(attempt.job));
    assert_eq!(site.ending(attempt.job), Ending::Cancelled);
    site.wait(secs(30));
    let ends = site.scheduler.holds.values().map(|hold| hold.end.map(|(end, _)| end));
    assert_eq!(Vec::from_iter(ends), [Some(HoldEnd::Cancelled)]);
}

#[test]
fn what_is_done_to_an_inner_job_is_done_to_its_job() {
    let mut site = stalled_site();
    let attempt = site.start(script(registered_job(), 600));
    site.scheduler.is_busy = true;
    for _ in 0..2 {
        site.tell(Event::InnerEnded { attempt, end: HoldEnd::Requeued });
    }
    site.reach(attempt.job, Phase::Holding);
    site.scheduler.is_busy = false;
    let attempt = site.reach(attempt.job, Phase::Running);
    assert_eq!((site.count("RequeueHold"), site.count("SubmitHold")), (1, 1));
    site.tell(Event::InnerEnded { attempt, end: HoldEnd::Cancelled });
    assert_eq!(site.ending(attempt.job), Ending::Cancelled);
}

#[test]
fn a_job_counts_as_started_only_once_a_placeholder_got_hosts() {
    let mut site = stalled_site();
    site.scheduler.is_busy = true;
    let id = site.submit(job());
    for (phase, was_started) in [(Phase::Holding, false), (Phase::Running, true)] {
        let attempt = site.reach(id, phase);
        site.settle();
        site.end_hold(attempt, HoldEnd::NodeFailed);
        site.run_until(|site| site.job(id).attempt.id != attempt);
        assert_eq!(site.job(id).was_started, was_started);
        site.scheduler.is_busy = false;
    }
}

#[test]
fn a_payload_that_fails_in_the_grace_time_of_a_preemption_runs_again() {
    for (code, attempts) in [(0, 1), (143, 2)] {
        let mut site = stalled_site();
        let attempt = site.start(job());
        site.scheduler.preempts = true;
        site.stalls = |_| false;
        site.hosts[0].exit(attempt.node(0), Exit::Code(code));
        assert_eq!(site.succeed(attempt.job).attempts(), attempts);
    }
}
