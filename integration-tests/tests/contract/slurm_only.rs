//! What only the Slurm driver does.

use topcluster_model::{JobEnd, Shape};
use topcluster_schedulers::PlaceholderRequest;

use super::support::Harness;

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
