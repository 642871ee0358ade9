//! No user's or account's jobs keep another's from the scheduler.

use topcluster_engine::{
    Action, Demand, Ending, Event, HostId, Listing, Phase, Queue, SubmitFailure,
};
use topcluster_model::{JobId, Obstacle};

use crate::fixtures::*;
use crate::site::{Mishap, Site, Task};

fn holding(site: &Site, lane: &str) -> usize {
    let is_holding = |job: &&topcluster_engine::Job| job.attempt.phase == Phase::Holding;
    site.open_jobs().filter(is_holding).filter(|job| &*job.demand.lane == lane).count()
}

#[test]
fn a_lane_gets_its_share_of_a_cap_that_another_has_filled() {
    let mut config = config();
    config.max_pending_holds = 10;
    let mut site = Site::new(config, [host(1)]);
    site.scheduler.is_busy = true;
    for owner in ["alice", "bob"] {
        (0..20).for_each(|_| _ = site.submit(job().by(owner)));
        site.settle();
    }
    assert_eq!((holding(&site, "alice"), holding(&site, "bob")), (10, 5));
    site.drain();
}

#[test]
fn a_late_job_does_not_wait_for_all_of_another_lanes_backlog() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.is_busy = true;
    (0..100).for_each(|_| _ = site.submit(job()));
    let bobs = site.submit(job().by("bob"));
    site.reach(bobs, Phase::Holding);
    assert!(holding(&site, "alice") < 12);
}

#[test]
fn a_limit_on_one_account_leaves_the_owners_other_account_alone() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.mishaps.push_back(Mishap::Fails(SubmitFailure::QueueFull("limit".into())));
    let limited = site.submit(job());
    site.settle();
    site.run(Demand { lane: "alice's other".into(), ..job() });
    assert_eq!(site.job(limited).attempt.phase, Phase::Waiting);
}

#[test]
fn a_queue_that_never_has_room_fails_the_job_after_an_hour() {
    let mut site = Site::new(config(), [host(1)]);
    let full = || Mishap::Fails(SubmitFailure::QueueFull("no jobs allowed".into()));
    site.scheduler.mishaps.extend(std::iter::repeat_with(full).take(1000));
    let id = site.submit(job());
    site.wait(secs(3500));
    assert_eq!(site.job(id).attempt.ending, None);
    assert_eq!(site.ending(id), Ending::Failed("the scheduler refused: no jobs allowed".into()));
}

#[test]
fn a_hold_is_reused_only_while_nobody_else_is_known_to_be_next() {
    let may_reuse = |obstacle: fn(&_) -> Obstacle, after: u64| {
        let mut site = Site::new(config(), [host(1)]);
        site.stalls = |task| matches!(task, Task::Run);
        let running = site.start(job()).job;
        site.scheduler.obstacle = Some(obstacle);
        site.submit(job());
        assert!(site.engine.may_reuse_hold(site.now, running));
        site.wait(secs(after));
        site.engine.may_reuse_hold(site.now, running)
    };
    assert!(may_reuse(|_| Obstacle::Resources, 50));
    assert!(!may_reuse(|_| Obstacle::Resources, 70));
    assert!(!may_reuse(|_| Obstacle::Priority, 3));
    assert!(may_reuse(|_| Obstacle::Other, 5));
    assert!(!may_reuse(|_| Obstacle::Other, 15));
}

#[test]
fn only_owners_with_placeholders_are_asked_about() {
    let mut site = Site::new(config(), [host(2)]);
    site.run(job().by("bob"));
    site.wait(secs(300));
    site.stalls = |task| matches!(task, Task::Run);
    site.start(job());
    site.set_clock(site.now + secs(10));
    let Some(Action::Poll(watches)) = site.scheduler.calls.back() else { panic!("no poll") };
    assert_eq!(Vec::from_iter(watches.iter().map(|watch| &*watch.owner)), ["alice"]);
    assert_eq!(watches[0].holds[0].0.job, JobId(2));
}

#[test]
fn a_host_that_the_scheduler_would_wake_is_offered_to_it() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.is_busy = true;
    site.disconnect(0);
    let listing = site.engine.host(HostId(0)).listing.clone().unwrap();
    let hosts = vec![(HostId(0), Listing { asleep: true, ..listing })];
    let queues = vec![Queue { name: "batch".into(), ..Queue::default() }];
    let id = site.submit(job());
    site.tell(Event::SiteListed { hosts, queues });
    site.reach(id, Phase::Holding);
}
