//! Resumable jobs, by both doors.

use serde_json::json;
use topcluster_api::JobState;
use topcluster_control::{Command, CommandError, Outcome};
use topcluster_engine::{AllocationId, HostId};
use topcluster_model::{Exit, JobEnd, JobId, Obtained, SaveCause, Shape, Software};
use topcluster_simulation::{Host, Work};

use crate::fixtures::{GUEST_OS, MAX_WALL_TIME, batch, config, host, nodes, obtained, secs};
use crate::harness::{Harness, Phase};

const RUN_SECONDS: u64 = 1500;

fn site_of(hosts: impl IntoIterator<Item = Host>) -> Harness {
    let mut site = Harness::new(config(), hosts);
    site.behaviour.run_time = Some(secs(RUN_SECONDS));
    site
}

fn try_resumable(site: &mut Harness, options: &str) -> Result<JobId, CommandError> {
    let script = batch(&format!("--resumable {options}"), "");
    site.try_send("alice", &json!({"script": script, "os": GUEST_OS}).to_string())
}

fn running(site: &mut Harness, options: &str) -> JobId {
    let id = try_resumable(site, options).unwrap();
    site.reach(id, Phase::Running);
    site.wait(secs(100));
    id
}

/// A site on which a job from `sbatch` runs.
fn adopted() -> (Harness, AllocationId, JobId) {
    let mut site = site_of([host(1), host(1)]);
    let mark =
        site.sbatch("alice".into(), Software::new(Some(GUEST_OS), []), Shape::Cores(2), 2000);
    site.placeholder(mark).is_resumable = true;
    site.run_until(|site| !site.behaviour.adopted.is_empty());
    let id = *site.behaviour.adopted.first().unwrap();
    site.reach(id, Phase::Running);
    (site, mark, id)
}

fn state(site: &Harness, id: JobId) -> JobState {
    site.control().status(&site.entry(id)).state
}

fn save(site: &mut Harness, id: JobId) {
    site.tell(Command::Checkpoint(id));
    await_resume(site, id);
}

fn await_resume(site: &mut Harness, id: JobId) {
    site.run_until(|site| state(site, id) == JobState::Checkpointed);
}

fn resume(id: JobId) -> Command {
    Command::Resume { id, may_rewind: false }
}

#[test]
fn a_job_goes_through_as_many_allocations_as_it_needs_and_does_its_work_once() {
    let mut site = site_of([host(1), host(1)]);
    let id = running(&mut site, "--nodes=2 --time=10");
    let job = site.succeed(id);
    assert_eq!((job.checkpoints(), job.attempts()), (2, 1));
    assert_eq!(obtained(&job), [Some(Obtained::Checkpoint); 2]);
    let used = site.control().status(&site.entry(id)).resumable.unwrap().used_seconds;
    assert!((used - RUN_SECONDS as f64).abs() < 10.0, "{used}");
    let usage = job.earlier_usage().unwrap();
    let ran = (usage.core_hours - usage.preparation_core_hours) * 3600.0;
    assert!(
        (ran - 2.0 * job.earlier_run_time().as_secs_f64()).abs() < 1.0 && ran > 2000.0,
        "{usage:?}"
    );
    site.drain();
}

#[test]
fn a_time_that_no_queue_allows_is_the_total_and_the_site_limits_that() {
    let mut site = site_of([host(1)]);
    let id = try_resumable(&mut site, "--time=30-0").unwrap();
    let demand = site.job(id).demand;
    assert_eq!(demand.wall_time, Some(MAX_WALL_TIME));
    assert_eq!(demand.resumable.as_ref().unwrap().total_time, secs(30 * 86_400));
    let refusal = try_resumable(&mut site, "--total-time=91-0").unwrap_err().to_string();
    assert!(refusal.contains("that this site allows"), "{refusal}");
}

#[test]
fn a_job_that_never_finishes_ends_at_its_total_time() {
    let mut site = site_of([host(1)]);
    site.behaviour.run_time = Some(secs(10_000));
    let id = running(&mut site, "--time=30 --total-time=45");
    assert_eq!(site.outcome(id), Outcome::Failed("it ran past its total time".into()));
    site.drain();
}

#[test]
fn a_checkpointed_job_has_no_nodes_outlasts_a_restart_and_is_resumed_once() {
    let mut site = site_of([host(1)]);
    let id = running(&mut site, "");
    save(&mut site, id);
    site.restart();
    site.connect_all();
    site.wait(secs(5000));
    assert!(site.hosts[0].guests.is_empty() && state(&site, id) == JobState::Checkpointed);
    site.tell(resume(id));
    assert!(matches!(site.try_tell(resume(id)), Err(CommandError::NotCheckpointed(_))));
    assert_eq!(site.succeed(id).checkpoints(), 1);
    site.drain();
}

#[test]
fn a_state_that_has_run_on_is_resumed_only_at_its_owners_word() {
    let mut site = site_of([host(1)]);
    let id = running(&mut site, "");
    save(&mut site, id);
    site.tell(resume(id));
    site.reach(id, Phase::Running);
    let vm = site.nodes(id)[0].vm.unwrap();
    site.crash_vm(HostId(0), vm);
    await_resume(&mut site, id);
    assert!(matches!(site.try_tell(resume(id)), Err(CommandError::Outdated(_))));
    site.tell(Command::Resume { id, may_rewind: true });
    site.succeed(id);
    site.drain();
}

#[test]
fn a_restored_backup_resumes_nothing_by_itself() {
    let mut site = site_of([host(1)]);
    let id = running(&mut site, "");
    save(&mut site, id);
    let backup = site.back_up();
    site.tell(resume(id));
    site.reach(id, Phase::Running);
    site.restore(backup);
    site.unpause();
    assert!(matches!(site.try_tell(resume(id)), Err(CommandError::Outdated(_))));
}

#[test]
fn a_loss_while_loading_costs_nothing() {
    let mut site = site_of([host(1), host(1)]);
    let id = running(&mut site, "--nodes=2 --time=20");
    let (host, _) = site.reach_work(|work| matches!(work, Work::Load(_)));
    site.crash(host);
    site.connect_all();
    assert_eq!(site.succeed(id).checkpoints(), 1);
    site.drain();
}

#[test]
fn after_a_failed_save_the_job_runs_on_and_is_saved_when_there_is_room() {
    let mut site = site_of([host(1), host(1)]);
    let id = running(&mut site, "--nodes=2");
    site.behaviour.has_full_disk = true;
    site.tell(Command::Checkpoint(id));
    site.wait(secs(60));
    assert_eq!(site.detail(id), "running on, since it could not be saved: the disk is full");
    site.behaviour.has_full_disk = false;
    save(&mut site, id);
    site.wait(secs(60));
    assert_eq!(site.storage.len(), 2);
    site.tell(Command::Cancel(id));
    assert_eq!(site.outcome(id), Outcome::Cancelled);
    site.drain();
}

#[test]
fn hosts_save_in_time_while_the_master_is_away() {
    let mut site = site_of([host(1)]);
    let id = running(&mut site, "--time=3");
    site.disconnect(HostId(0));
    site.wait(secs(200));
    assert_eq!(site.storage.len(), 1);
    site.connect_all();
    assert_eq!(site.succeed(id).attempts(), 1);
    let used = site.control().status(&site.entry(id)).resumable.unwrap().used_seconds;
    assert!((used - RUN_SECONDS as f64).abs() < 60.0, "{used}");
}

#[test]
fn a_drain_moves_a_job_but_only_to_a_host_that_can_run_its_cpu() {
    let mut hosts = [host(1), host(1), host(1), host(1)];
    hosts[1].facts.hardware.cpu = vec!["alien".into()];
    hosts[2].facts.hardware.cpu = vec!["old".into()];
    let mut site = site_of(hosts);
    let id = running(&mut site, "--exclude=host3");
    assert_eq!(site.nodes(id)[0].host, HostId(0));
    site.tell(Command::Drain {
        host: "host0".into(),
        reason: Some("fan".into()),
        moves_jobs: true,
    });
    let job = site.succeed(id);
    assert_eq!((nodes(&job)[0].host, job.checkpoints()), (HostId(2), 1));
}

#[test]
fn an_adopted_job_keeps_its_id_through_pre_emption_and_a_checkpoint() {
    let (mut site, mark, id) = adopted();
    site.sound_alarm(mark, SaveCause::Preemption);
    site.run_until(|site| site.storage.len() == 2);
    site.end_placeholder(mark, JobEnd::Preempted);
    site.run_until(|site| site.job(id).checkpoints() == 1 && site.phase(id) == Phase::Running);
    // The scheduler crashes, and forgets that it has requeued the job.
    site.placeholder(mark).restarts = 0;
    save(&mut site, id);
    site.wait(secs(5000));
    assert!(site.placeholder(mark).is_held);
    site.tell(resume(id));
    assert_eq!(site.outcome(id), Outcome::Exited(Exit::Code(0)));
    assert_eq!((site.behaviour.adopted.len(), site.job(id).checkpoints()), (1, 2));
    site.drain();
}

#[test]
fn an_adopted_job_that_waits_in_a_backup_can_be_rewound() {
    let (mut site, _, id) = adopted();
    save(&mut site, id);
    site.wait(secs(60));
    let backup = site.back_up();
    site.restore(backup);
    site.unpause();
    site.wait(secs(5000));
    assert!(matches!(site.try_tell(resume(id)), Err(CommandError::Outdated(_))));
    site.tell(Command::Resume { id, may_rewind: true });
    assert_eq!(site.outcome(id), Outcome::Exited(Exit::Code(0)));
}

#[test]
fn an_adopted_job_that_was_just_saved_in_a_backup_is_not_resumed_again() {
    let (mut site, mark, id) = adopted();
    site.sound_alarm(mark, SaveCause::Preemption);
    site.run_until(|site| {
        site.engine().allocation(site.job(id).attempt()).unwrap().checkpoint().is_some()
    });
    let backup = site.back_up();
    site.restore(backup);
    site.unpause();
    await_resume(&mut site, id);
    assert!(matches!(site.try_tell(resume(id)), Err(CommandError::Outdated(_))));
}

#[test]
fn an_adopted_job_that_is_asked_to_stop_as_it_starts_again_is_saved_anew() {
    let (mut site, _, id) = adopted();
    save(&mut site, id);
    site.tell(resume(id));
    site.run_until(|site| {
        let alloc = site.engine().allocation(site.job(id).attempt());
        alloc.is_some_and(|alloc| !alloc.adopted.as_ref().unwrap().hosts.is_empty())
    });
    save(&mut site, id);
    site.wait(secs(100));
    assert_eq!((state(&site, id), site.job(id).checkpoints()), (JobState::Checkpointed, 2));
}

#[test]
fn cancelling_what_is_queued_spares_a_checkpointed_job() {
    let mut site = site_of([host(1)]);
    let id = running(&mut site, "");
    save(&mut site, id);
    site.tell(Command::CancelAll { ids: vec![id], only_queued: true, by: "root".into() });
    assert_eq!(state(&site, id), JobState::Checkpointed);
}

#[test]
fn a_member_that_runs_through_a_restore_ends_once() {
    let mut site = site_of([host(1)]);
    let member = JobId(try_resumable(&mut site, "--array=1").unwrap().0 + 1);
    site.run_until(|site| site.count("Launch") > 0);
    site.reach(member, Phase::Running);
    let backup = site.back_up();
    site.restore(backup);
    assert_eq!(site.succeed(member).attempt().number, 1);
}
