//! Dropping what is known of the applications, images and owners that have fallen out of use.

use rustc_hash::FxHashSet;
use topcluster_model::Name;

use crate::cache::{AppUsage, ImageUsage};
use crate::{BuildKey, Engine, RecordKey, Time};

impl Engine {
    /// Forgets what nothing has asked for since `before`, and nothing has a copy of. `wanted` has
    /// the digests of the applications that open jobs need.
    pub fn forget_unused(&mut self, before: Time, wanted: &FxHashSet<Name>) {
        let built = FxHashSet::from_iter(self.builds.kept.iter().map(|key| &key.digest));
        let apps =
            self.usage.apps.extract_if(|digest, AppUsage { requests, replicas, queued, .. }| {
                (*replicas, *queued) == (0, 0)
                    && requests.latest() < before
                    && !(built.contains(digest) || wanted.contains(digest))
            });
        let mut gone = Vec::from_iter(apps.map(|(digest, _)| RecordKey::App(digest)));

        let systems = self.build_systems();
        let images = self.usage.images.extract_if(|name, ImageUsage { requests, replicas, .. }| {
            *replicas == 0 && requests.latest() < before && systems.iter().all(|it| it.0 != *name)
        });
        gone.extend(images.map(|(name, _)| RecordKey::Image(name)));
        gone.into_iter().for_each(|key| self.changed(key));

        self.builds.unkept.retain(|key| {
            self.usage.apps.contains_key(&key.digest) && systems.contains(&system_of(key))
        });
        self.cluster.run_times.forget_habits(before);
        self.forget_stale_waits();
    }

    /// Each kept build, and whether a node of some host could unpack it for one of `wanted`.
    pub fn builds_in_demand(&self, wanted: &FxHashSet<Name>) -> Vec<(BuildKey, bool)> {
        let systems = self.build_systems();
        let is_needed =
            |key: &BuildKey| wanted.contains(&key.digest) && systems.contains(&system_of(key));
        self.builds.kept.iter().map(|key| (key.clone(), is_needed(key))).collect()
    }

    /// The hosts' own systems, and their images with the revisions.
    fn build_systems(&self) -> FxHashSet<(Name, Option<Name>)> {
        let mut systems = FxHashSet::default();
        for facts in self.hosts().filter_map(|(_, host)| host.facts.as_ref()) {
            let images = facts.images.iter().chain(&facts.kept_images);
            systems.extend(images.map(|it| (it.name.clone(), Some(it.revision.clone()))));
            systems.insert((facts.os.clone(), None));
        }
        systems
    }
}

fn system_of(key: &BuildKey) -> (Name, Option<Name>) {
    (key.system.clone(), key.revision.clone())
}
