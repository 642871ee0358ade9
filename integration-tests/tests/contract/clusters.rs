//! What the master relies on, of the drivers that have several hosts.

use topcluster_model::{JobEnd, SchedulerError, Shape};
use topcluster_schedulers::PlaceholderRequest;

use super::support::{Harness, sh};

super::for_every_cluster! {
    keepers_share_out_a_placeholder_of_cores_and_the_first_gives_its_status,
    keepers_count_cores_and_not_tasks_and_the_scheduler_judges_a_jobs_own_options,
    a_master_that_is_not_root_needs_only_the_manuals_rules,
    a_preferred_host_is_used_only_while_it_has_room,
    preferred_hosts_that_are_too_few_do_not_strand_a_placeholder,
    unregistering_spares_the_sites_own_hosts_and_ignores_unknown_nodes,
}

async fn keepers_share_out_a_placeholder_of_cores_and_the_first_gives_its_status(site: &Harness) {
    let total = site.hosts[0].cores + 1;
    let hosts = site.choice(&[0, 1], &[]);
    let request = PlaceholderRequest {
        shape: Shape::Cores(total),
        hosts,
        background: true,
        ..site.request()
    };
    let id = site.submit(&request).await;
    let mut granted = 0;
    for report in ["report.0", "report.1"] {
        granted += site.read(&request, report).await[3]
            .rsplit(' ')
            .next()
            .unwrap()
            .parse::<u32>()
            .unwrap();
    }
    assert_eq!(granted, total);
    site.write(&request, "release", "");
    site.end(&id).await;
    let (show, expected) = match id.contains('.') {
        true => ("qstat -xf", ["Exit_status = 3\n", "Job_Name = 50_j______SBATCH_--hold___id_\n"]),
        false => ("scontrol show job", ["ExitCode=3:0", "=--50%j \"é\" #SBATCH --hold $(id)\n"]),
    };
    let shown = sh(&format!("{show} {id}"));
    assert!(expected.iter().all(|text| shown.contains(text)), "{shown}");
}

async fn keepers_count_cores_and_not_tasks_and_the_scheduler_judges_a_jobs_own_options(
    site: &Harness,
) {
    let hosts = site.choice(&[0, 1], &[]);
    let mut request = PlaceholderRequest { shape: Shape::Cores(4), hosts, ..site.request() };
    request.options.cores_per_task = Some(2);
    let id = site.submit(&request).await;
    for report in ["report.0", "report.1"] {
        assert!(site.read(&request, report).await[3].ends_with("--cores 2"));
    }
    site.write(&request, "release", "");
    let unknown: &[&str] = if id.contains('.') { &["-l", "nosuch=1"] } else { &["-C", "nosuch"] };
    request.options.arguments = unknown.iter().map(|word| (*word).into()).collect();
    let outcome = site.scheduler.submit_placeholder(&request).await;
    assert!(matches!(outcome, Err(SchedulerError::Refused { .. })), "{outcome:?}");
}

async fn a_master_that_is_not_root_needs_only_the_manuals_rules(site: &Harness) {
    sh("programs='/usr/bin/sbatch, /usr/bin/scancel, /usr/bin/scontrol'
        if [ -e /opt/pbs ]; then programs=/opt/pbs/bin/qsub; qmgr -c 'set server managers += bob@front'; fi
        echo \"bob ALL=(ALL,!root) NOPASSWD: $programs\" >/etc/sudoers.d/topcluster");
    // The test has this process to itself.
    nix::unistd::setuid(nix::unistd::User::from_name("bob").unwrap().unwrap().uid).unwrap();
    let (blocker, request) = (site.request(), site.request());
    let ids = [site.submit(&blocker).await, site.submit(&request).await];
    site.read(&blocker, "report.0").await;
    site.scheduler.revise_placeholder(&ids[1], &site.choice(&[1], &[])).await.unwrap();
    let report = site.read(&request, "report.0").await;
    assert_eq!([&report[0], &report[2]], [&site.owner, &site.hosts[1].name]);
    site.scheduler.cancel(&ids).await.unwrap();
    assert_eq!(site.end(&ids[1]).await, JobEnd::Cancelled);
}

async fn a_preferred_host_is_used_only_while_it_has_room(site: &Harness) {
    // A controller that has just started schedules nothing for some seconds.
    let first = site.request();
    site.write(&first, "release", "");
    site.end(&site.submit(&first).await).await;

    let mut ids = Vec::new();
    for expected in [1, 0] {
        let request = PlaceholderRequest { hosts: site.choice(&[0, 1], &[1]), ..site.request() };
        ids.push(site.submit(&request).await);
        assert_eq!(site.read(&request, "report.0").await[2], site.hosts[expected].name);
    }
    site.scheduler.cancel(&ids).await.unwrap();
    for id in ids {
        site.end(&id).await;
    }
}

async fn preferred_hosts_that_are_too_few_do_not_strand_a_placeholder(site: &Harness) {
    let blocker = site.request();
    site.submit(&blocker).await;
    site.read(&blocker, "report.0").await;
    let (shape, hosts) = (Shape::Cores(site.hosts[1].cores + 1), site.choice(&[0, 1], &[1]));
    let request = PlaceholderRequest { shape, hosts, ..site.request() };
    let id = site.submit(&request).await;
    assert_eq!(site.poll().await.len(), 2);
    site.scheduler.revise_placeholder(&id, &request.hosts).await.unwrap();
    site.write(&blocker, "release", "");
    site.read(&request, "report.1").await;
    site.write(&request, "release", "");
    assert_eq!(site.end(&id).await, JobEnd::Exited);
}

async fn unregistering_spares_the_sites_own_hosts_and_ignores_unknown_nodes(site: &Harness) {
    site.scheduler.unregister(&["gone-vm1".into()]).await.unwrap();
    site.scheduler.unregister(&["gone-vm1".into(), site.hosts[0].name.clone()]).await.unwrap();
    assert_eq!(site.scheduler.describe().await.unwrap().hosts, site.hosts);
}
