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
    site.tell(Command::CancelAll { ids: ids.into(), only_queued: false });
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
