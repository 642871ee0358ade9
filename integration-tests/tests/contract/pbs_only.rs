//! What only the PBS driver does.

use std::time::Duration;

use topcluster_model::{HoldEnd, Shape};
use topcluster_schedulers::{HoldRequest, PbsSettings, SchedulerError};

use super::support::{Site, eventually, sh};

/// Fills a host until the hold is released.
async fn block(site: &Site, host: usize) -> HoldRequest {
    let hold = HoldRequest { hosts: site.choice(&[host], &[]), ..site.hold() };
    site.submit(&hold).await;
    site.read(&hold, "report.0").await;
    hold
}

/// The third host is idle throughout, but not allowed.
async fn takes_whichever_allowed_host_frees(site: &Site) {
    for freed in [0, 1] {
        let blockers = [block(site, 0).await, block(site, 1).await];
        let hold = HoldRequest { hosts: site.choice(&[0, 1], &[]), ..site.hold() };
        let id = site.submit(&hold).await;
        site.write(&hold, "release", "");
        site.write(&blockers[freed], "release", "");
        assert_eq!(site.end(&id).await, HoldEnd::Exited);
        assert_eq!(site.read(&hold, "report.0").await[2], site.hosts[freed].name);
        site.write(&blockers[1 - freed], "release", "");
    }
}

#[test]
#[ignore = "needs OpenPBS"]
fn on_an_untouched_openpbs_a_hold_is_steered_to_the_allowed_host_that_frees() {
    Site::with_pbs(|_| (), takes_whichever_allowed_host_frees);
}

#[test]
#[ignore = "needs OpenPBS"]
fn with_a_host_set_resource_openpbs_chooses_among_the_allowed_hosts() {
    let adjust = |settings: &mut PbsSettings| {
        sh(r#"qmgr -c 'create resource topcluster type=string_array,flag=h'
            sed -i '/^resources:/s/"$/, topcluster"/' /var/lib/pbs/sched_priv/sched_config
            kill -HUP $(cat /run/sandbox/pbs_sched.pid)"#);
        settings.host_set_resource = Some("topcluster".into());
    };
    Site::with_pbs(adjust, async |site| {
        takes_whichever_allowed_host_frees(site).await;
        assert!(sh("qstat -xfw").contains(":topcluster=test"));
    });
}

#[test]
#[ignore = "needs OpenPBS"]
fn an_urgent_hold_passes_those_that_wait_in_openpbs_and_leaves_their_order() {
    Site::with_pbs(
        |settings| settings.requeue_at_head = true,
        async |site| {
            block(site, 0).await;
            let (first, second) =
                (site.submit(&site.hold()).await, site.submit(&site.hold()).await);
            let urgent = site.submit(&HoldRequest { urgent: true, ..site.hold() }).await;
            let order = format!("{urgent}\n{first}\n{second}\n");
            eventually("the new order", async || {
                (sh("qselect -q batch -s Q") == order).then_some(())
            })
            .await;
            site.scheduler.cancel(&[urgent, first, second]).await.unwrap();
        },
    );
}

#[test]
#[ignore = "needs OpenPBS"]
fn openpbs_tells_a_time_limit_from_a_lost_host() {
    Site::with_pbs(
        |_| (),
        async |site| {
            let brief = HoldRequest { wall_time: Some(Duration::from_secs(1)), ..site.hold() };
            let brief = site.submit(&brief).await;
            let [lost, stuck] = [(); 2].map(|()| HoldRequest {
                hosts: site.choice(&[2], &[]),
                shape: Shape::Cores(1),
                ..site.hold()
            });
            let ids = [site.submit(&lost).await, site.submit(&stuck).await];
            site.read(&lost, "report.0").await;
            site.read(&stuck, "report.0").await;
            sh("qmgr -c 'set server node_fail_requeue=10'; cd /run/sandbox
                touch host3-mom.hold; kill -9 $(cat host3-mom.pid)
                until pbsnodes -l | grep -q host3; do sleep 0.1; done");
            site.scheduler.cancel(&ids[1..]).await.unwrap();
            assert_eq!(site.end(&ids[1]).await, HoldEnd::Cancelled);
            assert_eq!(site.end(&ids[0]).await, HoldEnd::NodeFailed);
            assert_eq!(site.end(&brief).await, HoldEnd::TimedOut);
            sh("rm /run/sandbox/host3-mom.hold");
        },
    );
}

#[test]
#[ignore = "needs OpenPBS"]
fn without_history_or_with_a_strangers_odd_job_openpbs_is_still_polled() {
    Site::with_pbs(
        |_| (),
        async |site| {
            sh(r#"qmgr -c 'set server job_history_enable=False'; cd /
                echo true | runuser -u bob -- env V="$(printf 'a\377\nJob Id: 1')" qsub -f -h -v V -N 000"#);
            let hold = block(site, 0).await;
            assert_eq!(site.poll().await.len(), 1);
            site.write(&hold, "release", "");
            let is_gone = async || site.poll().await.is_empty().then_some(());
            eventually("the hold to be forgotten", is_gone).await;
            sh("qmgr -c 'set server job_history_enable=True'");
        },
    );
}

#[test]
#[ignore = "needs OpenPBS"]
fn a_limit_of_openpbs_on_queued_jobs_is_a_full_queue() {
    Site::with_pbs(
        |_| (),
        async |site| {
            block(site, 0).await;
            sh("qmgr -c 'set queue batch max_queued=\"[u:alice=1]\"'");
            let outcome = site.scheduler.submit_hold(&site.hold()).await;
            sh("qmgr -c 'unset queue batch max_queued'");
            assert!(matches!(outcome, Err(SchedulerError::QueueFull { .. })), "{outcome:?}");
        },
    );
}

#[test]
#[ignore = "needs OpenPBS"]
fn a_payloads_pbsdsh_gets_every_core_of_a_two_host_hold_of_openpbs() {
    Site::with_pbs(
        |_| (),
        async |site| {
            let shape = Shape::Nodes { nodes: 2, cores_each: 2 };
            let hold = HoldRequest { shape, hosts: site.choice(&[0, 1], &[]), ..site.hold() };
            let payload = "pbsdsh -- /bin/sh -c \"uname -n >>$PWD/seen\"; sort seen";
            site.write(&hold, "payload", payload);
            let id = site.submit(&hold).await;
            site.read(&hold, "report.0").await;
            assert_eq!(site.read(&hold, "report.1").await[1], hold.keeper.token);
            assert_eq!(site.read(&hold, "out").await, ["host1", "host1", "host2", "host2"]);
            site.scheduler.cancel(std::slice::from_ref(&id)).await.unwrap();
            site.read(&hold, "terminated.0").await;
            assert_eq!(site.end(&id).await, HoldEnd::Cancelled);
        },
    );
}
