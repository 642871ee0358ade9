//! Long runs of the core on the simulated site, which show that what a master keeps levels off.
//!
//! `TOPCLUSTER_SOAK=JOBS` sets their length. All that has an age must reach it in the first third,
//! which takes about 110,000.

mod driver;
mod heap;
mod site;

use std::path::Path;
use std::sync::Arc;

use topcluster_api::Order;
use topcluster_doctor::DiskUse;

use self::driver::Driver;
use self::site::Site;
use crate::archive::Archive;
use crate::config::Config;
use crate::index::Query;
use crate::store::{Store, Table};

const USUAL_JOBS: u64 = 120_000;
const PERIODS: u64 = 12;
/// What grew steadily would be half as large again in the last third as in the middle one.
const MOST_GROWTH: f64 = 1.15;
/// A small count moves by this much in any case, since templates are forgotten in batches.
const STEP: f64 = 10.0;

/// The budgets are small, so that they are soon reached.
fn config(state_dir: &Path) -> Arc<Config> {
    let text = format!(
        "state_dir = {state_dir:?}
        scheduler = {{ kind = 'slurm', partitions = ['batch'] }}
        jobs = {{ keep = '3d' }}
        applications = {{ room_on_host_mib = 500 }}
        pool = {{ paused_memory_mib = 4096, images_mib = 8192 }}"
    );
    Arc::new(toml::from_str(&text).unwrap())
}

/// Prints the figures after each period, and fails if any of them is still growing.
fn soak<const N: usize>(mut site: Site, names: [&str; N], measure: impl Fn(&Site) -> [u64; N]) {
    let jobs = std::env::var("TOPCLUSTER_SOAK").map_or(USUAL_JOBS, |jobs| jobs.parse().unwrap());
    let mut figures = [[0; N]; PERIODS as usize];
    for (period, figures) in (1..).zip(&mut figures) {
        site.run_until(jobs * period / PERIODS);
        site.drain();
        *figures = measure(&site);
        let days = site.simulation.now().since_epoch().as_secs() / (24 * 3600);
        let named = names.iter().zip(*figures).map(|(name, figure)| format!("{figure} {name}"));
        println!("{} jobs, day {days}: {}", site.jobs, Vec::from_iter(named).join(", "));
    }
    let ever = site.simulation.control().counters();
    let (completed, failed, cancelled) = (ever.completed, ever.failed, ever.cancelled);
    println!(
        "{completed} completed, {failed} failed, {cancelled} cancelled, {} requeues",
        ever.requeues
    );
    assert!(completed > jobs * 3 / 4 && ever.requeues > 0 && ever.paused > 0);
    for (column, name) in names.into_iter().enumerate() {
        let most = |third: usize| {
            let periods = figures.chunks(PERIODS as usize / 3).nth(third).unwrap();
            periods.iter().map(|figures| figures[column]).max().unwrap() as f64
        };
        assert!(most(2) <= most(1) * MOST_GROWTH + STEP, "{name}: from {} to {}", most(1), most(2));
    }
}

#[test]
#[ignore = "long"]
fn the_cores_memory_and_records_level_off() {
    let site = Site::new(&config(Path::new("/nonexistent")), Driver::new(None));
    soak(site, ["KiB of heap", "records", "KiB of records"], |site| {
        let records = &site.simulation.store.as_ref().unwrap().records;
        let bytes: usize = records.values().map(Vec::len).sum();
        [heap::bytes() >> 10, records.len() as u64, bytes as u64 >> 10]
    });
}

#[test]
#[ignore = "long"]
fn the_store_and_the_index_level_off() {
    let directory = tempfile::tempdir().unwrap();
    let (config, path) = (config(directory.path()), directory.path().join("store"));
    let archive = Arc::new(Archive::new(Store::open(&path, true).unwrap(), config.clone()));
    let site = Site::new(&config, Driver::new(Some((config.clone(), archive.clone()))));
    let names =
        ["KiB on disk", "records", "KiB of records", "jobs in the index", "templates", "users"];
    soak(site, names, |_| {
        let tables = (b'a'..=b'z').map(|letter| Table(String::from(char::from(letter)).leak()));
        let sizes = tables.flat_map(|it| archive.store.entries(it)).map(|it| it.unwrap().1.len());
        let (records, bytes) = sizes.fold((0, 0), |(count, sum), size| (count + 1, sum + size));
        let (array, owner, state, name, application) = Default::default();
        let (numbers, order, most) = (0..u64::MAX, Order::Oldest, usize::MAX);
        let listed = archive.index.find(&Query {
            array,
            owner,
            state,
            name,
            application,
            numbers,
            order,
            most,
        });
        let [templates, users] =
            [Table::BUNDLES, Table::RECORD_BYTES].map(|it| archive.store.entries(it).count());
        let on_disk = DiskUse::within(&path).bytes as usize;
        [on_disk >> 10, records, bytes >> 10, listed.len(), templates, users].map(|it| it as u64)
    });
}
