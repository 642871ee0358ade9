//! What placeholders ask for, and what follows when the scheduler does not simply start them.

use topcluster_control::{Command, LinkId, Outcome};
use topcluster_engine::{Demand, HostId, PlaceholderPlan, Wait};
use topcluster_model::{AttemptId, JobEnd, JobId, Keeper};
use topcluster_protocol::host::{HostToMaster, SeenKeeper};
use topcluster_protocol::node::NodeReport;
use topcluster_simulation::Mishap;

use crate::fixtures::*;
use crate::harness::{Harness, Phase};
use crate::steering::{numbers, preferred};

fn plan(demand: Demand) -> PlaceholderPlan {
    let mut site = Harness::new(config(), [host(1), host(2)]);
    let allocation = site.pending(demand);
    site.scheduler.placeholders[&allocation].plan.clone()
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
    let mut site = Harness::new(config(), [host(1), host(1), host(1), qualified(), qualified()]);
    let demand = vm_job().with(app("blast", 100));
    site.run(vm_job().at("host1"));
    site.run(demand.clone().at("host2"));
    site.run(demand.clone().at("host4"));
    site.stall(is_run);
    for expected in [4, 3, 2, 1, 0] {
        let allocation = site.start(demand.clone());
        assert_eq!(site.allocation(allocation.job).nodes[0].host, HostId(expected));
    }
}

#[test]
fn a_vm_that_the_owner_may_not_use_does_not_make_its_host_preferred() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    site.run(vm_job().at("host1"));
    let (alices, bobs) = (site.pending(vm_job()), site.pending(vm_job().by("bob")));
    assert_eq!((preferred(&site, alices), preferred(&site, bobs)), (Some(vec![1]), None));
}

#[test]
fn a_pending_placeholder_comes_to_prefer_a_host_whose_vm_has_become_free() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    let first = site.start(vm_job().at("host1"));
    site.stall(is_run);
    let second = site.pending(vm_job());
    assert_eq!(preferred(&site, second), None);
    site.stall(|_| false);
    site.succeed(first.job);
    assert_eq!(preferred(&site, second), Some(vec![1]));
}

#[test]
fn a_pending_placeholder_is_allowed_only_hosts_that_are_up() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    let allocation = site.pending(job());
    site.disconnect(HostId(0));
    site.wait(secs(5));
    assert_eq!(numbers(&site.scheduler.placeholders[&allocation].plan.hosts.allowed), [1]);
    site.connect(HostId(0));
    site.wait(secs(15));
    assert_eq!(numbers(&site.scheduler.placeholders[&allocation].plan.hosts.allowed), [0, 1]);
    assert_eq!(site.detail(allocation.job), "waiting in the scheduler: Resources");
}

#[test]
fn a_job_waits_in_the_master_while_its_hosts_are_down() {
    let mut site = Harness::new(config(), [host(1)]);
    site.disconnect(HostId(0));
    let id = site.submit(job());
    site.wait(secs(60));
    assert_eq!(
        (site.engine().wait_of(site.job(id).attempt()), site.count("Submit")),
        (Some(&Wait::Hosts), 0)
    );
    site.connect(HostId(0));
    site.succeed(id);
}

#[test]
fn jobs_beyond_the_limit_of_pending_placeholders_wait_in_the_master() {
    let mut config = config();
    config.max_pending_placeholders = 2;
    let mut site = Harness::new(config, [host(1)]);
    let allocations = [(); 3].map(|()| site.pending(job()));
    let phases = allocations.map(|allocation| site.phase(allocation.job));
    assert_eq!(phases, [Phase::Pending, Phase::Pending, Phase::Queued]);
    site.drain();
}

#[test]
fn a_full_queue_delays_only_that_owners_jobs_and_costs_no_attempt() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.mishaps.push_back(full("limit"));
    let alices = site.submit(job());
    site.run(job().by("bob"));
    assert_eq!(
        site.engine().wait_of(site.job(alices).attempt()),
        Some(&Wait::QueueFull("limit".into()))
    );
    assert_eq!(site.succeed(alices).attempts(), 1);
}

#[test]
fn a_refused_submission_fails_the_job_in_the_schedulers_words() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.mishaps.push_back(refused("no account"));
    let id = site.submit(job());
    assert_eq!(site.outcome(id), Outcome::Failed("the scheduler refused: no account".into()));
    site.drain();
}

#[test]
fn an_unanswered_submission_is_repeated_only_if_the_scheduler_does_not_list_it() {
    for (mishap, submissions) in [(Mishap::Unanswered(secs(0)), 1), (unanswered(), 2)] {
        let mut site = Harness::new(config(), [host(1)]);
        site.scheduler.mishaps.push_back(mishap);
        let allocation = site.pending(job());
        site.wait(secs(60));
        site.drain();
        assert_eq!(
            (site.succeed(allocation.job).attempts(), site.count("Submit")),
            (1, submissions)
        );
    }
}

#[test]
fn a_placeholder_that_arrives_after_it_was_given_up_is_cancelled() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.mishaps.push_back(Mishap::Unanswered(secs(60)));
    let next = site.pending(job());
    site.wait(secs(60));
    let ends = [AttemptId { number: 1, ..next }, next].map(|mark| site.placeholder(mark).end());
    assert_eq!(ends, [Some(JobEnd::Cancelled), None]);
    site.drain();
}

#[test]
fn a_keeper_that_no_job_expects_is_dismissed() {
    let mut site = Harness::new(config(), [host(1)]);
    let attempt = site.pending(job());
    let token = site.control().placeholder_terms(attempt).unwrap().token;
    let honest = || Keeper { attempt, token: token.clone(), position: 0, hosts: 1, cores: 1 };
    let strays = [
        (Keeper { attempt: AttemptId { job: JobId(99), number: 1 }, ..honest() }, "alice"),
        (Keeper { attempt: AttemptId { number: 2, ..attempt }, ..honest() }, "alice"),
        (Keeper { position: 1, ..honest() }, "alice"),
        (Keeper { hosts: u32::MAX, ..honest() }, "alice"),
        (Keeper { token: String::new(), ..honest() }, "alice"),
        (honest(), "bob"),
    ];
    for (before, (keeper, user)) in strays.into_iter().enumerate() {
        site.report(
            HostId(0),
            HostToMaster::KeeperArrived(SeenKeeper { keeper, user: user.into() }),
        );
        site.settle();
        assert_eq!((site.count("Dismiss"), site.phase(attempt.job)), (before + 1, Phase::Pending));
    }
}

#[test]
fn reports_from_unknown_links_other_hosts_and_unknown_ranks_change_nothing() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    let attempt = site.start(vm_job());
    let left = || HostToMaster::KeeperLeft { attempt, user: "alice".into() };
    let failed = |rank| {
        let report = NodeReport::Failed { reason: "made up".into(), site_fault: false };
        HostToMaster::Report { node: attempt.node(rank), report }
    };
    site.tell(Command::LinkClosed(LinkId(7)));
    site.tell(Command::FromHost(LinkId(7), left()));
    for (host, report) in [(1, left()), (1, failed(0)), (0, failed(u32::MAX))] {
        site.report(HostId(host), report);
    }
    assert_eq!(site.succeed(attempt.job).attempts(), 1);
}
