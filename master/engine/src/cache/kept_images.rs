//! The images that open resumable jobs rest on. No host lets go of these.

use std::collections::BTreeMap;

use topcluster_model::{BaseImage, ImageKey, JobId};

use crate::action::HostOrder;
use crate::engine::Engine;
use crate::hosts::HostId;

/// It is not stored, since it follows from the jobs.
#[derive(Default)]
pub(crate) struct KeptImages {
    pub(super) of_jobs: BTreeMap<JobId, (BaseImage, Option<ImageKey>)>,
    users: BTreeMap<BaseImage, usize>,
}

impl Engine {
    /// Replaces what the job rests on: one of the site's images, and perhaps its owner's own.
    pub fn rest_on(&mut self, job: JobId, images: Option<(BaseImage, Option<ImageKey>)>) {
        let KeptImages { of_jobs, users } = &mut self.kept_images;
        let mut has_changed = false;
        let earlier = of_jobs.remove(&job);
        if let Some(images) = images {
            has_changed = !users.contains_key(&images.0);
            *users.entry(images.0.clone()).or_default() += 1;
            of_jobs.insert(job, images);
        }
        if let Some((base, _)) = earlier {
            users.entry(base.clone()).and_modify(|count| *count -= 1);
            has_changed |= users.get(&base) == Some(&0) && users.remove(&base).is_some();
        }
        if has_changed {
            Vec::from_iter(self.hosts().map(|(id, _)| id))
                .into_iter()
                .for_each(|host| self.name_kept_images(host));
        }
    }

    pub fn kept_images(&self) -> impl Iterator<Item = &BaseImage> {
        self.kept_images.users.keys()
    }

    pub(crate) fn name_kept_images(&mut self, host: HostId) {
        if self.cluster.host(host).runs_resumable_jobs() {
            self.send(
                host,
                HostOrder::KeepImages(self.kept_images.users.keys().cloned().collect()),
            );
        }
    }
}
