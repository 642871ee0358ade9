//! What the master forgets, what it tells the driver to spare, and what it notes of the pool's savings.

use topcluster_control::{Command, Config, RecordKey};
use topcluster_engine::{HostId, RecordKey as EngineKey};
use topcluster_model::Name;

use crate::fixtures::*;
use crate::harness::Harness;

#[test]
fn an_application_is_forgotten_only_when_no_copy_no_build_and_no_open_job_is_left() {
    let mut engine = config();
    (engine.keeps_builds, engine.room_on_host.apps) = (false, 1);
    let config = Config { engine, keep: Some(secs(60)), ..Config::default() };
    let mut site = Harness::with(config, [host(1)]);
    site.run(job().with(app("evicted", 1)));
    site.run(job().with(app("installed", 1)));
    site.tell(Command::Pause);
    let held = site.submit(job().with(app("held", 1)));
    site.tell(Command::Hold(held));
    let known = |site: &mut Harness| {
        ["evicted", "installed", "held"].map(|name| {
            site.store().records.contains_key(&RecordKey::Engine(EngineKey::App(name.into())))
        })
    };
    assert_eq!(known(&mut site), [true; 3]);
    site.wait(secs(130));
    assert_eq!(known(&mut site), [false, true, true]);
    site.tell(Command::Cancel(held));
    site.wait(secs(130));
    assert_eq!(known(&mut site), [false, true, false]);
}

#[test]
fn reloads_are_no_restarts_and_put_no_sweep_off() {
    let mut engine = config();
    (engine.keeps_builds, engine.room_on_host.apps) = (false, 1);
    let config = Config { engine, keep: Some(secs(60)), ..Config::default() };
    let mut site = Harness::with(config, [host(1)]);
    site.run(job().with(app("evicted", 1)));
    site.run(job().with(app("installed", 1)));
    let began = site.control().vitals().began;
    for _ in 0..13 {
        let config = site.config().clone();
        site.reconfigure(config);
        site.wait(secs(10));
    }
    assert_eq!(site.control().vitals().began, began);
    let evicted = RecordKey::Engine(EngineKey::App("evicted".into()));
    assert!(!site.store().records.contains_key(&evicted));
}

#[test]
fn a_build_is_needed_only_by_an_open_job_and_on_a_revision_that_a_host_still_has() {
    let mut site = Harness::new(config(), [host(1)]);
    site.run(vm_job().with(app("blast", 100)));
    let is_needed = |site: &Harness, wanted: &str| {
        site.engine().builds_in_demand(&[Name::from(wanted)].into_iter().collect())[0].1
    };
    assert_eq!([is_needed(&site, "blast"), is_needed(&site, "bc")], [true, false]);
    site.hosts[0].facts.images[1].revision = "2".into();
    site.greet_again(HostId(0));
    site.settle();
    assert!(!is_needed(&site, "blast"));
}

#[test]
fn a_pooled_vm_saves_the_measured_boot_and_those_measured_installs_that_it_spares() {
    for (keeps_builds, install_millis) in [(false, 10_000), (true, 0)] {
        let mut site =
            Harness::new(topcluster_engine::Config { keeps_builds, ..config() }, [host(1)]);
        let mut saved = |demand| nodes(&site.run(demand))[0].millis_saved;
        let blast = || vm_job().with(app("blast", 100));
        assert_eq!([saved(job()), saved(blast())], [None, None]);
        // A new VM would unpack a kept build, and nobody has measured that.
        assert_eq!(saved(blast()), Some(13_000 + install_millis));
        assert_eq!(saved(vm_job().with(app("bc", 1))), Some(13_000));
    }
}

#[test]
fn a_member_that_takes_over_a_vm_saves_nothing_more() {
    let mut site = Harness::new(config(), [host(1)]);
    site.run(vm_job());
    let array = site.send(&batch(&format!("--array=1-3 --os={GUEST_OS}"), ""));
    site.outcome(array);
    let members = [1, 2, 3].map(|place| site.job(topcluster_model::JobId(array.0 + place)));
    let placeholders = members.iter().map(|job| job.end().unwrap().run.placeholder.clone());
    let allocations = std::collections::BTreeSet::from_iter(placeholders).len();
    let savers = members.iter().filter(|job| nodes(job)[0].millis_saved.is_some()).count();
    assert!(savers == allocations && allocations < 3, "{savers} of {allocations}");
}
