//! Running again what has failed, and what waited for it.

use topcluster_api::JobState as Status;
use topcluster_control::{Command, CommandError, Config, NoRerun, Outcome, Progress};
use topcluster_model::{Exit, JobId};
use topcluster_simulation::Work;

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

/// The payloads of these jobs fail.
fn site_failing(ids: &[u64]) -> Harness {
    let mut site = Harness::new(config(), [host(2)]);
    fail(&mut site, ids);
    site
}

fn fail(site: &mut Harness, ids: &[u64]) {
    site.behaviour.failing = ids.iter().copied().map(JobId).collect();
}

fn after(site: &mut Harness, dependency: &str) -> JobId {
    site.send(&batch(&format!("--dependency={dependency}"), ""))
}

fn state(site: &Harness, id: JobId) -> Status {
    site.control().status(&site.entry(id)).state
}

fn attempts<const N: usize>(site: &Harness, ids: [u64; N]) -> [usize; N] {
    ids.map(|id| site.job(JobId(id)).attempts())
}

fn refusal(site: &mut Harness, id: JobId) -> NoRerun {
    match site.try_rerun(id, false) {
        Err(CommandError::Rerun(refusal)) => refusal,
        other => panic!("{other:?}"),
    }
}

#[test]
fn only_the_failed_members_run_again_and_then_all_that_waited_for_them() {
    for restarts in [false, true] {
        let mut site = site_failing(&[3, 5]);
        let array = site.send(&batch("--array=1-5%1", ""));
        let second = site.send(&batch("--array=1-2 --dependency=afterok:1", "$SLURM_ARRAY_JOB_ID"));
        let third = after(&mut site, &format!("afterok:{second}_2"));
        let cleaner = after(&mut site, "afterany:1");
        site.drain();
        assert_eq!([array, second, third].map(|id| state(&site, id)), [Status::Failed; 3]);

        fail(&mut site, &[5]);
        assert_eq!(site.rerun(array), [second, third]);
        if restarts {
            site.restart();
        }
        site.drain();
        assert_eq!(site.detail(array), "4 of 5 members completed, 1 failed");
        assert_eq!(site.detail(second), "job 1, which it depends on, did not complete");

        fail(&mut site, &[]);
        site.rerun(array);
        site.drain();
        assert_eq!([array, second, third].map(|id| state(&site, id)), [Status::Completed; 3]);
        assert_eq!(attempts(&site, [2, 3, 4, 5, third.0, cleaner.0]), [1, 2, 1, 3, 1, 1]);
        assert_eq!(refusal(&mut site, array), NoRerun::Completed(array));
    }
}

#[test]
fn a_job_is_rerun_as_a_later_attempt_and_only_once_it_has_ended() {
    let mut site = site_failing(&[1]);
    let id = site.send(&batch("--no-requeue", ""));
    assert_eq!(refusal(&mut site, id), NoRerun::IsOpen(id));
    assert_eq!(site.outcome(id), Outcome::Exited(Exit::Code(1)));
    fail(&mut site, &[]);
    site.rerun(id);
    assert_eq!(site.succeed(id).attempt().number, 2);
    let reasons = site.control().explain(&site.entry(id)).reasons;
    assert_eq!(reasons[0], "It was rerun, after this end: exit code 1.");
}

#[test]
fn a_member_of_an_open_array_waits_until_the_allocation_with_its_name_has_ended() {
    let mut site = site_failing(&[2]);
    site.stall(|work| matches!(work, Work::Run(it) if it.job == JobId(3)));
    let array = site.send(&batch("--array=1-2%1", ""));
    let waiter = after(&mut site, "afterok:1");
    assert_eq!(site.reach(JobId(3), Phase::Running).job, JobId(2));
    fail(&mut site, &[]);
    assert_eq!(site.rerun(array), []);
    assert_eq!(site.detail(array), "0 of 2 members completed, 1 running, 1 queued");
    assert!(site.detail(JobId(2)).contains("took over its earlier placeholder"));
    site.restart();
    site.drain();
    site.succeed(waiter);
    assert_eq!(site.count("Submit"), 3);
}

#[test]
fn rerun_members_keep_the_limit_and_share_a_new_allocation() {
    let mut site = site_failing(&[2, 3, 4]);
    let array = site.send(&batch("--array=1-3%1", ""));
    site.drain();
    fail(&mut site, &[]);
    site.scheduler.is_busy = true;
    site.rerun(array);
    site.wait(secs(1));
    site.drain();
    assert_eq!((state(&site, array), site.count("Submit")), (Status::Completed, 2));
}

#[test]
fn members_that_waited_for_their_counterparts_follow_them() {
    let mut site = site_failing(&[3, 6]);
    let first = site.send(&batch("--array=1-3", ""));
    let second = site.send(&batch("--array=1-3 --dependency=aftercorr:1", ""));
    site.drain();
    assert_eq!(site.detail(second), "1 of 3 members completed, 2 failed");
    fail(&mut site, &[]);
    assert_eq!(site.rerun(first), [second]);
    site.drain();
    let states = [6, 7, 8].map(|id| state(&site, JobId(id)));
    assert_eq!(states, [Status::Failed, Status::Completed, Status::Completed]);
}

#[test]
fn a_dependent_goes_on_only_when_its_whole_condition_holds() {
    let mut site = site_failing(&[1, 2]);
    let [first, second] = [(); 2].map(|()| site.send(&batch("-J a", "")));
    let [both, either] = ["afterok:1:2", "afterok:1?afterok:2"].map(|it| after(&mut site, it));
    site.drain();
    fail(&mut site, &[]);
    // Rerunning a dependent does not let it past its dependencies.
    site.rerun(both);
    site.drain();
    assert_eq!(state(&site, both), Status::Failed);
    site.rerun(first);
    site.drain();
    assert_eq!([both, either].map(|id| state(&site, id)), [Status::Failed, Status::Completed]);
    assert_eq!(site.rerun(second), [both]);
    site.succeed(both);
}

#[test]
fn cancelled_members_come_back_only_if_they_are_asked_for() {
    let mut site = site_failing(&[2]);
    site.stall(|work| matches!(work, Work::Run(it) if it.job == JobId(3)));
    let array = site.send(&batch("--array=1-5%1", ""));
    site.reach(JobId(3), Phase::Running);
    [JobId(5), array].into_iter().for_each(|id| site.tell(Command::Cancel(id)));
    site.drain();
    fail(&mut site, &[]);
    site.rerun(array);
    site.drain();
    assert_eq!(site.detail(array), "1 of 5 members completed, 4 cancelled");
    assert_eq!(refusal(&mut site, array), NoRerun::NoneFailed(array));
    for member in [4, 5].map(JobId) {
        assert_eq!(refusal(&mut site, member), NoRerun::GivenUp { member, array });
    }
    site.try_rerun(array, true).unwrap();
    site.drain();
    assert_eq!(state(&site, array), Status::Completed);
}

#[test]
fn a_rerun_keeps_the_owners_limit_and_leaves_other_users_jobs_alone() {
    let config = Config { engine: config(), max_jobs_per_user: 2, ..Config::default() };
    let mut site = Harness::with(config, [host(1)]);
    fail(&mut site, &[1]);
    let id = site.send(&batch("-J a", ""));
    let own = after(&mut site, "afterok:1");
    site.try_send("bob", &batch("--dependency=afterok:1", "")).unwrap();
    site.drain();
    let held = site.send(&batch("--hold", ""));
    assert_eq!(refusal(&mut site, id), NoRerun::OverLimit { more: 2, most: 2 });
    site.tell(Command::Cancel(held));
    assert_eq!(site.rerun(id), [own]);
}

#[test]
fn the_archives_late_word_on_an_earlier_end_fails_no_dependent() {
    let mut site = site_failing(&[1]);
    let id = site.send(&batch("-J a", ""));
    let waiter = after(&mut site, "afterok:1");
    site.drain();
    fail(&mut site, &[]);
    site.rerun(id);
    site.tell(Command::Recalled(id, Progress::Failed));
    site.succeed(waiter);
}
