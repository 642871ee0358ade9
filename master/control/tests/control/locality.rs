//! Parallel jobs on a site of several latency groups.

use std::sync::Arc;

use topcluster_control::{Command, Config, Job};
use topcluster_engine::{AllocationId, Demand, HostId, Locality};
use topcluster_model::{Closeness, JobId, Lambda, Shape};
use topcluster_placement::{Latencies, Threshold, Topology};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

/// Hosts of one core. Racks lie in a row, 10 ms apart for each step.
fn racks(of_host: &[usize], benchmarks: &[f64]) -> Harness {
    let mut site = Harness::new(config(), of_host.iter().map(|_| host(1)));
    measure(&mut site, of_host, benchmarks);
    site
}

fn measure(site: &mut Harness, of_host: &[usize], benchmarks: &[f64]) {
    let hosts = 0..of_host.len();
    let latency = |a: usize, b: usize| 0.1 + 10.0 * of_host[a].abs_diff(of_host[b]) as f64;
    let pairs = hosts.clone().flat_map(|a| (0..a).map(move |b| (a, b, latency(a, b))));
    let latencies = Latencies::new(of_host.len(), pairs);
    let times = hosts.map(|host| benchmarks.get(host).copied()).collect();
    let topology = Topology::new(latencies, times, Threshold::Gap, None);
    site.tell(Command::Grouped(Arc::new(topology)));
}

fn hosts(job: &Job) -> Vec<u32> {
    nodes(job).iter().map(|node| node.host.0).collect()
}

fn hosts_now(site: &Harness, id: JobId) -> Vec<u32> {
    site.nodes(id).iter().map(|node| node.host.0).collect()
}

fn heavy(nodes: u32) -> Demand {
    let closeness = Closeness { communication_heavy: true, lambda: None };
    job().nodes(nodes, 1).needing(|needs| needs.closeness = closeness)
}

/// Two racks of two, with the second host of each in use.
fn half_busy() -> (Harness, [AllocationId; 2]) {
    let mut site = racks(&[0, 1, 0, 1], &[]);
    site.stall(is_run);
    let blockers = ["host2", "host3"].map(|host| site.start(job().at(host)));
    (site, blockers)
}

#[test]
fn a_parallel_job_gets_the_smallest_group_that_fits() {
    let mut site = racks(&[0, 1, 2, 0, 1, 2, 0, 2, 0], &[]);
    let pair = site.run(job().nodes(2, 1));
    assert_eq!(hosts(&pair), [1, 4]);
    assert_eq!(
        pair.end().unwrap().run.locality,
        Some(Locality::Group { leader: HostId(1), with_room: 3 })
    );
    assert_eq!(hosts(&site.run(job().shaped(Shape::Cores(3)))), [2, 5, 7]);
    assert_eq!(hosts(&site.run(job().nodes(4, 1))), [0, 3, 6, 8]);
    assert_eq!(site.run(job()).end().unwrap().run.locality, None);
}

#[test]
fn a_job_larger_than_any_group_gets_groups_that_lie_near_each_other() {
    let mut site = racks(&[0, 5, 1, 0, 5, 1, 0], &[]);
    for demand in [job().nodes(5, 1), heavy(5)] {
        let job = site.run(demand);
        assert_eq!(hosts(&job), [0, 2, 3, 5, 6]);
        assert_eq!(job.end().unwrap().run.locality, Some(Locality::Spanning { groups: 2 }));
    }
}

#[test]
fn a_group_with_warm_vms_beats_a_smaller_cold_one() {
    let mut site = racks(&[0, 0, 1, 1, 1], &[]);
    for host in ["host3", "host4"] {
        site.run(vm_job().at(host));
    }
    assert_eq!(hosts(&site.run(vm_job().nodes(2, 1))), [3, 4]);
}

#[test]
fn only_a_short_job_takes_warm_vms_across_groups() {
    let run = |seconds| {
        let mut site = racks(&[0, 0, 1, 1], &[]);
        for host in ["host1", "host2"] {
            site.run(vm_job().at(host));
        }
        site.run(Demand { wall_time: Some(secs(seconds)), ..vm_job().nodes(2, 1) })
    };
    let short = run(10);
    assert_eq!(hosts(&short), [1, 2]);
    assert!(matches!(short.end().unwrap().run.locality, Some(Locality::Sooner(_))));
    assert_eq!(hosts(&run(600)), [0, 1]);
}

#[test]
fn lambda_trades_closeness_for_computing_power() {
    let with = |lambda: f64| {
        let closeness =
            Closeness { communication_heavy: false, lambda: Lambda::try_from(lambda).ok() };
        job().nodes(2, 1).needing(|needs| needs.closeness = closeness)
    };
    let mut site = racks(&[0, 0, 0, 1, 1, 1], &[4.0, 4.0, 1.0, 4.0, 2.0, 1.0]);
    assert_eq!(hosts(&site.run(with(0.1))), [2, 5]);
    assert_eq!(hosts(&site.run(with(0.8))), [4, 5]);
    let mut flat = racks(&[0; 4], &[2.0, 1.0, 2.0, 1.0]);
    assert_eq!(hosts(&flat.run(with(0.5))), [1, 3]);
}

#[test]
fn a_communication_heavy_job_waits_for_a_group_where_another_starts_across_two() {
    let (mut site, [_, blocker]) = half_busy();
    let waiting = site.submit(heavy(2));
    site.wait(secs(300));
    assert_eq!(site.phase(waiting), Phase::Pending);
    let ordinary = site.start(job().nodes(2, 1));
    assert_eq!(hosts_now(&site, ordinary.job), [0, 1]);
    for id in [blocker.job, ordinary.job] {
        site.tell(Command::Cancel(id));
    }
    site.reach(waiting, Phase::Running);
    assert_eq!(hosts_now(&site, waiting), [1, 3]);
}

#[test]
fn the_wait_for_a_group_is_bounded_even_across_a_restart() {
    let (mut site, _) = half_busy();
    let (began, waiting) = (site.now(), site.submit(heavy(2)));
    site.wait(secs(1800));
    site.restart();
    measure(&mut site, &[0, 1, 0, 1], &[]);
    site.connect_all();
    site.reach(waiting, Phase::Running);
    assert_eq!((hosts_now(&site, waiting), site.now() - began), (vec![0, 1], config().group_wait));
}

#[test]
fn a_confined_job_moves_on_from_a_group_that_only_seems_free() {
    let mut site = racks(&[0, 0, 1, 1, 1], &[]);
    // The scheduler starts nothing there, and the engine is not told.
    site.scheduler.set_up(HostId(0), false);
    let began = site.now();
    let job = site.start(heavy(2)).job;
    assert_eq!((hosts_now(&site, job), site.now() - began), (vec![2, 3], secs(60)));
}

#[test]
fn every_job_in_a_long_queue_of_heavy_ones_runs_within_a_group() {
    let mut site = racks(&[0, 1, 0, 1, 0, 1], &[]);
    let jobs: Vec<_> = (0..12).map(|_| site.submit(heavy(2))).collect();
    for id in jobs {
        let hosts = hosts(&site.succeed(id));
        assert_eq!(hosts[0] % 2, hosts[1] % 2, "{hosts:?}");
    }
    site.drain();
}

#[test]
fn hosts_find_their_groups_by_probing_each_other() {
    let config = Config { engine: config(), probes: Some(Default::default()), ..Config::default() };
    let mut site = Harness::with(config, (0..6).map(|_| host(1)));
    site.wait(secs(60));
    assert_eq!(hosts(&site.run(heavy(3))), [0, 2, 4]);
}
