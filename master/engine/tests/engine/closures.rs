//! Withheld jobs, a paused site, and hosts that are drained or keep failing.

use topcluster_engine::{Ending, Event, HostId, Phase};

use crate::fixtures::*;
use crate::site::Site;

#[test]
fn a_withheld_job_gives_up_its_hold_and_runs_once_it_is_released() {
    let mut site = Site::new(config(), [host(1)]);
    let first = site.start(job()).job;
    let id = site.submit(job());
    site.reach(id, Phase::Holding);
    site.tell(Event::Withhold(id));
    site.succeed(first);
    site.wait(secs(3600));
    assert_eq!(site.job(id).attempt.phase, Phase::Waiting);
    assert_eq!(site.engine.activity().holds, 0);
    site.tell(Event::Release(id));
    assert_eq!(site.succeed(id).attempts(), 1);
}

#[test]
fn a_job_that_has_started_cannot_be_withheld() {
    let mut site = Site::new(config(), [host(1)]);
    let id = site.start(job()).job;
    site.tell(Event::Withhold(id));
    assert!(!site.succeed(id).withheld);
}

#[test]
fn an_abandoned_job_fails_with_the_reason() {
    let mut site = Site::new(config(), [host(1)]);
    let id = site.submit(job());
    site.tell(Event::Withhold(id));
    site.wait(secs(60));
    site.tell(Event::Abandon { job: id, reason: "why".into() });
    assert_eq!(site.ending(id), Ending::Failed("why".into()));
}

#[test]
fn nothing_starts_while_the_site_is_paused_or_its_host_drained_even_across_a_restart() {
    let drain =
        |reason: Option<&str>| Event::Drain { host: HostId(0), reason: reason.map(Into::into) };
    for (close, open) in
        [(Event::Pause(true), Event::Pause(false)), (drain(Some("fan")), drain(None))]
    {
        let mut site = Site::new(config(), [host(1)]);
        let first = site.start(job()).job;
        let pending = site.submit(job());
        site.reach(pending, Phase::Holding);
        site.tell(close);
        site.succeed(first);
        site.restart();
        site.connect_all();
        site.wait(secs(3600));
        assert!(site.job(pending).attempt.marks.bound.is_none());
        site.tell(open);
        assert_eq!(site.succeed(pending).attempts(), 1);
    }
}

#[test]
fn an_image_on_which_three_jobs_fail_is_set_aside_for_a_while_and_the_bare_metal_is_not() {
    let mut site = Site::new(config(), [host(1)]);
    for _ in 0..3 {
        assert_eq!(site.engine.host(HostId(0)).health.set_aside, []);
        let id = site.submit(vm_job());
        let node = site.reach(id, Phase::Launching).node(0);
        site.tell(Event::NodeFailed { node, reason: "no room".into(), site_fault: true });
        site.tell(Event::Cancel(id));
        site.finish(id);
    }
    let [aside] = &site.engine.host(HostId(0)).health.set_aside[..] else { panic!("not one") };
    assert_eq!((aside.image.as_deref(), &*aside.reason), (Some(GUEST_OS), "no room"));
    let waiting = site.submit(vm_job());
    site.run(job());
    assert_eq!(site.job(waiting).attempt.phase, Phase::Waiting);
    site.succeed(waiting);
}
