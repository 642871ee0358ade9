use topcluster_integration_tests::{Jsdl, Sandbox};

use super::support::{await_pool, in_guest, obtain, restart, set_budget, summary};

#[test]
#[ignore = "long"]
fn the_pool_keeps_to_its_budgets_and_survives_restarts() {
    // Each VM has 384 MiB, so one may be paused.
    let budgets = ["pool.paused_memory_mib=400", "pool.max_vms=2", "pool.policy=lru"];
    let options = budgets.into_iter().flat_map(|budget| ["--set", budget]);
    let site = Sandbox::up(&Vec::from_iter(options.chain(["--hosts", "1"])));
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    let job = in_guest("true");

    assert_eq!(obtain(&alice, &job), "sandbox-vm1 cold");
    assert_eq!(obtain(&bob, &job), "sandbox-vm2 cold", "another owner gets no used VM");
    await_pool(&site, "sandbox-vm1 saved, sandbox-vm2 paused");
    assert_eq!(summary(&bob.json(&["cache"]), &["name", "owner"]), "sandbox-vm2 bob");

    for daemon in ["master", "libvirtd", "host1-agent"] {
        restart(&site, daemon);
        await_pool(&site, "sandbox-vm1 saved, sandbox-vm2 paused");
    }
    assert_eq!(obtain(&bob, &job), "sandbox-vm2 paused");
    restart(&site, "libvirtd");
    assert_eq!(obtain(&alice, &job), "sandbox-vm1 saved");
    await_pool(&site, "sandbox-vm1 paused, sandbox-vm2 saved");

    for verb in ["pin", "evict"] {
        assert_ne!(bob.topcluster(&["cache", verb, "sandbox-vm2"]).code, Some(0));
    }
    root.topcluster(&["cache", "pin", "sandbox-vm2"]).assert_code(0);
    assert_eq!(obtain(&alice, &Jsdl::sh("true").in_registered_vm()), "sandbox-vm3 cold");
    await_pool(&site, "sandbox-vm2 saved, sandbox-vm3 paused");

    set_budget(&site, "expiry", "\"1s\"");
    await_pool(&site, "sandbox-vm2 saved");
    set_budget(&site, "expiry", "\"1day\"");
    set_budget(&site, "disk_mib", "10");
    await_pool(&site, "sandbox-vm2 saved");
    root.topcluster(&["cache", "unpin", "sandbox-vm2"]).assert_code(0);
    await_pool(&site, "");
    site.assert_nothing_is_left();
}
