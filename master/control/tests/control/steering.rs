//! How the jobs at the head of the queue share the qualified hosts.

use topcluster_engine::{Demand, HostSet};
use topcluster_model::{AttemptId, Obstacle};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

pub(crate) fn numbers(hosts: &HostSet) -> Vec<u32> {
    hosts.iter().map(|host| host.0).collect()
}

pub(crate) fn preferred(site: &Harness, allocation: AttemptId) -> Option<Vec<u32>> {
    site.scheduler.placeholders[&allocation].plan.hosts.preferred.as_deref().map(numbers)
}

fn lasting(seconds: u64, demand: Demand) -> Demand {
    Demand { wall_time: Some(secs(seconds)), ..demand }
}

/// Only the first host qualifies for a `vm_job`.
fn site() -> Harness {
    Harness::new(config(), [host_running(GUEST_OS, 1), host(1), host(1)])
}

#[test]
fn a_long_job_waits_for_the_qualified_host_that_a_short_one_takes_in_the_same_pass() {
    let mut site = site();
    let (short, long) =
        (site.pending(lasting(60, vm_job())), site.pending(lasting(5000, vm_job())));
    assert_eq!(preferred(&site, short), Some(vec![0]));
    assert!(site.allocation(long.job).waits_for_qualified_hosts());
    site.scheduler.is_busy = false;
    assert_eq!(obtained(&site.succeed(long.job)), [None]);
}

#[test]
fn a_job_that_free_cores_would_not_start_takes_no_host_from_the_one_behind() {
    let mut site = site();
    let (first, second) = (site.pending(lasting(5000, vm_job())), site.pending(vm_job()));
    assert_eq!(
        (preferred(&site, first), preferred(&site, second)),
        (Some(vec![0]), Some(vec![1, 2]))
    );
    site.scheduler.obstacle =
        Some(|plan| plan.wall_time.map_or(Obstacle::Resources, |_| Obstacle::Other));
    site.wait(secs(15));
    assert_eq!(preferred(&site, second), Some(vec![0]));
}

#[test]
fn a_job_that_needs_a_vm_anyway_leaves_the_qualified_host_only_to_a_job_that_it_suits() {
    for (os, hosts) in [(GUEST_OS, [1, 2]), (HOST_OS, [0, 1])] {
        let mut site = site();
        site.stall(is_run);
        let wide = site.pending(lasting(600, vm_job().nodes(2, 1)));
        assert_eq!(preferred(&site, wide), Some(vec![0, 1]));
        let next = site.pending(lasting(600, job().on(os)));
        site.scheduler.is_busy = false;
        site.reach(next.job, Phase::Running);
        assert_eq!(Vec::from_iter(site.nodes(wide.job).iter().map(|node| node.host.0)), hosts);
        assert_eq!(site.nodes(next.job)[0].vm, None);
    }
}

#[test]
fn a_job_waits_no_longer_if_other_cores_will_come_free_and_idle_meanwhile() {
    for (other_lasts, waits) in [(5000, true), (10, false)] {
        let mut site = site();
        site.stall(is_run);
        site.start(lasting(400, vm_job()));
        site.start(lasting(other_lasts, job().on(HOST_OS)));
        // A VM would cost it 520 s.
        let long = site.pending(lasting(5000, vm_job()));
        site.pending(job());
        assert_eq!(site.allocation(long.job).waits_for_qualified_hosts(), waits);
    }
}
