//! Jobs that the scheduler lays out by their scripts' own options.

use topcluster_engine::{Demand, HostId, Refusal};
use topcluster_model::{Keeper, OpenShape, Per, SchedulerQueue};
use topcluster_protocol::host::{HostToMaster, SeenKeeper};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

/// As `-N2 -n5` is.
fn uneven(demand: Demand, memory_mib: u64, memory_per: Per) -> Demand {
    let open_shape = Some(OpenShape { least_per_host: 1, memory_per });
    Demand { open_shape, memory_mib: Some(memory_mib), ..demand.nodes(2, 3) }
}

/// The cores and memory of each VM, once the scheduler has given these cores on each host.
fn vms(demand: Demand, granted: &[u32]) -> Vec<(u32, u64)> {
    let mut site = Harness::new(config(), granted.iter().map(|cores| host(*cores)));
    let attempt = site.pending(demand);
    let token = site.control().placeholder_terms(attempt).unwrap().token;
    for (position, &cores) in (0..).zip(granted) {
        let keeper =
            Keeper { attempt, token: token.clone(), position, hosts: granted.len() as u32, cores };
        let seen = SeenKeeper { keeper, user: "alice".into() };
        site.report(HostId(position), HostToMaster::KeeperArrived(seen));
    }
    site.reach(attempt.job, Phase::Preparing);
    site.engine().vms().map(|vm| (vm.kind.cores, vm.kind.memory_mib)).collect()
}

#[test]
fn each_vm_has_the_cores_that_its_host_gave_and_the_memory_that_goes_with_them() {
    assert_eq!(vms(uneven(vm_job(), 500, Per::Cores(1)), &[4, 1]), [(4, 2238), (1, 700)]);
    assert_eq!(vms(uneven(vm_job(), 500, Per::Node), &[3, 1, 1]), [(3, 700), (1, 700), (1, 700)]);
}

#[test]
fn cores_that_share_a_host_pay_for_one_vm_between_them() {
    let mut site = Harness::new(config(), [host(4)]);
    let open_shape = Some(OpenShape { least_per_host: 4, memory_per: Per::Cores(1) });
    let allocation =
        site.pending(Demand { open_shape, memory_mib: Some(500), ..vm_job().nodes(1, 4) });
    let plan = &site.placeholder(allocation).plan;
    assert_eq!(plan.memory_mib, Some(500 + (238 + 101 + 3 * 8_u64).div_ceil(4)));
}

#[test]
fn a_job_that_no_layout_could_fit_is_refused() {
    let mut site = Harness::new(config(), [host(2), host(2), host(2)]);
    let refusal = site.try_submit(uneven(job(), 1, Per::Node)).unwrap_err();
    assert_eq!(refusal.to_string(), Refusal::CoresPerNode { asked: 3, most: 2 }.to_string());
}

#[test]
fn a_job_may_use_the_hosts_of_every_queue_that_it_lists() {
    let mut site = Harness::new(config(), [host(1), host(1), host(1)]);
    let limits = [("short", 100), ("long", 1000), ("other", 10)];
    site.scheduler.queues.clear();
    for (host, (name, most)) in limits.into_iter().enumerate() {
        site.scheduler.hosts[host].queues = vec![name.into()];
        let (name, max_wall_time) = (name.into(), Some(secs(most)));
        site.scheduler.queues.push(SchedulerQueue { name, max_wall_time, ..Default::default() });
    }
    site.list_site();
    let listed = |names: &str, seconds| {
        Demand { wall_time: Some(secs(seconds)), ..job() }
            .needing(|it| it.queue = Some(names.into()))
    };
    for (own, padded) in [(60, 100), (500, 1000)] {
        let allocation = site.pending(listed("short,long", own));
        let plan = &site.placeholder(allocation).plan;
        assert_eq!((plan.hosts.allowed.iter().count(), plan.wall_time), (2, Some(secs(padded))));
    }
    let refusal = site.try_submit(listed("short,gpu", 1)).unwrap_err();
    assert!(refusal.to_string().starts_with("there is no queue `gpu`"), "{refusal}");
}
