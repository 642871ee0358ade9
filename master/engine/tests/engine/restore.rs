//! The master may crash at any moment, and carries on from its records.

use topcluster_engine::{Ending, Event, InstallMethod, Obtained, Phase};
use topcluster_model::{Exit, HoldEnd};

use crate::fixtures::*;
use crate::site::Site;

#[test]
fn a_job_runs_once_at_whichever_step_the_master_restarts() {
    for (demand, vms) in [(job(), 0), (vm_job(), 2), (registered_job(), 2)] {
        for steps in 0.. {
            let mut site = Site::new(config(), [host(1), host(1)]);
            let id = site.submit(demand.clone().nodes(2, 1).with(app("blast", 100)));
            (0..steps).for_each(|_| site.step());
            let phase = site.job(id).attempt.phase;
            site.restart();
            site.drain();
            let job = site.succeed(id);
            assert_eq!((job.attempts(), site.engine.vms().count()), (1, vms), "in {phase:?}");
            assert_eq!(
                methods(&job),
                [InstallMethod::BuildAndKeep, InstallMethod::Unpack],
                "in {phase:?}"
            );
            if phase == Phase::Ended {
                break;
            }
        }
    }
}

#[test]
fn the_pool_its_tenants_and_the_builds_survive_a_restart() {
    let mut site = Site::new(config(), [host(1)]);
    let demand = vm_job().with(app("blast", 100));
    site.run(demand.clone());
    site.restart();
    site.connect_all();
    let bobs = site.run(demand.clone().by("bob"));
    assert_eq!(
        (obtained(&bobs), methods(&bobs)),
        (vec![Some(Obtained::Cold)], vec![InstallMethod::Unpack])
    );
    assert_eq!(obtained(&site.run(demand)), [Some(Obtained::Paused)]);
}

#[test]
fn a_host_is_stored_again_only_when_it_has_changed() {
    let mut site = Site::new(config(), [host(1)]);
    assert_eq!(site.engine.host_id("host0"), site.hosts[0].id);
    assert!(site.engine.take_changes().is_empty());
}

#[test]
fn after_a_restore_a_job_has_its_placeholders_outcome_or_waits_to_be_released() {
    let cases = [
        (HoldEnd::Exited, Some(3), Some(Ending::Exited(Exit::Code(3)))),
        (HoldEnd::TimedOut, None, Some(Ending::Exited(Exit::TimedOut))),
        (HoldEnd::Exited, Some(75), None),
        (HoldEnd::Cancelled, None, None),
        (HoldEnd::Vanished, None, None),
    ];
    for (end, exit_code, outcome) in cases {
        let mut site = Site::new(config(), [host(1)]);
        let attempt = site.start(job());
        site.restart();
        site.end_hold(attempt, end);
        site.scheduler.holds.get_mut(&attempt).unwrap().exit_code = exit_code;
        site.tell(Event::Restored(attempt.job));
        site.connect_all();
        site.wait(secs(600));
        let job = site.job(attempt.job);
        assert_eq!((&job.attempt.ending, job.withheld), (&outcome, outcome.is_none()), "{end:?}");
        assert_eq!(site.count("Launch"), 1);
        if outcome.is_none() {
            site.tell(Event::Release(attempt.job));
            assert!(!site.succeed(attempt.job).in_doubt);
        }
    }
}
