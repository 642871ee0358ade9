//! How revisions of the site's images are probed, spread, rolled back and deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use topcluster_api::RevisionState::{self, *};
use topcluster_api::SiteImage;
use topcluster_control::{Command, Config, CopyPolicy};
use topcluster_engine::HostId;
use topcluster_protocol::site_image::{ErrandKind, Revision, Stock};
use topcluster_simulation::{Host, ImageDisk};

use crate::fixtures::{GUEST_OS, config, host, is_run, secs, vm_job};
use crate::harness::Harness;

/// It was built `number` seconds after the epoch.
fn revision(number: u64) -> Arc<Revision> {
    let manifest = format!(
        "format = 1\nos = '{GUEST_OS}'\nrevision = '{number}'\nmode = 'direct'\n\
         disk = '{number}/disk'\nfirmware = 'bios'"
    );
    let (manifest, made) = (toml::from_str(&manifest).unwrap(), secs(number));
    Arc::new(Revision { name: GUEST_OS.into(), manifest, sizes: vec![1 << 30], made, edited: made })
}

fn bare_host() -> Host {
    let (mut host, stock) = (host(2), Stock { port: Some(1), ..Stock::default() });
    host.facts.images.clear();
    host.image_disk = Some(ImageDisk { stock, ..ImageDisk::default() });
    host
}

/// Revision 1 was built on the first host, and has reached all.
fn site(hosts: usize) -> Harness {
    let mut site = Harness::new(config(), (0..hosts).map(|_| bare_host()));
    build(&mut site, 1);
    site
}

fn build(site: &mut Harness, number: u64) {
    site.put_revision(HostId(0), &revision(number));
    site.wait(secs(200));
}

fn disk(site: &mut Harness, host: usize) -> &mut ImageDisk {
    site.hosts[host].image_disk.as_mut().unwrap()
}

fn stocks(site: &Harness) -> impl Iterator<Item = &Stock> {
    site.hosts.iter().filter_map(|host| Some(&host.image_disk.as_ref()?.stock))
}

fn listed(site: &Harness) -> SiteImage {
    site.control().site_images().remove(0)
}

/// Each revision's state, and on how many hosts it is.
#[track_caller]
fn assert_revisions(site: &Harness, expected: &[(&str, RevisionState, usize)]) {
    let all = listed(site).revisions;
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| (&*it.revision, it.state, it.on_hosts))),
        expected
    );
}

/// The revisions that the engine would give to jobs.
fn on_offer(site: &Harness) -> String {
    let up = site.engine().hosts().filter(|(_, host)| host.connected);
    let images = up.flat_map(|(_, host)| &host.facts.as_ref().unwrap().images);
    Vec::from_iter(BTreeSet::from_iter(images.map(|image| &*image.revision))).join(" ")
}

fn callers_by_source(site: &Harness) -> BTreeMap<SocketAddr, usize> {
    let mut callers = BTreeMap::new();
    for disk in site.hosts.iter().filter_map(|host| host.image_disk.as_ref()) {
        if let Some(errand) = disk.plan.as_ref().and_then(|plan| plan.errand.as_ref())
            && let (ErrandKind::Copy { from }, false) = (errand.kind, disk.stock.has(&errand.image))
        {
            *callers.entry(from).or_default() += 1;
        }
    }
    callers
}

fn roll_back(site: &mut Harness) -> Result<(), String> {
    site.try_tell(Command::RollBackImage(GUEST_OS.into())).map_err(|error| error.to_string())?;
    site.wait(secs(30));
    Ok(())
}

#[test]
fn a_revision_from_the_master_reaches_400_hosts_in_a_few_rounds_within_the_fan_out() {
    let mut site = site(400);
    let stock = Stock { port: Some(7), whole: vec![revision(2)], ..Stock::default() };
    site.tell(Command::MasterHas(Box::new(stock)));
    let (began, mut most, mut sources) = (site.now(), 0, BTreeSet::new());
    while on_offer(&site) == "1" {
        let callers = callers_by_source(&site);
        most = callers.values().copied().fold(most, usize::max);
        sources.extend(callers.into_keys());
        let image = listed(&site);
        assert!(image.state != Probing || image.revisions[0].on_hosts <= 1);
        // One copy and its probe, then five rounds in each of which the holders treble.
        assert!(site.now() - began < secs(70), "{image:?}");
        site.wait(secs(1));
    }
    assert_eq!((most, &*on_offer(&site), listed(&site).hosts.len()), (2, "2", 400));
    assert!(sources.len() > 100 && sources.contains(&"0.0.0.0:7".parse().unwrap()));

    build(&mut site, 3);
    assert_revisions(&site, &[("3", Current, 400), ("2", Previous, 400)]);
    assert!(stocks(&site).all(|stock| stock.whole.len() == 2));
}

#[test]
fn a_revision_that_does_not_boot_is_never_offered_and_goes_with_the_next_build() {
    let mut site = site(3);
    disk(&mut site, 0).unbootable.push(revision(2).id());
    site.put_revision(HostId(0), &revision(2));
    for _ in 0..30 {
        site.wait(secs(1));
        assert_eq!((&*on_offer(&site), callers_by_source(&site).len()), ("1", 0));
    }
    assert_revisions(&site, &[("2", Failed, 1), ("1", Current, 3)]);
    assert_eq!(listed(&site).revisions[0].problems, ["it did not boot on host0: Kernel panic"]);
    build(&mut site, 3);
    assert_revisions(&site, &[("3", Current, 3), ("1", Previous, 3)]);
}

#[test]
fn a_host_that_cannot_probe_or_copy_holds_nobody_up_and_catches_up_later() {
    let mut site = site(4);
    [0, 3].into_iter().for_each(|host| disk(&mut site, host).is_full = true);
    build(&mut site, 2);
    assert_eq!(listed(&site).hosts, ["host0", "host1", "host2"]);
    assert_eq!(listed(&site).revisions[0].problems, ["host3 cannot copy it: its disk is full"]);
    assert_eq!(on_offer(&site), "1 2");
    disk(&mut site, 3).is_full = false;
    site.wait(secs(600));
    assert_eq!((&*on_offer(&site), listed(&site).revisions[0].problems.len()), ("2", 0));
}

#[test]
fn hosts_turn_from_a_damaged_source_to_another() {
    let mut site = site(30);
    disk(&mut site, 1).is_damaged = true;
    build(&mut site, 2);
    assert_eq!(listed(&site).hosts.len(), 30);
}

#[test]
fn a_rollback_leaves_the_revision_under_a_running_job_until_that_has_ended() {
    let mut site = site(3);
    assert_eq!(roll_back(&mut site).unwrap_err(), "no earlier revision of `debian-13` is kept");
    build(&mut site, 2);
    site.stall(is_run);
    let job = site.start(vm_job()).job;
    let host = site.nodes(job)[0].host.0;
    roll_back(&mut site).unwrap();
    assert_eq!(on_offer(&site), "1");
    // Any host may share the directory in which it was built.
    let keepers = (0..).zip(stocks(&site)).filter(|(_, stock)| stock.has(&revision(2).id()));
    assert_eq!(BTreeSet::from_iter(keepers.map(|it| it.0)), BTreeSet::from([0, host]));
    site.stall(|_| false);
    site.succeed(job);
    site.wait(secs(10));
    assert_revisions(&site, &[("1", Current, 3)]);
}

#[test]
fn a_rollback_during_an_update_gives_up_the_update() {
    let mut site = site(9);
    build(&mut site, 2);
    site.put_revision(HostId(0), &revision(3));
    site.wait(secs(18));
    assert_eq!(listed(&site).state, Copying);
    roll_back(&mut site).unwrap();
    assert_revisions(&site, &[("2", Current, 9), ("1", Previous, 9)]);
}

#[test]
fn a_host_that_was_down_catches_up_and_brings_nothing_back() {
    let mut site = site(3);
    site.disconnect(HostId(1));
    build(&mut site, 2);
    site.disconnect(HostId(0));
    roll_back(&mut site).unwrap();
    site.restart();
    site.connect_all();
    assert_eq!(on_offer(&site), "1");
    site.wait(secs(30));
    assert_revisions(&site, &[("1", Current, 3)]);

    site.disconnect(HostId(1));
    [3, 4].into_iter().for_each(|number| build(&mut site, number));
    site.connect(HostId(1));
    assert_eq!(on_offer(&site), "1 4");
    site.wait(secs(30));
    assert_revisions(&site, &[("4", Current, 3), ("3", Previous, 2)]);

    site.disconnect(HostId(0));
    site.tell(Command::RemoveImage(GUEST_OS.into()));
    site.restart();
    site.connect_all();
    assert_eq!((&*on_offer(&site), site.control().site_images().len()), ("", 0));
    site.wait(secs(30));
    assert!(stocks(&site).all(|stock| stock.whole.is_empty()));
    build(&mut site, 5);
    assert_revisions(&site, &[("5", Current, 3)]);
}

#[test]
fn a_backup_from_two_updates_ago_keeps_the_revision_for_a_rollback() {
    for hosts in [1, 3] {
        let mut site = site(hosts);
        let backup = site.back_up();
        [2, 3].into_iter().for_each(|number| build(&mut site, number));
        site.restore(backup);
        site.connect_all();
        site.wait(secs(200));
        assert_revisions(&site, &[("3", Current, hosts), ("2", Previous, hosts)]);
        roll_back(&mut site).unwrap();
        assert_eq!(on_offer(&site), "2");
    }
}

#[test]
fn an_original_outlasts_the_vms_of_a_host_that_is_down() {
    let mut site = site(2);
    site.tell(Command::Drain { host: "host0".into(), reason: Some("".into()), moves_jobs: false });
    site.run(vm_job());
    site.disconnect(HostId(1));
    [2, 3].into_iter().for_each(|number| build(&mut site, number));
    assert_revisions(&site, &[("3", Current, 1), ("2", Previous, 1), ("1", Replaced, 1)]);
    site.connect(HostId(1));
    site.wait(secs(30));
    assert_revisions(&site, &[("3", Current, 2), ("2", Previous, 1)]);
}

#[test]
fn a_site_that_copies_by_hand_is_left_to_it() {
    let image_copies = CopyPolicy { copies: false, ..CopyPolicy::default() };
    let config = Config { engine: config(), image_copies, ..Config::default() };
    let mut site = Harness::with(config, [bare_host(), bare_host()]);
    site.put_revision(HostId(1), &revision(1));
    (1..=3).for_each(|number| build(&mut site, number));
    assert_eq!(on_offer(&site), "1 3");
    assert!(stocks(&site).all(|stock| stock.copies.is_empty()));
}

#[test]
fn an_upgraded_site_keeps_its_images_on_offer_and_sends_old_agents_nothing() {
    let mut upgraded = host(2);
    let stock =
        Stock { whole: vec![revision(1)], copies: vec![revision(1).id()], ..Stock::default() };
    upgraded.image_disk = Some(ImageDisk { stock, ..ImageDisk::default() });
    let mut site = Harness::new(config(), [upgraded, host(2)]);
    let all = site.control().site_images();
    assert_eq!(Vec::from_iter(all.iter().map(|it| it.hosts.len())), [1, 2]);
    assert_eq!(all[1].revisions[0].on_hosts, 2);
    assert_eq!(disk(&mut site, 0).stock.outcome, None);
    let refusal = site.try_tell(Command::RemoveImage("debian-12".into())).err().unwrap();
    assert!(refusal.to_string().ends_with("upgrade them first"));
}

#[test]
fn a_restriction_that_is_written_into_the_manifest_reaches_the_copies() {
    let (mut site, mut edited) = (site(2), Revision::clone(&revision(1)));
    (edited.manifest.groups, edited.edited) = (vec!["chemistry".into()], secs(100));
    disk(&mut site, 0).stock.whole = vec![edited.into()];
    site.greet_again(HostId(0));
    site.wait(secs(5));
    assert_eq!(site.hosts[1].facts.images[0].groups, ["chemistry".into()]);
}

#[test]
fn a_rollback_lifts_no_restriction() {
    let (mut site, mut restricted) = (site(2), Revision::clone(&revision(2)));
    restricted.manifest.groups = vec!["chemistry".into()];
    site.put_revision(HostId(0), &restricted.into());
    site.wait(secs(200));
    roll_back(&mut site).unwrap();
    assert_eq!(on_offer(&site), "1");
    assert_eq!(site.hosts[1].facts.images[0].groups, ["chemistry".into()]);
}

#[test]
fn an_upgraded_site_whose_hosts_each_built_their_own_loses_none_of_them() {
    let with_own = |number| {
        let (mut host, own) = (host(2), revision(number));
        host.facts.images.retain(|image| *image.name == *GUEST_OS);
        host.facts.images[0].revision = number.to_string().into();
        let (originals, named) = (vec![(own.id(), own.made)], vec![own.id()]);
        let stock = Stock { whole: vec![own], originals, named, ..Stock::default() };
        host.image_disk = Some(ImageDisk { stock, ..ImageDisk::default() });
        host
    };
    let image_copies = CopyPolicy { copies: false, ..CopyPolicy::default() };
    let config = Config { engine: config(), image_copies, ..Config::default() };
    let mut site = Harness::with(config, [1, 2, 3, 4].map(with_own));
    site.wait(secs(600));
    assert_eq!(on_offer(&site), "1 2 3 4");
}

#[test]
fn an_images_record_stays_small_and_what_it_forgets_stays_away() {
    let mut site = site(2);
    site.disconnect(HostId(1));
    (2..100).for_each(|number| build(&mut site, number));
    let key = topcluster_control::RecordKey::SiteImage(GUEST_OS.into());
    assert!(site.store().records[&key].len() < 16 << 10);
    site.connect(HostId(1));
    assert_eq!(on_offer(&site), "99");
    site.wait(secs(30));
    assert_eq!(disk(&mut site, 1).stock.copies, [revision(99).id()]);
}
