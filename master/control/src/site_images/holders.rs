//! The machines that have revisions, and what each is doing about them.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use topcluster_engine::{HostId, Time};
use topcluster_model::{BaseImage, Name};
use topcluster_protocol::site_image::{Errand, ImagePlan, Stock};

use super::history::{History, Known};

#[derive(Clone, Copy, Debug)]
pub struct CopyPolicy {
    /// Whether hosts copy the revisions that their images directories lack.
    pub copies: bool,
    /// How many hosts copy from one machine at a time.
    pub fan_out: NonZeroUsize,
}

impl Default for CopyPolicy {
    fn default() -> Self {
        Self { copies: true, fan_out: const { NonZeroUsize::new(2).unwrap() } }
    }
}

#[derive(Default)]
pub(crate) struct SiteImages {
    pub(crate) histories: BTreeMap<Name, History>,
    /// Those that are up.
    pub(super) holders: BTreeMap<HolderId, Holder>,
    pub(super) errands_given: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HolderId {
    Host(HostId),
    Master,
}

#[derive(Default)]
pub(super) struct Holder {
    pub(super) stock: Stock,
    /// Whether it can boot the site's images.
    pub(super) wants_images: bool,
    pub(super) work: Option<Work>,
    pub(super) troubles: BTreeMap<BaseImage, Trouble>,
    /// How many copies from it have failed.
    pub(super) bad_copies: u32,
    /// The latest that it was sent.
    pub(super) plan: Option<ImagePlan>,
}

pub(super) struct Work {
    pub(super) errand: Errand,
    /// Absent for a probe.
    pub(super) source: Option<HolderId>,
    /// When it last got on.
    pub(super) since: Time,
}

/// Why a host has not copied or probed a revision.
pub(super) struct Trouble {
    pub(super) reason: String,
    pub(super) tries: u32,
    pub(super) next_try: Time,
}

impl SiteImages {
    pub(super) fn known(&self) -> impl DoubleEndedIterator<Item = &Known> {
        self.histories.values().flat_map(|history| &history.revisions)
    }

    pub(super) fn find(&self, id: &BaseImage) -> Option<&Known> {
        self.histories.get(&id.name)?.find(id)
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = (HostId, &Holder)> {
        self.holders.iter().filter_map(|(id, holder)| match id {
            HolderId::Host(host) if holder.wants_images => Some((*host, holder)),
            _ => None,
        })
    }

    pub(super) fn is_anywhere(&self, id: &BaseImage) -> bool {
        self.holders.values().any(|holder| holder.stock.has(id))
    }
}

impl Holder {
    pub(super) fn is_free_for(&self, id: &BaseImage, now: Time) -> bool {
        self.work.is_none() && self.troubles.get(id).is_none_or(|trouble| trouble.next_try <= now)
    }

    pub(super) fn can_serve(&self, id: &BaseImage) -> bool {
        self.stock.port.is_some() && self.stock.has(id)
    }
}
