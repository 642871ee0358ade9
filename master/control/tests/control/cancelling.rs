//! A cancelled job ends as cancelled, whatever else happens to it meanwhile.

use topcluster_control::{Command, Outcome};
use topcluster_model::{JobEnd, JobId};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

#[test]
fn a_chain_that_is_cancelled_together_has_no_failure_in_it() {
    let mut site = Harness::new(config(), [host(1)]);
    let ids = ["--hold", "--dependency=afterok:1", "--dependency=afterok:2"]
        .map(|options| site.send(&batch(options, "")));
    site.tell(Command::CancelAll { ids: ids.into(), only_queued: false, by: "root".into() });
    assert_eq!(ids.map(|id| site.outcome(id)), [const { Outcome::Cancelled }; 3]);
}

#[test]
fn a_hold_does_not_undo_a_cancel_that_the_scheduler_has_yet_to_confirm() {
    let mut site = Harness::new(config(), [host(1)]);
    let id = site.pending(job()).job;
    site.tell(Command::Cancel(id));
    site.tell(Command::Hold(id));
    assert_eq!(site.outcome(id), Outcome::Cancelled);
}

#[test]
fn a_member_that_is_lost_as_its_arrays_handle_is_cancelled_does_not_run_again() {
    let mut site = Harness::new(config(), [host(1)]);
    site.scheduler.is_busy = true;
    let array = site.send(&batch("--array=1-2", "echo $SLURM_ARRAY_JOB_ID"));
    let member = site.reach(JobId(2), Phase::Pending);
    site.settle();
    site.end_placeholder("1.1".parse().unwrap(), JobEnd::Cancelled);
    site.end_placeholder(member, JobEnd::NodeFailed);
    site.wait(secs(60));
    site.scheduler.is_busy = false;
    assert_eq!((site.outcome(array), site.count("Launch")), (Outcome::Cancelled, 0));
}

fn cancel_as(site: &mut Harness, by: &str, id: JobId, only_queued: bool) {
    site.tell(Command::CancelAll { ids: vec![id], only_queued, by: by.into() });
}

fn canceller(site: &Harness, id: JobId) -> Option<String> {
    site.control().status(&site.entry(id)).cancelled_by
}

#[test]
fn a_job_names_the_admin_who_cancelled_it_first_and_forgets_that_in_a_rerun() {
    let mut site = Harness::new(config(), [host(2)]);
    site.stall(is_run);
    let [by_admin, by_owner] = [(); 2].map(|()| site.start(job()).job);
    let owner = site.job(by_owner).demand.owner.clone();
    cancel_as(&mut site, "root", by_admin, false);
    cancel_as(&mut site, &owner, by_owner, false);
    assert_eq!(site.detail(by_admin), "being cancelled by root");
    for id in [by_admin, by_owner] {
        cancel_as(&mut site, "late", id, false);
    }
    assert_eq!([by_admin, by_owner].map(|id| site.outcome(id)), [const { Outcome::Cancelled }; 2]);
    assert_eq!([by_admin, by_owner].map(|id| site.detail(id)), ["cancelled by root", "cancelled"]);
    assert_eq!([by_admin, by_owner].map(|id| canceller(&site, id)), [Some("root".into()), None]);
    site.rerun(by_admin);
    assert_eq!(canceller(&site, by_admin), None);
}

#[test]
fn each_member_of_an_array_names_the_admin_who_cancelled_it_whether_it_was_made_or_not() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    let array = site.send(&batch("--array=1-100", ""));
    let (running, waiting, alone, unmade) = (JobId(2), JobId(3), JobId(90), JobId(91));
    site.reach(running, Phase::Running);
    cancel_as(&mut site, "ann", alone, false);
    cancel_as(&mut site, "bea", array, true);
    assert_eq!(canceller(&site, running), None);
    cancel_as(&mut site, "cyd", array, false);
    assert_eq!(site.outcome(array), Outcome::Cancelled);
    let named = [alone, waiting, unmade, array, running].map(|id| canceller(&site, id).unwrap());
    assert_eq!(named, ["ann", "bea", "bea", "bea", "cyd"]);
    assert_eq!(site.detail(array), "cancelled by bea; 0 of 100 members completed, 100 cancelled");
    site.try_rerun(array, true).unwrap();
    assert_eq!([array, unmade].map(|id| canceller(&site, id)), [None, None]);
}
