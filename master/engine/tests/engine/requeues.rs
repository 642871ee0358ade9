//! The scheduler stops a placeholder and queues it again.

use topcluster_engine::{Ending, Event, Phase};
use topcluster_model::{HoldEnd, Obstacle};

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
