//! Jobs that the scheduler lays out by their scripts' own options.

use topcluster_engine::{Action, Demand, Event, HostId, Keeper, Listing, Queue, Refusal};
use topcluster_model::{OpenShape, Per};

use crate::fixtures::*;
use crate::site::Site;

/// As `-N2 -n5` is.
fn uneven(demand: Demand, memory_mib: u64, memory_per: Per) -> Demand {
    let open_shape = Some(OpenShape { least_per_host: 1, memory_per });
    Demand { open_shape, memory_mib: Some(memory_mib), ..demand.nodes(2, 3) }
}

/// The cores and memory of each VM, once the scheduler has given these cores on each host.
fn vms(demand: Demand, held: &[u32]) -> Vec<(u32, u64)> {
    let mut site = Site::new(config(), held.iter().map(|cores| host(*cores)));
    site.scheduler.is_busy = true;
    let id = site.submit(demand);
    site.settle();
    let attempt = site.job(id).attempt.id;
    for (position, &cores) in (0..).zip(held) {
        let keeper = Keeper { attempt, position, hosts: held.len() as u32, cores };
        site.engine.handle(site.now, Event::KeeperArrived { host: HostId(position), keeper });
    }
    let created = std::iter::from_fn(|| site.engine.poll_action()).filter_map(|it| match it {
        Action::Obtain { create, .. } => create,
        _ => None,
    });
    created.map(|kind| (kind.cores, kind.memory_mib)).collect()
}

#[test]
fn each_vm_has_the_cores_that_its_host_gave_and_the_memory_that_goes_with_them() {
    assert_eq!(vms(uneven(vm_job(), 500, Per::Cores(1)), &[4, 1]), [(4, 2238), (1, 700)]);
    assert_eq!(vms(uneven(vm_job(), 500, Per::Node), &[3, 1, 1]), [(3, 700), (1, 700), (1, 700)]);
}

#[test]
fn cores_that_share_a_host_pay_for_one_vm_between_them() {
    let mut site = Site::new(config(), [host(4)]);
    site.scheduler.is_busy = true;
    let open_shape = Some(OpenShape { least_per_host: 4, memory_per: Per::Cores(1) });
    let id = site.submit(Demand { open_shape, memory_mib: Some(500), ..vm_job().nodes(1, 4) });
    site.settle();
    let plan = &site.scheduler.holds[&site.job(id).attempt.id].plan;
    assert_eq!(plan.memory_mib, Some(500 + (238 + 101_u64).div_ceil(4)));
}

#[test]
fn a_job_that_no_layout_could_fit_is_refused() {
    let mut site = Site::new(config(), [host(2), host(2), host(2)]);
    let refusal = site.engine.admit(&uneven(job(), 1, Per::Node));
    assert_eq!(refusal, Err(Refusal::CoresPerNode { asked: 3, most: 2 }));
}

#[test]
fn a_job_may_use_the_hosts_of_every_queue_that_it_lists() {
    let mut site = Site::new(config(), [host(1), host(1), host(1)]);
    let limits = [("short", 100), ("long", 1000), ("other", 10)];
    let listing = |name: &str| Listing {
        cores: 1,
        memory_mib: 4000,
        queues: vec![name.into()],
        ..Listing::default()
    };
    let hosts = (0..).map(HostId).zip(limits.map(|(name, _)| listing(name))).collect();
    let queues = limits.map(|(name, most)| Queue {
        name: name.into(),
        max_wall_time: Some(secs(most)),
        ..Queue::default()
    });
    site.tell(Event::SiteListed { hosts, queues: queues.into() });
    site.scheduler.is_busy = true;
    let listed = |names: &str, seconds| {
        Demand { wall_time: Some(secs(seconds)), ..job() }
            .needing(|it| it.queue = Some(names.into()))
    };
    for (own, padded) in [(60, 100), (500, 1000)] {
        let id = site.submit(listed("short,long", own));
        site.settle();
        let plan = &site.scheduler.holds[&site.job(id).attempt.id].plan;
        assert_eq!((plan.hosts.allowed.iter().count(), plan.wall_time), (2, Some(secs(padded))));
    }
    let refusal = site.engine.admit(&listed("short,gpu", 1)).unwrap_err();
    assert!(refusal.to_string().starts_with("there is no queue `gpu`"), "{refusal}");
}
