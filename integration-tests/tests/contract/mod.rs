//! What the master relies on, of every driver.

mod clusters;
mod pbs_only;
mod pbs_replay;
mod slurm_only;
mod support;

use std::time::Duration;

use support::Harness;
use topcluster_model::{JobEnd, JobRole, SchedulerError, SchedulerJobState, Shape};
use topcluster_schedulers::PlaceholderRequest;

macro_rules! for_every_cluster {
    ($($test:ident,)+) => {
        mod slurm {
            $(#[test]
            fn $test() { crate::contract::Harness::with_slurm(super::$test) })+
        }
        mod openpbs {
            $(#[test]
            #[ignore = "needs OpenPBS"]
            fn $test() { crate::contract::Harness::with_pbs(super::$test) })+
        }
    };
}
use for_every_cluster;

macro_rules! for_every_driver {
    ($($test:ident,)+) => {
        mod local {
            $(#[tokio::test]
            async fn $test() { super::$test(&super::Harness::local().await).await })+
        }
        for_every_cluster!($($test,)+);
    };
}

for_every_driver! {
    a_placeholder_runs_its_keeper_as_the_owner_and_ends_with_it,
    allocated_cores_make_the_next_placeholder_wait,
    cancelling_ends_waiting_and_running_placeholders_and_may_be_repeated,
    a_placeholder_starts_once_a_revision_allows_a_host,
    what_can_never_run_is_refused,
}

async fn a_placeholder_runs_its_keeper_as_the_owner_and_ends_with_it(site: &Harness) {
    let request = PlaceholderRequest { shape: Shape::Cores(1), ..site.request() };
    let id = site.submit(&request).await;
    let report = site.read(&request, "report.0").await;
    assert_eq!(report[..2], [site.owner.clone(), request.keeper.token.clone()]);
    assert!(report[3].starts_with("keep --socket /run/a socket --attempt 1.1"), "{report:?}");
    for option in ["--position 0", "--hosts 1", "--cores 1"] {
        assert!(report[3].contains(option), "{report:?}");
    }
    let [seen] = &site.poll().await[..] else { panic!("not one job") };
    assert_eq!((seen.attempt, seen.role, &seen.id), (request.attempt, JobRole::Placeholder, &id));
    assert_eq!((&seen.owner, &seen.state), (&site.owner, &SchedulerJobState::Running));
    site.write(&request, "release", "");
    assert_eq!(site.end(&id).await, JobEnd::Exited);
}

async fn allocated_cores_make_the_next_placeholder_wait(site: &Harness) {
    let (first, second) = (site.request(), site.request());
    site.submit(&first).await;
    site.read(&first, "report.0").await;
    let id = site.submit(&second).await;
    site.write(&second, "release", "");
    assert!(matches!(site.state(&id).await, SchedulerJobState::Pending { .. }));
    site.write(&first, "release", "");
    assert_eq!(site.end(&id).await, JobEnd::Exited);
}

async fn cancelling_ends_waiting_and_running_placeholders_and_may_be_repeated(site: &Harness) {
    let first = site.request();
    let running = site.submit(&first).await;
    site.read(&first, "report.0").await;
    let ids = [site.submit(&site.request()).await, running, "99999999".into()];
    site.scheduler.cancel(&ids).await.unwrap();
    site.read(&first, "terminated.0").await;
    for id in &ids[..2] {
        assert_eq!(site.end(id).await, JobEnd::Cancelled);
    }
    site.scheduler.cancel(&ids).await.unwrap();
    for id in &ids {
        site.scheduler.revise_placeholder(id, &site.choice(&[0], &[])).await.unwrap();
    }
}

async fn a_placeholder_starts_once_a_revision_allows_a_host(site: &Harness) {
    // With a second host, the placeholder waits for that host. Otherwise it is allowed no host.
    let elsewhere: &[usize] = if site.hosts.len() > 1 { &[1] } else { &[] };
    let [blocker, request] = [(); 2]
        .map(|()| PlaceholderRequest { hosts: site.choice(elsewhere, &[]), ..site.request() });
    let blocker = site.submit(&blocker).await;
    let id = site.submit(&request).await;
    assert!(matches!(site.state(&id).await, SchedulerJobState::Pending { .. }));
    site.scheduler.revise_placeholder(&id, &site.choice(&[0], &[])).await.unwrap();
    site.read(&request, "report.0").await;
    site.scheduler.revise_placeholder(&id, &site.choice(elsewhere, &[])).await.unwrap();
    assert_eq!(site.state(&id).await, SchedulerJobState::Running);
    site.scheduler.cancel(&[blocker, id]).await.unwrap();
}

async fn what_can_never_run_is_refused(site: &Harness) {
    for request in [
        PlaceholderRequest { memory_mib: Some(site.hosts[0].memory_mib + 1), ..site.request() },
        PlaceholderRequest { queue: Some("virtual".into()), ..site.request() },
        PlaceholderRequest { owner: "no such user".into(), ..site.request() },
    ] {
        let outcome = site.scheduler.submit_placeholder(&request).await;
        assert!(matches!(outcome, Err(SchedulerError::Refused { .. })), "{outcome:?}");
    }
    assert_eq!(site.poll().await, []);
}

#[tokio::test]
async fn a_local_placeholder_for_more_than_the_machine_is_refused() {
    let site = Harness::local().await;
    for shape in [Shape::Cores(site.hosts[0].cores + 1), Shape::Nodes { nodes: 2, cores_each: 1 }] {
        let outcome = site
            .scheduler
            .submit_placeholder(&PlaceholderRequest { shape, ..site.request() })
            .await;
        assert!(matches!(outcome, Err(SchedulerError::Refused { .. })), "{outcome:?}");
    }
}

#[tokio::test]
async fn a_local_placeholder_ends_at_its_wall_time() {
    let site = Harness::local().await;
    let request =
        PlaceholderRequest { wall_time: Some(Duration::from_millis(50)), ..site.request() };
    assert_eq!(site.end(&site.submit(&request).await).await, JobEnd::TimedOut);
}
