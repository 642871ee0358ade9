//! What only the Slurm driver does.

use topcluster_model::{HoldEnd, Shape};
use topcluster_schedulers::HoldRequest;

use crate::support::Site;

#[test]
fn a_payloads_srun_gets_every_core_of_a_two_host_hold() {
    Site::with_slurm(async |site| {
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
            assert!(
                report[3].ends_with(&format!("--hosts 2 --position {position} --cores {cores}"))
            );
            expected.extend((0..cores).map(|_| format!("payload /home/alice {}", host.name)));
        }
        assert_eq!(site.read(&hold, "out").await, expected);
        site.scheduler.cancel(std::slice::from_ref(&id)).await.unwrap();
        site.read(&hold, "terminated.0").await;
        site.read(&hold, "terminated.1").await;
        assert_eq!(site.end(&id).await, HoldEnd::Cancelled);
    });
}

#[test]
fn slurms_keepers_share_out_a_hold_of_cores_and_the_first_gives_its_status() {
    Site::with_slurm(async |site| {
        let total = site.hosts[0].cores + 1;
        let hosts = site.choice(&[0, 1], &[]);
        let hold =
            HoldRequest { shape: Shape::Cores(total), hosts, background: true, ..site.hold() };
        let id = site.submit(&hold).await;
        let mut held = 0;
        for report in ["report.0", "report.1"] {
            held += site.read(&hold, report).await[3]
                .rsplit(' ')
                .next()
                .unwrap()
                .parse::<u32>()
                .unwrap();
        }
        assert_eq!(held, total);
        site.write(&hold, "release", "");
        site.end(&id).await;
        let shown =
            std::process::Command::new("scontrol").args(["show", "job", &id]).output().unwrap();
        let shown = String::from_utf8_lossy(&shown.stdout);
        assert!(shown.contains("ExitCode=3:0"), "{shown}");
        assert!(shown.contains("JobName=--50%j \"é\" #SBATCH --hold $(id)\n"), "{shown}");
    });
}

#[test]
fn slurm_uses_a_preferred_host_only_while_it_has_room() {
    Site::with_slurm(async |site| {
        // A controller that has just started schedules nothing for some seconds.
        let first = site.hold();
        site.write(&first, "release", "");
        site.end(&site.submit(&first).await).await;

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
    });
}

#[test]
fn preferred_hosts_that_are_too_few_do_not_strand_a_slurm_hold() {
    Site::with_slurm(async |site| {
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
    });
}

#[test]
fn unregistering_spares_slurms_own_hosts_and_ignores_unknown_nodes() {
    Site::with_slurm(async |site| {
        site.scheduler.unregister(&["gone-vm1".into()]).await.unwrap();
        site.scheduler.unregister(&["gone-vm1".into(), site.hosts[0].name.clone()]).await.unwrap();
        assert_eq!(site.scheduler.describe().await.unwrap().hosts, site.hosts);
    });
}
