//! What the master relies on, of every driver.

mod clusters;
mod pbs_only;
mod pbs_replay;
mod slurm_only;
mod support;

use std::time::Duration;

use support::Site;
use topcluster_model::{HoldEnd, Shape};
use topcluster_schedulers::{HoldRequest, JobRole, SchedulerError, SightingState};

macro_rules! for_every_cluster {
    ($($test:ident,)+) => {
        mod slurm {
            $(#[test]
            fn $test() { crate::contract::Site::with_slurm(super::$test) })+
        }
        mod openpbs {
            $(#[test]
            #[ignore = "needs OpenPBS"]
            fn $test() { crate::contract::Site::with_pbs(|_| (), super::$test) })+
        }
    };
}
use for_every_cluster;

macro_rules! for_every_driver {
    ($($test:ident,)+) => {
        mod local {
            $(#[tokio::test]
            async fn $test() { super::$test(&super::Site::local().await).await })+
        }
        for_every_cluster!($($test,)+);
    };
}

for_every_driver! {
    a_hold_runs_its_keeper_as_the_owner_and_ends_with_it,
    held_cores_make_the_next_hold_wait,
    cancelling_ends_waiting_and_running_holds_and_may_be_repeated,
    a_hold_starts_once_a_revision_allows_a_host,
    what_can_never_run_is_refused,
}

async fn a_hold_runs_its_keeper_as_the_owner_and_ends_with_it(site: &Site) {
    let hold = HoldRequest { shape: Shape::Cores(1), ..site.hold() };
    let id = site.submit(&hold).await;
    let report = site.read(&hold, "report.0").await;
    assert_eq!(report[..2], [site.owner.clone(), hold.keeper.token.clone()]);
    assert!(report[3].starts_with("keep --socket /run/a socket --attempt 1.1"), "{report:?}");
    for option in ["--position 0", "--hosts 1", "--cores 1"] {
        assert!(report[3].contains(option), "{report:?}");
    }
    let [seen] = &site.poll().await[..] else { panic!("not one job") };
    assert_eq!((seen.attempt, seen.role, &seen.id), (hold.attempt, JobRole::Hold, &id));
    assert_eq!((&seen.owner, &seen.state), (&site.owner, &SightingState::Running));
    site.write(&hold, "release", "");
    assert_eq!(site.end(&id).await, HoldEnd::Exited);
}

async fn held_cores_make_the_next_hold_wait(site: &Site) {
    let (first, second) = (site.hold(), site.hold());
    site.submit(&first).await;
    site.read(&first, "report.0").await;
    let id = site.submit(&second).await;
    site.write(&second, "release", "");
    assert!(matches!(site.state(&id).await, SightingState::Pending { .. }));
    site.write(&first, "release", "");
    assert_eq!(site.end(&id).await, HoldEnd::Exited);
}

async fn cancelling_ends_waiting_and_running_holds_and_may_be_repeated(site: &Site) {
    let first = site.hold();
    let running = site.submit(&first).await;
    site.read(&first, "report.0").await;
    let ids = [site.submit(&site.hold()).await, running, "99999999".into()];
    site.scheduler.cancel(&ids).await.unwrap();
    site.read(&first, "terminated.0").await;
    for id in &ids[..2] {
        assert_eq!(site.end(id).await, HoldEnd::Cancelled);
    }
    site.scheduler.cancel(&ids).await.unwrap();
    for id in &ids {
        site.scheduler.revise_hold(id, &site.choice(&[0], &[])).await.unwrap();
    }
}

async fn a_hold_starts_once_a_revision_allows_a_host(site: &Site) {
    // Where there is a second host, the hold waits for that one; else it has none.
    let elsewhere: &[usize] = if site.hosts.len() > 1 { &[1] } else { &[] };
    let [blocker, hold] =
        [(); 2].map(|()| HoldRequest { hosts: site.choice(elsewhere, &[]), ..site.hold() });
    let blocker = site.submit(&blocker).await;
    let id = site.submit(&hold).await;
    assert!(matches!(site.state(&id).await, SightingState::Pending { .. }));
    site.scheduler.revise_hold(&id, &site.choice(&[0], &[])).await.unwrap();
    site.read(&hold, "report.0").await;
    site.scheduler.revise_hold(&id, &site.choice(elsewhere, &[])).await.unwrap();
    assert_eq!(site.state(&id).await, SightingState::Running);
    site.scheduler.cancel(&[blocker, id]).await.unwrap();
}

async fn what_can_never_run_is_refused(site: &Site) {
    for hold in [
        HoldRequest { memory_mib: Some(site.hosts[0].memory_mib + 1), ..site.hold() },
        HoldRequest { queue: Some("virtual".into()), ..site.hold() },
        HoldRequest { owner: "no such user".into(), ..site.hold() },
    ] {
        let outcome = site.scheduler.submit_hold(&hold).await;
        assert!(matches!(outcome, Err(SchedulerError::Refused { .. })), "{outcome:?}");
    }
    assert_eq!(site.poll().await, []);
}

#[tokio::test]
async fn a_local_hold_for_more_than_the_machine_is_refused() {
    let site = Site::local().await;
    for shape in [Shape::Cores(site.hosts[0].cores + 1), Shape::Nodes { nodes: 2, cores_each: 1 }] {
        let outcome = site.scheduler.submit_hold(&HoldRequest { shape, ..site.hold() }).await;
        assert!(matches!(outcome, Err(SchedulerError::Refused { .. })), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_local_hold_ends_at_its_wall_time() {
    let site = Site::local().await;
    let hold = HoldRequest { wall_time: Some(Duration::from_millis(50)), ..site.hold() };
    assert_eq!(site.end(&site.submit(&hold).await).await, HoldEnd::TimedOut);
}
