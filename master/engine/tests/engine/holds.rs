//! What placeholders ask for, and what follows when the scheduler does not simply start them.

use topcluster_engine::{
    Action, Demand, Ending, Event, HoldPlan, HostId, HostSet, Keeper, Phase, SubmitFailure, Wait,
};
use topcluster_model::{AttemptId, JobId};

use crate::fixtures::*;
use crate::site::{MAX_WALL_TIME, Mishap, Site, Task};

fn pending(site: &mut Site, demand: Demand) -> AttemptId {
    site.scheduler.is_busy = true;
    let id = site.submit(demand);
    site.settle();
    site.job(id).attempt.id
}

fn plan(demand: Demand) -> HoldPlan {
    let mut site = Site::new(config(), [host(1), host(2)]);
    let attempt = pending(&mut site, demand);
    site.scheduler.holds[&attempt].plan.clone()
}

fn numbers(hosts: &HostSet) -> Vec<u32> {
    hosts.iter().map(|host| host.0).collect()
}

fn preferred(site: &Site, attempt: AttemptId) -> Option<Vec<u32>> {
    site.scheduler.holds[&attempt].plan.hosts.preferred.as_deref().map(numbers)
}

#[test]
fn memory_is_padded_only_for_a_vm_and_never_beyond_the_smallest_host() {
    let memory = |demand, memory_mib| plan(Demand { memory_mib, ..demand }).memory_mib;
    assert_eq!(memory(job(), None), None);
    assert_eq!(memory(job(), Some(500)), Some(500));
    assert_eq!(memory(vm_job(), None), Some(800 + 200 + 100));
    assert_eq!(memory(vm_job(), Some(500)), Some(500 + 200 + 100));
    assert_eq!(memory(vm_job(), Some(3900)), Some(4000));
}

#[test]
fn wall_time_is_padded_for_deployment_up_to_the_queues_limit() {
    let time = |demand, wall_time| plan(Demand { wall_time, ..demand }).wall_time;
    assert_eq!(time(job(), None), None);
    assert_eq!(time(job(), Some(secs(60))), Some(secs(60 + 600)));
    assert_eq!(
        time(job().with(app("blast", 100)), Some(secs(60))),
        Some(secs(60 + 600 + 2 * (2 + 4)))
    );
    assert_eq!(time(job(), Some(secs(7000))), Some(MAX_WALL_TIME));
}

#[test]
fn hosts_are_taken_from_qualified_with_the_application_down_to_cold() {
    let qualified = || host_running(GUEST_OS, 1);
    let mut site = Site::new(config(), [host(1), host(1), host(1), qualified(), qualified()]);
    let demand = vm_job().with(app("blast", 100));
    site.run(vm_job().at("host1"));
    site.run(demand.clone().at("host2"));
    site.run(demand.clone().at("host4"));
    site.stalls = |task| matches!(task, Task::Run);
    for expected in [4, 3, 2, 1, 0] {
        let attempt = site.start(demand.clone());
        assert_eq!(site.job(attempt.job).attempt.nodes[0].host, HostId(expected));
    }
}

#[test]
fn a_vm_that_the_owner_may_not_use_does_not_make_its_host_preferred() {
    let mut site = Site::new(config(), [host(1), host(1)]);
    site.run(vm_job().at("host1"));
    let (alices, bobs) = (pending(&mut site, vm_job()), pending(&mut site, vm_job().by("bob")));
    assert_eq!((preferred(&site, alices), preferred(&site, bobs)), (Some(vec![1]), None));
}

#[test]
fn a_pending_hold_comes_to_prefer_a_host_whose_vm_has_become_free() {
    let mut site = Site::new(config(), [host(1), host(1)]);
    let first = site.start(vm_job().at("host1"));
    site.stalls = |task| matches!(task, Task::Run);
    let second = pending(&mut site, vm_job());
    assert_eq!(preferred(&site, second), None);
    site.stalls = |_| false;
    site.succeed(first.job);
    assert_eq!(preferred(&site, second), Some(vec![1]));
}

#[test]
fn a_pending_hold_is_allowed_only_hosts_that_are_up() {
    let mut site = Site::new(config(), [host(1), host(1)]);
    let attempt = pending(&mut site, job());
    site.disconnect(0);
    site.wait(secs(5));
    assert_eq!(numbers(&site.scheduler.holds[&attempt].plan.hosts.allowed), [1]);
    site.connect(0);
    site.wait(secs(15));
    assert_eq!(numbers(&site.scheduler.holds[&attempt].plan.hosts.allowed), [0, 1]);
    assert_eq!(site.job(attempt.job).attempt.wait, Some(Wait::Scheduler("Resources".into())));
}

#[test]
fn a_job_waits_in_the_engine_while_its_hosts_are_down() {
    let mut site = Site::new(config(), [host(1)]);
    site.disconnect(0);
    let id = site.submit(job());
    site.wait(secs(60));
    assert_eq!((&site.job(id).attempt.wait, site.count("SubmitHold")), (&Some(Wait::Hosts), 0));
    site.connect(0);
    site.succeed(id);
}

#[test]
fn jobs_beyond_the_limit_of_pending_holds_wait_in_the_engine() {
    let mut config = config();
    config.max_pending_holds = 2;
    let mut site = Site::new(config, [host(1)]);
    let attempts = [(); 3].map(|()| pending(&mut site, job()));
    let phases = attempts.map(|attempt| site.job(attempt.job).attempt.phase);
    assert_eq!(phases, [Phase::Holding, Phase::Holding, Phase::Waiting]);
    site.drain();
}

#[test]
fn a_full_queue_delays_only_that_owners_jobs_and_costs_no_attempt() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.mishaps.push_back(Mishap::Fails(SubmitFailure::QueueFull("limit".into())));
    let alices = site.submit(job());
    site.run(job().by("bob"));
    assert_eq!(site.job(alices).attempt.wait, Some(Wait::QueueFull("limit".into())));
    assert_eq!(site.succeed(alices).attempts(), 1);
}

#[test]
fn a_refused_submission_fails_the_job_in_the_schedulers_words() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.mishaps.push_back(Mishap::Fails(SubmitFailure::Refused("no account".into())));
    let id = site.submit(job());
    assert_eq!(site.ending(id), Ending::Failed("no account".into()));
    site.drain();
}

#[test]
fn an_unanswered_submission_is_repeated_only_if_the_scheduler_does_not_list_it() {
    for (mishap, submissions) in
        [(Mishap::LosesAnswer, 1), (Mishap::Fails(SubmitFailure::Unanswered), 2)]
    {
        let mut site = Site::new(config(), [host(1)]);
        site.scheduler.mishaps.push_back(mishap);
        let attempt = pending(&mut site, job());
        site.wait(secs(60));
        site.drain();
        assert_eq!(
            (site.succeed(attempt.job).attempts(), site.count("SubmitHold")),
            (1, submissions)
        );
    }
}

#[test]
fn a_placeholder_that_arrives_after_it_was_given_up_is_cancelled() {
    let mut site = Site::new(config(), [host(1)]);
    site.scheduler.is_busy = true;
    let id = site.submit(job());
    let (attempt, late) = (site.job(id).attempt.id, site.scheduler.calls.pop_back().unwrap());
    site.tell(Event::HoldSubmitted { attempt, result: Err(SubmitFailure::Unanswered) });
    site.wait(secs(60));
    site.scheduler.calls.push_back(late);
    site.wait(secs(60));
    let ended = site.scheduler.holds.values().map(|hold| hold.end.is_some());
    assert_eq!(ended.collect::<Vec<_>>(), [true, false]);
    site.drain();
}

#[test]
fn a_keeper_that_no_job_expects_is_dismissed() {
    let mut site = Site::new(config(), [host(1)]);
    let attempt = pending(&mut site, job());
    let honest = Keeper { attempt, position: 0, hosts: 1, cores: 1 };
    let strays = [
        Keeper { attempt: AttemptId { job: JobId(99), number: 1 }, ..honest },
        Keeper { attempt: AttemptId { number: 2, ..attempt }, ..honest },
        Keeper { position: 1, ..honest },
        Keeper { hosts: u32::MAX, ..honest },
    ];
    for keeper in strays {
        site.tell(Event::KeeperArrived { host: HostId(0), keeper });
        assert!(matches!(site.log.last(), Some(Action::Dismiss { .. })));
        assert_eq!(site.engine.host(HostId(0)).held_cores, 0);
    }
    assert_eq!(site.count("Dismiss"), strays.len());
}

#[test]
fn events_about_unknown_hosts_and_ranks_change_nothing() {
    let mut site = Site::new(config(), [host(1)]);
    let attempt = site.start(vm_job());
    let (host, node) = (HostId(7), attempt.node(u32::MAX));
    site.tell(Event::HostDisconnected(host));
    site.tell(Event::KeeperLeft { host, attempt });
    site.tell(Event::Finished { node });
    site.tell(Event::Installed { node, digest: "x".into(), size_mib: 1, build_kept: true });
    assert_eq!(site.succeed(attempt.job).attempts(), 1);
}
