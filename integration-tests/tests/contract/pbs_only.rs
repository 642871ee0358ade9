//! What only the PBS driver does.

use std::time::Duration;

use topcluster_model::{JobEnd, SchedulerError, Shape};
use topcluster_schedulers::{PbsSettings, PlaceholderRequest};

use super::support::{Harness, eventually, sh};

/// Fills a host until the returned placeholder is released.
async fn block(site: &Harness, host: usize) -> PlaceholderRequest {
    let request = PlaceholderRequest { hosts: site.choice(&[host], &[]), ..site.request() };
    site.submit(&request).await;
    site.read(&request, "report.0").await;
    request
}

/// The third host is idle throughout, but not allowed.
async fn takes_whichever_allowed_host_frees(site: &Harness) {
    for freed in [0, 1] {
        let blockers = [block(site, 0).await, block(site, 1).await];
        let request = PlaceholderRequest { hosts: site.choice(&[0, 1], &[]), ..site.request() };
        let id = site.submit(&request).await;
        site.write(&request, "release", "");
        site.write(&blockers[freed], "release", "");
        assert_eq!(site.end(&id).await, JobEnd::Exited);
        assert_eq!(site.read(&request, "report.0").await[2], site.hosts[freed].name);
        site.write(&blockers[1 - freed], "release", "");
    }
}

#[test]
#[ignore = "needs OpenPBS"]
fn on_an_untouched_openpbs_a_placeholder_is_steered_to_the_allowed_host_that_frees() {
    Harness::with_pbs(takes_whichever_allowed_host_frees);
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
    Harness::with_adjusted_pbs(adjust, async |site| {
        takes_whichever_allowed_host_frees(site).await;
        assert!(sh("qstat -xfw").contains(":topcluster=test"));
    });
}

#[test]
#[ignore = "needs OpenPBS"]
fn an_urgent_placeholder_passes_those_that_wait_in_openpbs_and_leaves_their_order() {
    let adjust = |settings: &mut PbsSettings| settings.requeue_at_head = true;
    Harness::with_adjusted_pbs(adjust, async |site| {
        block(site, 0).await;
        let (first, second) =
            (site.submit(&site.request()).await, site.submit(&site.request()).await);
        let urgent = site.submit(&PlaceholderRequest { urgent: true, ..site.request() }).await;
        let order = format!("{urgent}\n{first}\n{second}\n");
        eventually("the new order", async || (sh("qselect -q batch -s Q") == order).then_some(()))
            .await;
        site.scheduler.cancel(&[urgent, first, second]).await.unwrap();
    });
}

#[test]
#[ignore = "needs OpenPBS"]
fn openpbs_tells_a_time_limit_from_a_lost_host() {
    Harness::with_pbs(async |site| {
        let brief =
            PlaceholderRequest { wall_time: Some(Duration::from_secs(1)), ..site.request() };
        let brief = site.submit(&brief).await;
        let [lost, stuck] = [(); 2].map(|()| PlaceholderRequest {
            hosts: site.choice(&[2], &[]),
            shape: Shape::Cores(1),
            ..site.request()
        });
        let ids = [site.submit(&lost).await, site.submit(&stuck).await];
        site.read(&lost, "report.0").await;
        site.read(&stuck, "report.0").await;
        sh("qmgr -c 'set server node_fail_requeue=10'; cd /run/sandbox
                touch host3-mom.hold; kill -9 $(cat host3-mom.pid)
                until pbsnodes -l | grep -q host3; do sleep 0.1; done");
        site.scheduler.cancel(&ids[1..]).await.unwrap();
        assert_eq!(site.end(&ids[1]).await, JobEnd::Cancelled);
        assert_eq!(site.end(&ids[0]).await, JobEnd::NodeFailed);
        assert_eq!(site.end(&brief).await, JobEnd::TimedOut);
        sh("rm /run/sandbox/host3-mom.hold");
    });
}

#[test]
#[ignore = "needs OpenPBS"]
fn without_history_or_with_a_strangers_odd_job_openpbs_is_still_polled() {
    Harness::with_pbs(async |site| {
        sh(r#"qmgr -c 'set server job_history_enable=False'; cd /
                echo true | runuser -u bob -- env V="$(printf 'a\377\nJob Id: 1')" qsub -f -h -v V -N 000"#);
        let request = block(site, 0).await;
        assert_eq!(site.poll().await.len(), 1);
        site.write(&request, "release", "");
        let is_gone = async || site.poll().await.is_empty().then_some(());
        eventually("the placeholder to be forgotten", is_gone).await;
        sh("qmgr -c 'set server job_history_enable=True'");
    });
}

#[test]
#[ignore = "needs OpenPBS"]
fn a_limit_of_openpbs_on_queued_jobs_is_a_full_queue() {
    Harness::with_pbs(async |site| {
        block(site, 0).await;
        sh("qmgr -c 'set queue batch max_queued=\"[u:alice=1]\"'");
        let outcome = site.scheduler.submit_placeholder(&site.request()).await;
        sh("qmgr -c 'unset queue batch max_queued'");
        assert!(matches!(outcome, Err(SchedulerError::QueueFull { .. })), "{outcome:?}");
    });
}

#[test]
#[ignore = "needs OpenPBS"]
fn a_payloads_pbsdsh_gets_every_core_of_a_two_host_placeholder_of_openpbs() {
    Harness::with_pbs(async |site| {
        let shape = Shape::Nodes { nodes: 2, cores_each: 2 };
        let request =
            PlaceholderRequest { shape, hosts: site.choice(&[0, 1], &[]), ..site.request() };
        let payload = "pbsdsh -- /bin/sh -c \"uname -n >>$PWD/seen\"; sort seen";
        site.write(&request, "payload", payload);
        let id = site.submit(&request).await;
        site.read(&request, "report.0").await;
        assert_eq!(site.read(&request, "report.1").await[1], request.keeper.token);
        assert_eq!(site.read(&request, "out").await, ["host1", "host1", "host2", "host2"]);
        site.scheduler.cancel(std::slice::from_ref(&id)).await.unwrap();
        site.read(&request, "terminated.0").await;
        assert_eq!(site.end(&id).await, JobEnd::Cancelled);
    });
}
