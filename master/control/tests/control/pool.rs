//! The pool's tiers, budgets and upkeep.

use topcluster_control::{Command, CommandError};
use topcluster_engine::{CachePolicy, HostId, NotPooled, PoolBudget};
use topcluster_model::Tier::{self, Paused, Saved};
use topcluster_model::{Obtained, VmId};

use crate::fixtures::*;
use crate::harness::Harness;

const ROOMY: PoolBudget = PoolBudget {
    paused_memory_mib: 8 * VM_MIB,
    disk_mib: 8 * VM_MIB,
    max_vms: 8,
    images_mib: 0,
    expiry: None,
};

fn site(pool: PoolBudget) -> Harness {
    let mut config = config();
    (config.pool, config.policy) = (pool, CachePolicy::Lru);
    Harness::new(config, [host(1)])
}

/// Each new owner leaves a VM of their own.
fn run_for(site: &mut Harness, owners: &[&str]) {
    for owner in owners {
        site.run(vm_job().by(owner));
    }
}

/// The VMs' numbers and tiers, on which the engine and the host agree.
fn pool(site: &mut Harness) -> Vec<(u64, Tier)> {
    site.drain();
    site.engine().vms().map(|vm| (vm.id.0, vm.tier().unwrap())).collect()
}

#[test]
fn a_reload_brings_the_pool_within_its_new_budgets_and_expiry_at_once() {
    let mut site = site(ROOMY);
    run_for(&mut site, &["al", "bo", "cy"]);
    let mut config = site.config().clone();
    config.engine.pool = PoolBudget { max_vms: 2, paused_memory_mib: VM_MIB, ..ROOMY };
    site.reconfigure(config.clone());
    assert_eq!(pool(&mut site), [(2, Saved), (3, Paused)]);
    config.engine.pool.expiry = Some(secs(60));
    site.reconfigure(config);
    site.wait(secs(61));
    assert_eq!(pool(&mut site), []);
}

#[test]
fn without_a_paused_tier_a_vm_is_saved_and_restored() {
    let mut site = site(PoolBudget { paused_memory_mib: 0, ..ROOMY });
    site.run(vm_job());
    assert_eq!(obtained(&site.run(vm_job())), [Some(Obtained::Saved)]);
}

#[test]
fn the_least_valuable_paused_vm_is_saved_to_make_room_in_memory() {
    let mut site = site(PoolBudget { paused_memory_mib: 2 * VM_MIB, ..ROOMY });
    run_for(&mut site, &["alice", "bob", "alice", "carol"]);
    assert_eq!(pool(&mut site), [(1, Paused), (2, Saved), (3, Paused)]);
}

#[test]
fn the_least_valuable_vm_is_destroyed_to_keep_the_count() {
    let mut site = site(PoolBudget { max_vms: 2, ..ROOMY });
    run_for(&mut site, &["alice", "bob", "carol"]);
    assert_eq!(pool(&mut site), [(2, Paused), (3, Paused)]);
}

#[test]
fn the_disk_is_cleared_before_a_vm_is_saved_to_it() {
    let mut site = site(PoolBudget { paused_memory_mib: 0, disk_mib: VM_MIB + 500, ..ROOMY });
    run_for(&mut site, &["alice", "bob"]);
    assert_eq!(pool(&mut site), [(2, Saved)]);
    assert!(site.log().ends_with("Finish Destroy Shelve Dismiss Ended"));
}

#[test]
fn a_vm_that_would_not_fit_on_the_disk_is_never_saved() {
    for (paused_memory_mib, kept, shelved) in [(0, vec![], 0), (VM_MIB, vec![(2, Paused)], 2)] {
        let mut site = site(PoolBudget { paused_memory_mib, disk_mib: VM_MIB / 2, ..ROOMY });
        run_for(&mut site, &["alice", "bob"]);
        assert_eq!((pool(&mut site), site.count("Shelve")), (kept, shelved));
    }
}

#[test]
fn a_vm_that_turns_out_larger_than_foreseen_is_destroyed() {
    let mut site = site(PoolBudget { paused_memory_mib: 0, disk_mib: VM_MIB, ..ROOMY });
    site.run(vm_job());
    assert_eq!((pool(&mut site), site.count("Shelve")), (vec![], 1));
}

#[test]
fn the_papers_policy_keeps_a_valuable_vm_over_a_newer_empty_one() {
    for (policy, kept) in [(CachePolicy::Value, 1), (CachePolicy::Lru, 2)] {
        let mut config = config();
        (config.policy, config.pool.max_vms) = (policy, 1);
        let mut site = Harness::new(config, [host(1)]);
        site.run(vm_job().with(app("blast", 100)));
        site.run(vm_job().by("bob"));
        assert_eq!(pool(&mut site), [(kept, Paused)]);
    }
}

#[test]
fn a_vm_expires_when_it_has_gone_unused_for_long() {
    let mut site = site(PoolBudget { expiry: Some(secs(600)), ..ROOMY });
    run_for(&mut site, &["alice", "bob"]);
    site.wait(secs(400));
    run_for(&mut site, &["alice"]);
    site.wait(secs(400));
    assert_eq!(pool(&mut site), [(1, Paused)]);
}

#[test]
fn a_pinned_vm_is_neither_evicted_nor_expired_until_it_is_unpinned() {
    let mut site = site(PoolBudget { max_vms: 1, expiry: Some(secs(600)), ..ROOMY });
    site.run(vm_job());
    site.tell(Command::Pin(VmId(1), true));
    run_for(&mut site, &["bob"]);
    site.wait(secs(700));
    assert_eq!(pool(&mut site), [(1, Paused)]);
    site.tell(Command::Pin(VmId(1), false));
    assert_eq!(pool(&mut site), []);
}

#[test]
fn only_an_idle_vm_can_be_evicted() {
    let mut site = site(ROOMY);
    let allocation = site.start(vm_job());
    let evict = |site: &mut Harness| match site.try_tell(Command::Evict(VmId(1))) {
        Err(CommandError::Pool(refusal)) => Some(refusal),
        _ => None,
    };
    assert_eq!(evict(&mut site), Some(NotPooled::InUse(allocation.node(0))));
    site.drain();
    assert_eq!(evict(&mut site), None);
    assert_eq!(evict(&mut site), Some(NotPooled::Unknown));
    assert_eq!(pool(&mut site), []);
}

#[test]
fn a_changed_image_retires_its_vms_whether_idle_or_in_use() {
    let mut site = site(ROOMY);
    site.run(vm_job());
    site.run(registered_job());
    site.start(vm_job().by("bob"));
    site.hosts[0].facts.images[1].revision = "2".into();
    site.greet_again(HostId(0));
    assert_eq!(pool(&mut site), [(2, Paused)]);
}

#[test]
fn the_pool_outlasts_a_hypervisor_that_is_down() {
    let mut site = site(ROOMY);
    site.run(vm_job());
    let host = &mut site.hosts[0];
    let (facts, guests) = (host.facts.clone(), std::mem::take(&mut host.guests));
    (host.facts.accelerator, host.facts.images) = (None, Vec::new());
    site.greet_again(HostId(0));
    site.settle();
    (site.hosts[0].facts, site.hosts[0].guests) = (facts, guests);
    site.greet_again(HostId(0));
    assert_eq!(pool(&mut site), [(1, Paused)]);
}

#[test]
fn a_returning_host_corrects_the_pool_and_is_corrected() {
    let mut site = site(ROOMY);
    run_for(&mut site, &["alice", "bob", "carol"]);
    site.disconnect(HostId(0));
    site.tell(Command::Evict(VmId(1)));
    site.crash_vm(HostId(0), VmId(2));
    site.hosts[0].guests.get_mut(&VmId(3)).unwrap().tier = Some(Saved);
    assert_eq!(pool(&mut site), [(3, Saved)]);
}
