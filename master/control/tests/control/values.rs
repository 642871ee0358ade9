//! The paper's equations 1 to 4, and what the adaptive policy adds, against sums done by hand.

use topcluster_engine::{App, AppValue, CachePolicy, Demand, HostId, InstalledApp};
use topcluster_model::InstallMethod::{Build, BuildAndKeep};
use topcluster_model::Obtained;

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

fn site(policy: CachePolicy) -> Harness {
    let mut config = config();
    (config.policy, config.keeps_builds, config.demand_half_life) = (policy, false, secs(3600));
    Harness::new(config, [host(1), host(1)])
}

fn value(site: &Harness, digest: &str) -> AppValue {
    site.engine().app_value(&InstalledApp {
        digest: digest.into(),
        size_mib: 512,
        last_used: site.now(),
    })
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected}");
}

#[test]
fn the_cost_of_deploying_is_estimated_from_the_size_until_it_is_measured() {
    let mut site = site(CachePolicy::Value);
    site.submit(job().with(app("copied", 100)));
    site.submit(job().with(App { compiles: true, ..app("compiled", 100) }));
    assert_eq!(value(&site, "copied").deploy_seconds, 2.0 + 100.0 * 0.04);
    assert_near(value(&site, "compiled").deploy_seconds, 2.0 + 100.0 * (0.04 + 2.0), 1e-9);
    site.drain();
    assert_eq!(value(&site, "copied").deploy_seconds, 10.0);
}

#[test]
fn an_application_is_worth_cost_times_probability_over_replicas_and_a_vm_their_sum() {
    let mut site = site(CachePolicy::Value);
    for (name, host) in [("a", "host0"), ("a", "host1"), ("a", "host0"), ("b", "host0")] {
        site.run(vm_job().with(app(name, 100)).at(host));
    }
    let parts = |app: AppValue| (app.deploy_seconds, app.probability, app.replicas, app.value);
    assert_eq!(parts(value(&site, "a")), (10.0, 0.75, 2, 3.75));
    assert_eq!(parts(value(&site, "b")), (10.0, 0.25, 1, 2.5));
    let vms = site.engine().vms().map(|vm| (vm.host, site.engine().vm_value(vm).value));
    assert_eq!(vms.collect::<Vec<_>>(), [(HostId(0), 6.25), (HostId(1), 3.75)]);
}

#[test]
fn adaptive_halves_a_request_every_half_life_and_scores_by_the_gibibyte() {
    let mut site = site(CachePolicy::Adaptive);
    site.run(job().with(app("old", 100)));
    site.wait(secs(3590));
    site.run(job().with(app("new", 100)));
    assert_near(value(&site, "old").probability, 0.5 / 1.5, 1e-9);
    assert_near(value(&site, "new").score, 10.0 * (1.0 / 1.5) * 2.0, 1e-9);
}

#[test]
fn adaptive_counts_what_queued_jobs_need() {
    let mut site = site(CachePolicy::Adaptive);
    site.run(job());
    site.scheduler.is_busy = true;
    site.submit(job().with(app("wanted", 100)));
    assert_near(value(&site, "wanted").probability, 0.5 + 0.5 * 0.5, 1e-9);
}

#[test]
fn only_adaptive_values_the_boot_that_an_empty_vm_saves() {
    for (policy, expected) in [(CachePolicy::Adaptive, 13.0 - 3.0), (CachePolicy::Value, 0.0)] {
        let mut site = site(policy);
        site.run(vm_job());
        assert_near(
            site.engine().vm_value(site.engine().vms().next().unwrap()).value,
            expected,
            1e-9,
        );
    }
}

#[test]
fn adaptive_halves_a_vms_score_after_ten_idle_minutes() {
    let mut site = site(CachePolicy::Adaptive);
    site.run(vm_job());
    let score = |site: &Harness| site.engine().vm_value(site.engine().vms().next().unwrap()).score;
    let fresh = score(&site);
    site.wait(secs(600));
    assert_near(score(&site) / fresh, 0.5, 0.01);
}

#[test]
fn adaptive_spares_a_small_application_when_a_large_one_must_go_anyway() {
    let mut config = config();
    (config.keeps_builds, config.room_on_host.mib) = (false, 200);
    let mut site = Harness::new(config, [host(1)]);
    for (name, size_mib, requests) in [("small", 50, 1), ("large", 150, 4), ("new", 100, 1)] {
        for _ in 0..requests {
            site.run(job().with(app(name, size_mib)));
        }
    }
    assert_eq!(site.hosts[0].apps.keys().map(|it| &**it).collect::<Vec<_>>(), ["new", "small"]);
}

#[test]
fn adaptive_boots_a_new_vm_for_a_long_build_so_that_it_can_be_kept() {
    for (policy, size_mib, expected) in [
        (CachePolicy::Adaptive, 100, (Obtained::Cold, BuildAndKeep)),
        (CachePolicy::Adaptive, 1, (Obtained::Paused, Build)),
        (CachePolicy::Value, 100, (Obtained::Paused, Build)),
    ] {
        let mut config = config();
        config.policy = policy;
        let mut site = Harness::new(config, [host(1)]);
        site.run(vm_job());
        let job = site.run(vm_job().with(App { compiles: true, ..app("blast", size_mib) }));
        assert_eq!((obtained(&job), methods(&job)), (vec![Some(expected.0)], vec![expected.1]));
    }
}

#[test]
fn a_job_that_waits_for_a_qualified_host_says_so_and_in_the_end_takes_a_vm() {
    let mut site = Harness::new(config(), [host(1), host_running(GUEST_OS, 1)]);
    site.stall(is_run);
    let lasting = |seconds| Demand { wall_time: Some(secs(seconds)), ..job().on(HOST_OS) };
    site.start(lasting(60));
    let long = site.submit(lasting(5000));
    site.wait(secs(10));
    assert!(site.allocation(long).waits_for_qualified_hosts());
    site.reach(long, Phase::Running);
    assert_eq!(site.nodes(long)[0].obtained, Some(Obtained::Cold));
    assert!(!site.allocation(long).waits_for_qualified_hosts());
}
