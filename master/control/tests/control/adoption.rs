//! Jobs that their owners give to the scheduler, and that we adopt once they run.

use topcluster_control::{Command, Outcome};
use topcluster_engine::{AllocationId, HostId, SchedulerReport};
use topcluster_model::{Exit, JobEnd, JobId, Obtained, OwnerQuery, Shape, Software};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

fn sbatch(site: &mut Harness, mib: u64) -> AllocationId {
    site.sbatch("alice".into(), Software::new(Some(GUEST_OS), []), Shape::Cores(1), mib)
}

fn next_adopted(site: &mut Harness) -> JobId {
    let known = site.behaviour.adopted.len();
    site.run_until(|site| site.behaviour.adopted.len() > known);
    *site.behaviour.adopted.last().unwrap()
}

fn site_with_a_running_job() -> (Harness, AllocationId, JobId) {
    let mut site = Harness::new(config(), [host(2)]);
    site.stall(is_run);
    let mark = sbatch(&mut site, 2000);
    let id = next_adopted(&mut site);
    site.reach(id, Phase::Running);
    (site, mark, id)
}

fn exit_code(site: &mut Harness, mark: AllocationId) -> Option<u8> {
    site.run_until(|site| site.scheduler.placeholders[&mark].end().is_some());
    site.placeholder(mark).exit_code
}

#[test]
fn an_adopted_job_leaves_its_vm_to_the_next_and_submits_nothing() {
    let mut site = Harness::new(config(), [host(2)]);
    for how in [Obtained::Cold, Obtained::Paused] {
        sbatch(&mut site, 2000);
        let id = next_adopted(&mut site);
        assert_eq!(obtained(&site.succeed(id)), [Some(how)]);
    }
    assert!(site.behaviour.calls.is_empty(), "{:?}", site.behaviour.calls);
    site.drain();
}

#[test]
fn too_little_memory_for_a_vm_is_refused() {
    let mut site = Harness::new(config(), [host(2)]);
    let mark = sbatch(&mut site, 200);
    assert_eq!(exit_code(&mut site, mark), Some(2));
    assert!(site.behaviour.adopted.is_empty());
}

#[test]
fn an_adopted_job_outlasts_a_restart_and_a_lost_answer() {
    let mut site = Harness::new(config(), [host(2)]);
    site.stall(is_run);
    sbatch(&mut site, 2000);
    let id = next_adopted(&mut site);
    site.disconnect(HostId(0));
    site.connect_all();
    site.reach(id, Phase::Running);
    site.restart();
    site.drain();
    site.succeed(id);
    assert_eq!(site.behaviour.adopted.len(), 1);
}

#[test]
fn a_poll_that_was_queued_before_an_adoption_does_not_end_the_job() {
    let (mut site, _, id) = site_with_a_running_job();
    let queries = vec![OwnerQuery { owner: "alice".into(), placeholders: Vec::new() }];
    let stale = SchedulerReport::Polled { asked: site.now(), queries, jobs: Vec::new() };
    site.tell(Command::FromScheduler(stale));
    site.drain();
    site.succeed(id);
    assert_eq!(site.behaviour.adopted.len(), 1);
}

#[test]
fn each_start_of_a_requeued_job_is_adopted_after_the_one_before_has_ended() {
    let (mut site, mark, first) = site_with_a_running_job();
    site.requeue(mark);
    let second = next_adopted(&mut site);
    assert_eq!(site.phase(first), Phase::Ended);
    site.drain();
    assert_eq!(site.succeed(second).attempt().number, 2);
}

#[test]
fn an_adopted_job_ends_as_the_scheduler_says() {
    for (end, outcome) in [
        (JobEnd::Cancelled, Outcome::Cancelled),
        (JobEnd::TimedOut, Outcome::Exited(Exit::TimedOut)),
    ] {
        let (mut site, mark, id) = site_with_a_running_job();
        site.end_placeholder(mark, end);
        assert_eq!(site.outcome(id), outcome);
        site.drain();
    }
}

#[test]
fn a_host_that_is_away_does_not_keep_the_other_hosts_keepers_for_ever() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    site.stall(is_run);
    site.sbatch("alice".into(), Software::new(Some(GUEST_OS), []), Shape::Cores(2), 2000);
    let id = next_adopted(&mut site);
    site.reach(id, Phase::Running);
    site.disconnect(HostId(1));
    site.stall(|_| false);
    site.wait(secs(1200));
    assert!(site.hosts[0].keepers.is_empty());
    site.drain();
}

#[test]
fn a_pause_makes_a_job_wait_for_a_bounded_time() {
    let mut site = Harness::new(config(), [host(2)]);
    site.tell(Command::Pause);
    let mark = sbatch(&mut site, 2000);
    assert_eq!(exit_code(&mut site, mark), Some(75));
    let mark = sbatch(&mut site, 2000);
    site.wait(secs(60));
    site.unpause();
    assert_eq!(exit_code(&mut site, mark), Some(0));
}
