//! Keeps the samples, templates, packages, builds and downloads on the master's disk within their bounds. It blocks.

use std::collections::HashMap;
use std::path::Path;

use topcluster_control::Sweep;
use topcluster_engine::BuildKey;
use tracing::info;

use crate::archive::Archive;
use crate::config::Config;
use crate::files::{Need, build_path, evict, remove_strays};
use crate::store::StoreError;

/// Returns the builds that it has removed, of which the core must hear.
pub(crate) fn sweep(
    config: &Config,
    archive: &Archive,
    sweep: &Sweep,
) -> Result<Vec<BuildKey>, StoreError> {
    let is_allocated = |name: &str| name.parse().is_ok_and(|job| sweep.allocated.contains(&job));
    remove_strays(&config.state_dir.join("scratch"), is_allocated);
    archive.forget_samples(sweep.now)?;
    archive.forget_bundles(sweep)?;
    evict_packages(config, archive)?;
    Ok(evict_builds(config, &sweep.builds))
}

/// What a template names may have been uploaded, or have gone from its URL since. So only the rest
/// can go: what was fetched from mirrors, and the packages of forgotten templates.
fn evict_packages(config: &Config, archive: &Archive) -> Result<(), StoreError> {
    let directory = config.state_dir.join("packages");
    if !directory.exists() {
        return Ok(());
    }
    let Some(named) = archive.named_packages()? else { return Ok(()) };
    let need = |path: &Path| match &*path.file_name().unwrap_or_default().to_string_lossy() {
        name if named.contains(name) => Need::Needed,
        draft if draft.starts_with('.') => Need::Stray,
        _ => Need::Spare,
    };
    for package in evict(&directory, config.applications.packages_mib, need) {
        info!("removed {}", package.display());
    }
    Ok(())
}

fn evict_builds(config: &Config, builds: &[(BuildKey, bool)]) -> Vec<BuildKey> {
    let known: HashMap<_, _> = builds.iter().map(|it| (build_path(config, &it.0), it)).collect();
    let need = |path: &Path| match known.get(path) {
        Some((_, true)) => Need::Needed,
        Some((_, false)) => Need::Spare,
        None => Need::Stray,
    };
    let removed = evict(&config.state_dir.join("builds"), config.applications.builds_mib, need);
    removed.iter().for_each(|build| info!("removed {}", build.display()));
    removed.iter().filter_map(|path| Some(known.get(path)?.0.clone())).collect()
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::sync::Arc;
    use std::time::{Duration, UNIX_EPOCH};

    use topcluster_addl::Bundle;
    use topcluster_control::{self as control, Pinned, Submission};
    use topcluster_engine::Time;
    use topcluster_model::JobId;

    use super::*;
    use crate::archive::Commit;
    use crate::store::{Store, Table, job_key};

    fn site(directory: &Path) -> (Arc<Config>, Archive) {
        let mut config = Config::local(directory);
        (config.applications.packages_mib, config.applications.builds_mib) = (0, 0);
        let (store, config) = (Store::open(&directory.join("store"), false), Arc::new(config));
        (config.clone(), Archive::new(store.unwrap(), config))
    }

    fn on_day(day: u64) -> Sweep {
        let now = Time::after_epoch(Duration::from_secs(day * 24 * 3600));
        let (builds, bundles, allocated) = Default::default();
        Sweep { now, before: now.earlier_by(Duration::from_secs(1)), builds, bundles, allocated }
    }

    fn add_old_file(path: &Path) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "old").unwrap();
        for path in path.ancestors().take(2) {
            File::open(path).unwrap().set_modified(UNIX_EPOCH).unwrap();
        }
    }

    #[test]
    fn a_template_and_its_package_stay_while_it_is_offered_or_a_job_on_record_names_it() {
        let directory = tempfile::tempdir().unwrap();
        let (config, archive) = site(directory.path());
        let commit =
            |item| archive.commit(Commit { archive: vec![item], ..Commit::default() }).unwrap();
        let package = |name: &str| config.state_dir.join("packages").join(name.repeat(64));
        for name in ["a", "b", "c"] {
            let (sha256, url) = (name.repeat(64).to_uppercase(), "http://localhost/p");
            let text = format!(
                r#"<top name="{name}"><action name="deploy"><fetch url="{url}" sha256="{sha256}"/></action></top>"#
            );
            let bundle = Box::new(Bundle::of_text(name, &text).unwrap());
            commit(control::Archive::Bundle { hash: name.into(), bundle });
        }
        let submission =
            Submission { templates: Some(Pinned(vec!["b".into()])), ..Submission::default() };
        commit(control::Archive::Submission {
            id: JobId(1),
            owner: "al".into(),
            submission: submission.into(),
        });
        ["a", "b", "c", "d"].into_iter().for_each(|name| add_old_file(&package(name)));
        let left_on = |day| {
            sweep(&config, &archive, &Sweep { bundles: ["a".into()].into(), ..on_day(day) })
                .unwrap();
            let has_bundle = |name| archive.store.has(Table::BUNDLES, name).unwrap();
            let left =
                Vec::from_iter(["a", "b", "c", "d"].into_iter().filter(|it| package(it).exists()));
            assert!(
                ["a", "b", "c"].into_iter().all(|name| has_bundle(name) == left.contains(&name))
            );
            left.concat()
        };
        assert_eq!([left_on(1), left_on(2), left_on(3)], ["abc", "ab", "ab"]);
        let forgotten = archive.store.write(|changes| {
            changes.delete(Table::SUBMISSIONS, job_key(JobId(1)));
            Ok(())
        });
        forgotten.unwrap();
        assert_eq!(left_on(4), "a");
        assert_eq!(archive.store.entries(Table::RETIRED_BUNDLES).count(), 0);
    }

    #[test]
    fn of_the_samples_older_than_eight_days_only_the_one_that_held_then_stays() {
        let directory = tempfile::tempdir().unwrap();
        let (config, archive) = site(directory.path());
        let sample = |day| control::Sample { at: on_day(day).now, ..Default::default() };
        let samples = [1, 2, 3, 4, 19].map(|day| control::Archive::Sample(sample(day)));
        archive.commit(Commit { archive: samples.into(), ..Commit::default() }).unwrap();
        sweep(&config, &archive, &on_day(20)).unwrap();
        assert!(archive.samples(Duration::ZERO).unwrap() == [4, 19].map(sample));
    }

    #[test]
    fn builds_and_downloads_stay_only_for_open_jobs_once_the_budget_is_used() {
        let directory = tempfile::tempdir().unwrap();
        let (config, archive) = site(directory.path());
        let [needed, spare, stray] = ["a", "b", "c"].map(|digest| BuildKey {
            digest: digest.into(),
            system: "debian-13".into(),
            revision: None,
            microarchitecture: "x86-64-v3".into(),
        });
        let builds = [&needed, &spare, &stray].map(|key| build_path(&config, key));
        let downloads =
            ["1", "2"].map(|job| config.state_dir.join("scratch").join(job).join("file"));
        builds.iter().chain(&downloads).for_each(|path| add_old_file(path));
        let (known, allocated) = (vec![(needed, true), (spare.clone(), false)], [JobId(1)].into());
        let lost = sweep(&config, &archive, &Sweep { builds: known, allocated, ..on_day(1) });
        assert_eq!(lost.unwrap(), [spare]);
        assert_eq!(builds.map(|path| path.exists()), [true, false, false]);
        assert_eq!(downloads.map(|path| path.exists()), [true, false]);
    }
}
