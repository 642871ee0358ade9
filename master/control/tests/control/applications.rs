//! Which applications make room for a new one.

use topcluster_control::Command;
use topcluster_engine::{CachePolicy, HostId, Room};
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::node::{InstalledApp, NodeReport};

use crate::fixtures::*;
use crate::harness::Harness;

fn site(policy: CachePolicy, room: Room) -> Harness {
    let mut config = config();
    (config.policy, config.room_on_host, config.room_in_vm) = (policy, room, room);
    Harness::new(config, [host(2)])
}

fn on_host(site: &Harness) -> Vec<&str> {
    site.hosts[0].apps.keys().map(|digest| &**digest).collect()
}

#[test]
fn each_policy_evicts_a_different_application() {
    // Every install takes equally long, so the paper's value goes by the requests alone.
    for (policy, kept) in [
        (CachePolicy::Lru, ["bulky", "new", "rare"]),
        (CachePolicy::Value, ["bulky", "new", "old"]),
        (CachePolicy::Adaptive, ["new", "old", "rare"]),
    ] {
        let mut config = config();
        (config.policy, config.keeps_builds, config.room_on_host.apps) = (policy, false, 3);
        let mut site = Harness::new(config, [host(1)]);
        for (name, size_mib, requests) in
            [("old", 10, 3), ("bulky", 1000, 2), ("rare", 10, 1), ("new", 10, 1)]
        {
            for _ in 0..requests {
                site.run(job().with(app(name, size_mib)));
                site.wait(secs(1));
            }
        }
        assert_eq!(on_host(&site), kept, "{policy:?}");
    }
}

#[test]
fn a_full_vm_evicts_until_the_new_application_fits() {
    let mut site = site(CachePolicy::Lru, Room { mib: 300, apps: 9 });
    for (name, size_mib) in [("a", 100), ("b", 100), ("c", 100), ("d", 200)] {
        site.run(vm_job().with(app(name, size_mib)));
    }
    let guest = site.hosts[0].guests.values().next().unwrap();
    assert_eq!(guest.apps.keys().map(|digest| &**digest).collect::<Vec<_>>(), ["c", "d"]);
}

#[test]
fn what_a_kept_application_requires_is_not_evicted() {
    let mut site = site(CachePolicy::Value, Room { mib: 1000, apps: 2 });
    // The dependency is worth far less, but goes only after what requires it.
    site.run(job().with(app("mpi", 1)).with(app("blast", 500)));
    site.run(job().with(app("bc", 1)));
    assert_eq!(on_host(&site), ["bc", "mpi"]);
}

#[test]
fn what_a_running_job_uses_is_not_evicted_even_if_the_prefix_runs_over() {
    let mut site = site(CachePolicy::Lru, Room { mib: 1000, apps: 1 });
    site.stall(is_run);
    site.start(job().with(app("blast", 100)));
    site.start(job().with(app("mpi", 100)).with(app("octave", 100)));
    assert_eq!(on_host(&site), ["blast", "mpi", "octave"]);
    site.drain();
    site.run(job().with(app("bc", 1)));
    assert_eq!(on_host(&site), ["bc"]);
}

#[test]
fn an_application_that_a_host_no_longer_has_is_installed_again() {
    let mut site = Harness::new(config(), [host(1)]);
    site.run(job().with(app("blast", 100)));
    site.hosts[0].apps.clear();
    site.greet_again(HostId(0));
    assert_eq!(methods(&site.run(job().with(app("blast", 100)))).len(), 1);
}

#[test]
fn a_size_that_a_used_guest_makes_up_harms_only_that_guest() {
    let mut site = Harness::new(config(), [host(1)]);
    site.run(job().with(app("bc", 1)));
    site.run(vm_job());
    let id = site.submit(vm_job().with(app("blast", 100)));
    let (_, node) = site.reach_work(is_install);
    site.hosts[0].nodes.get_mut(&node).unwrap().work = None;
    site.hosts[0].guests.values_mut().next().unwrap().apps.insert("blast".into(), 100);
    let made_up = InstalledApp { digest: "blast".into(), size_mib: u64::MAX };
    let report = NodeReport::Installed { app: made_up, build_kept: true };
    site.report(HostId(0), HostToMaster::Report { node, report });
    site.succeed(id);
    site.run(job().with(app("blast", 100)));
    assert_eq!((on_host(&site), site.engine().builds().count()), (vec!["bc", "blast"], 2));
}

#[test]
fn a_job_waits_while_its_application_is_being_evicted() {
    let mut site = site(CachePolicy::Lru, Room { mib: 1000, apps: 1 });
    site.run(job().with(app("old", 100)));
    site.stall(is_install);
    site.submit(job().with(app("new", 100)));
    site.submit(job().with(app("old", 100)));
    site.settle();
    assert_eq!(site.engine().activity().blocked_nodes, 1);
    site.drain();
}

#[test]
fn a_report_that_crossed_an_eviction_does_not_bring_the_application_back() {
    let mut site = site(CachePolicy::Lru, Room { mib: 1000, apps: 1 });
    site.run(job().with(app("old", 100)));
    let evicting = site.submit(job().with(app("new", 100)));
    site.run_until(|site| site.nodes(evicting).iter().any(|node| node.installing().is_some()));
    site.greet_again(HostId(0));
    site.tell(Command::Cancel(evicting));
    site.drain();
    assert_eq!(methods(&site.run(job().with(app("old", 100)))).len(), 1);
}
