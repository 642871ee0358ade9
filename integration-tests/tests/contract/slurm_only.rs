//! What only the Slurm driver does.

use std::time::{Duration, UNIX_EPOCH};

use topcluster_model::{JobEnd, Shape};
use topcluster_schedulers::{PlaceholderRequest, Restart};

use super::support::{Harness, eventually, sh};

#[test]
fn a_payloads_srun_gets_every_core_of_a_two_host_placeholder() {
    Harness::with_slurm(async |site| {
        let cores = site.hosts[0].cores;
        let shape = Shape::Nodes { nodes: 2, cores_each: cores };
        let request =
            PlaceholderRequest { shape, hosts: site.choice(&[0, 1], &[0]), ..site.request() };
        let payload = "until [ -e 1.1.report.1 ]; do sleep 0.05; done
        OWN=payload srun sh -c 'echo $OWN $HOME $(uname -n)' | sort";
        site.write(&request, "payload", payload);
        let id = site.submit(&request).await;
        let mut expected = Vec::new();
        for (position, host) in site.hosts[..2].iter().enumerate() {
            let report = site.read(&request, &format!("report.{position}")).await;
            assert_eq!(report[1..3], [request.keeper.token.clone(), host.name.clone()]);
            assert!(
                report[3].ends_with(&format!("--hosts 2 --position {position} --cores {cores}"))
            );
            expected.extend((0..cores).map(|_| format!("payload /home/alice {}", host.name)));
        }
        assert_eq!(site.read(&request, "out").await, expected);
        site.scheduler.cancel(std::slice::from_ref(&id)).await.unwrap();
        site.read(&request, "terminated.0").await;
        site.read(&request, "terminated.1").await;
        assert_eq!(site.end(&id).await, JobEnd::Cancelled);
    });
}

#[test]
#[ignore = "long"]
fn a_job_that_is_restarted_right_after_its_requeue_runs_again() {
    Harness::with_slurm(async |site| {
        let id = sh("cd /home/alice; sbatch --parsable --uid=alice -o /dev/null \
            --wrap 'echo >>starts; exec sleep 600'");
        let (id, hosts) = (id.trim(), site.choice(&[0], &[]));
        let shape = Shape::Nodes { nodes: 1, cores_each: 1 };
        let restart = Restart { id: id.into(), hosts, shape, may_release: false };
        let state = || sh(&format!("squeue -h -t all -j {id} -o %T"));
        for restarts in 0..5 {
            eventually("the job's start", async || {
                assert_ne!(state().trim(), "FAILED", "after {restarts} restarts");
                let starts = std::fs::read("/home/alice/starts").ok()?;
                (starts.len() > restarts as usize).then_some(())
            })
            .await;
            // Slurm schedules once a second, so this leaves it most time to do so in the same one.
            let past = UNIX_EPOCH.elapsed().unwrap().subsec_nanos();
            tokio::time::sleep(Duration::from_secs(1) - Duration::from_nanos(past.into())).await;
            site.scheduler.retain_job(id, restarts).await.unwrap();
            eventually("the requeue", async || (state().trim() == "PENDING").then_some(())).await;
            site.scheduler.restart_job(&restart).await.unwrap();
        }
    });
}
