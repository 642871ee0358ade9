//! No user's or account's jobs keep another's from the scheduler.

use topcluster_control::Outcome;
use topcluster_engine::{Demand, HostId, SchedulerCall};
use topcluster_model::{Exit, JobId, Obstacle};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

fn pending(site: &Harness, lane: &str) -> usize {
    site.engine().allocations().filter(|it| it.is_pending() && &*it.demand.lane == lane).count()
}

#[test]
fn a_lane_gets_its_share_of_a_cap_that_another_has_filled() {
    let mut config = config();
    config.max_pending_placeholders = 10;
    let mut site = Harness::new(config, [host(1)]);
    site.scheduler.is_busy = true;
    for owner in ["alice", "bob"] {
        (0..20).for_each(|_| _ = site.submit(job().by(owner)));
        site.settle();
    }
    assert_eq!((pending(&site, "alice"), pending(&site, "bob")), (10, 5));
    site.drain();
}

#[test]
fn a_late_job_does_not_wait_for_all_of_another_lanes_backlog() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.is_busy = true;
    (0..100).for_each(|_| _ = site.submit(job()));
    let bobs = site.submit(job().by("bob"));
    site.reach(bobs, Phase::Pending);
    assert!(pending(&site, "alice") < 12);
}

#[test]
fn a_limit_on_one_account_leaves_the_owners_other_account_alone() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.mishaps.push_back(full("limit"));
    let limited = site.submit(job());
    site.settle();
    site.run(Demand { lane: "alice's other".into(), ..job() });
    assert_eq!(site.phase(limited), Phase::Queued);
}

#[test]
fn a_queue_that_never_has_room_fails_the_job_after_an_hour() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.mishaps.extend(vec![full("no jobs allowed"); 1000]);
    let id = site.submit(job());
    site.wait(secs(3500));
    assert_eq!(site.phase(id), Phase::Queued);
    assert_eq!(site.outcome(id), Outcome::Failed("the scheduler refused: no jobs allowed".into()));
}

#[test]
fn an_allocation_is_handed_over_only_while_nobody_else_is_known_to_be_next() {
    let may_reuse = |obstacle: fn(&_) -> Obstacle, after: u64| {
        let mut site = Harness::new(config(), [host(1)]);
        site.stall(is_run);
        site.send(&batch("--array=1-4", ""));
        let (host, node) = site.reach_work(is_run);
        site.scheduler.obstacle = Some(obstacle);
        site.exit(host, node, Exit::Code(0));
        assert_eq!(site.reach(JobId(3), Phase::Running), node.attempt);
        site.wait(secs(after));
        site.exit(host, node, Exit::Code(0));
        site.succeed(JobId(3));
        site.allocation(JobId(4)).id == node.attempt
    };
    assert!(may_reuse(|_| Obstacle::Resources, 50));
    assert!(!may_reuse(|_| Obstacle::Resources, 70));
    assert!(!may_reuse(|_| Obstacle::Priority, 3));
    assert!(may_reuse(|_| Obstacle::Other, 5));
    assert!(!may_reuse(|_| Obstacle::Other, 15));
}

#[test]
fn only_owners_with_placeholders_are_asked_about() {
    let mut site = Harness::new(config(), [host(2)]);
    site.run(job().by("bob"));
    site.wait(secs(300));
    site.stall(is_run);
    site.start(job());
    site.wait(secs(10));
    let Some(SchedulerCall::Poll(queries)) = &site.behaviour.last_poll else { panic!("no poll") };
    assert_eq!(Vec::from_iter(queries.iter().map(|query| &*query.owner)), ["alice"]);
    assert_eq!(queries[0].placeholders[0].0.job, JobId(2));
}

#[test]
fn a_host_that_the_scheduler_would_wake_is_offered_to_it() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.is_busy = true;
    site.disconnect(HostId(0));
    site.scheduler.hosts[0].asleep = true;
    let id = site.submit(job());
    site.list_site();
    site.reach(id, Phase::Pending);
}
