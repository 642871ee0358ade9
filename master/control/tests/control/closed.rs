//! Held jobs, a paused site, and hosts that are drained or keep failing.

use topcluster_control::{Command, CommandError, Outcome};
use topcluster_engine::HostId;
use topcluster_simulation::Work;

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

#[test]
fn a_held_job_gives_up_its_placeholder_and_runs_once_it_is_released() {
    let mut site = Harness::new(config(), [host(1)]);
    let first = site.start(job()).job;
    let id = site.submit(job());
    site.reach(id, Phase::Pending);
    site.tell(Command::Hold(id));
    site.succeed(first);
    site.wait(secs(3600));
    assert_eq!(site.phase(id), Phase::Blocked);
    assert_eq!(site.engine().activity().placeholders, 0);
    site.tell(Command::Release(id));
    assert_eq!(site.succeed(id).attempts(), 1);
}

#[test]
fn a_job_that_has_started_cannot_be_held() {
    let mut site = Harness::new(config(), [host(1)]);
    let id = site.start(job()).job;
    assert!(matches!(site.try_tell(Command::Hold(id)), Err(CommandError::HasStarted(_))));
    site.succeed(id);
}

#[test]
fn a_held_job_whose_dependency_fails_ends_with_the_reason() {
    let mut site = Harness::new(config(), [host(1)]);
    let first = site.start(job()).job;
    let id = site.send(&batch("--hold --dependency=afterok:1", ""));
    site.tell(Command::Cancel(first));
    assert_eq!(
        site.outcome(id),
        Outcome::Failed("job 1, which it depends on, did not complete".into())
    );
}

#[test]
fn nothing_starts_while_the_site_is_paused_or_its_host_drained_even_across_a_restart() {
    let drain = |reason: Option<&str>| Command::Drain {
        moves_jobs: false,
        host: "host0".into(),
        reason: reason.map(Into::into),
    };
    for (close, open) in [(Command::Pause, Command::Unpause), (drain(Some("fan")), drain(None))] {
        let mut site = Harness::new(config(), [host(1)]);
        let first = site.start(job()).job;
        let pending = site.submit(job());
        site.reach(pending, Phase::Pending);
        site.tell(close);
        site.succeed(first);
        site.restart();
        site.connect_all();
        site.wait(secs(3600));
        assert!(site.phase(pending) < Phase::Preparing);
        site.tell(open);
        assert_eq!(site.succeed(pending).attempts(), 1);
    }
}

#[test]
fn an_image_on_which_three_jobs_fail_is_set_aside_for_a_while_and_the_bare_metal_is_not() {
    let mut site = Harness::new(config(), [host(1)]);
    for _ in 0..3 {
        assert_eq!(site.engine().host(HostId(0)).health.set_aside, []);
        let id = site.submit(vm_job());
        let (host, node) = site.reach_work(|work| matches!(work, Work::Start));
        site.fail(host, node, true);
        site.reach(id, Phase::Finishing);
        site.tell(Command::Cancel(id));
        site.outcome(id);
    }
    let [aside] = &site.engine().host(HostId(0)).health.set_aside[..] else { panic!("not one") };
    assert_eq!((aside.image.as_deref(), &*aside.reason), (Some(GUEST_OS), "it broke"));
    let waiting = site.submit(vm_job());
    site.run(job());
    assert_eq!(site.phase(waiting), Phase::Queued);
    site.succeed(waiting);
}
