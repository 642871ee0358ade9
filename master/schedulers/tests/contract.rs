//! What the master relies on, of every driver.
//!
//! The `slurm` tests are ignored by default. They need an idle sandbox of two hosts:
//! `topcluster sandbox exec --dir DIR --user root -- THIS_PROGRAM --ignored`.
#![cfg(test)]

mod support;

use std::time::Duration;

use support::Site;
use topcluster_model::{HoldEnd, Shape};
use topcluster_schedulers::{HoldRequest, JobRole, SchedulerError, SightingState};

macro_rules! for_every_driver {
    ($($test:ident,)+) => {
        mod local {
            $(#[tokio::test]
            async fn $test() { super::$test(&super::Site::local().await).await })+
        }
        mod slurm {
            $(#[tokio::test]
            #[ignore = "needs a sandbox"]
            async fn $test() { super::$test(&super::Site::slurm().await).await })+
        }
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
    let [seen] = &site.scheduler.poll().await.unwrap()[..] else { panic!("not one job") };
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
    assert_eq!(site.scheduler.poll().await.unwrap(), []);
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

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_payloads_srun_gets_every_core_of_a_two_host_hold() {
    let site = Site::slurm().await;
    let cores = site.hosts[0].cores;
    let shape = Shape::Nodes { nodes: 2, cores_each: cores };
    let hold = HoldRequest { shape, hosts: site.choice(&[0, 1], &[0]), ..site.hold() };
    let payload = "until [ -e 1.1.report.1 ]; do sleep 0.05; done
        OWN=payload srun sh -c 'echo $OWN $HOME $(uname -n)' | sort";
    site.write(&hold, "payload", payload);
    let id = site.submit(&hold).await;
    let mut expected = Vec::new();
    for (position, host) in site.hosts[..2].iter().enumerate() {
        let report = site.read(&hold, &format!("report.{position}")).await;
        assert_eq!(report[1..3], [hold.keeper.token.clone(), host.name.clone()]);
        assert!(report[3].ends_with(&format!("--hosts 2 --position {position} --cores {cores}")));
        expected.extend((0..cores).map(|_| format!("payload /home/alice {}", host.name)));
    }
    assert_eq!(site.read(&hold, "out").await, expected);
    site.scheduler.cancel(std::slice::from_ref(&id)).await.unwrap();
    site.read(&hold, "terminated.0").await;
    site.read(&hold, "terminated.1").await;
    assert_eq!(site.end(&id).await, HoldEnd::Cancelled);
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn slurms_keepers_share_out_a_hold_of_cores_and_the_first_gives_its_status() {
    let site = Site::slurm().await;
    let total = site.hosts[0].cores + 1;
    let hosts = site.choice(&[0, 1], &[]);
    let hold = HoldRequest { shape: Shape::Cores(total), hosts, background: true, ..site.hold() };
    let id = site.submit(&hold).await;
    let mut held = 0;
    for report in ["report.0", "report.1"] {
        held +=
            site.read(&hold, report).await[3].rsplit(' ').next().unwrap().parse::<u32>().unwrap();
    }
    assert_eq!(held, total);
    site.write(&hold, "release", "");
    site.end(&id).await;
    let shown = std::process::Command::new("scontrol").args(["show", "job", &id]).output().unwrap();
    let shown = String::from_utf8_lossy(&shown.stdout);
    assert!(shown.contains("ExitCode=3:0"), "{shown}");
    assert!(shown.contains("JobName=--50%j \"é\" #SBATCH --hold $(id)\n"), "{shown}");
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn slurm_uses_a_preferred_host_only_while_it_has_room() {
    let site = Site::slurm().await;
    let mut ids = Vec::new();
    for expected in [1, 0] {
        let hold = HoldRequest { hosts: site.choice(&[0, 1], &[1]), ..site.hold() };
        ids.push(site.submit(&hold).await);
        assert_eq!(site.read(&hold, "report.0").await[2], site.hosts[expected].name);
    }
    site.scheduler.cancel(&ids).await.unwrap();
    for id in ids {
        site.end(&id).await;
    }
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn preferred_hosts_that_are_too_few_do_not_strand_a_slurm_hold() {
    let site = Site::slurm().await;
    let blocker = site.hold();
    site.submit(&blocker).await;
    site.read(&blocker, "report.0").await;
    let (shape, hosts) = (Shape::Cores(site.hosts[1].cores + 1), site.choice(&[0, 1], &[1]));
    let hold = HoldRequest { shape, hosts, ..site.hold() };
    let id = site.submit(&hold).await;
    assert_eq!(site.scheduler.poll().await.unwrap().len(), 2);
    site.scheduler.revise_hold(&id, &hold.hosts).await.unwrap();
    site.write(&blocker, "release", "");
    site.read(&hold, "report.1").await;
    site.write(&hold, "release", "");
    assert_eq!(site.end(&id).await, HoldEnd::Exited);
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn unregistering_spares_slurms_own_hosts_and_ignores_unknown_nodes() {
    let site = Site::slurm().await;
    site.scheduler.unregister(&["gone-vm1".into()]).await.unwrap();
    site.scheduler.unregister(&["gone-vm1".into(), site.hosts[0].name.clone()]).await.unwrap();
    assert_eq!(site.scheduler.describe().await.unwrap().hosts, site.hosts);
}
