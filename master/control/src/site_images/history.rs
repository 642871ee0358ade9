//! One image's revisions, and what has become of each.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_api::RevisionState::{self, *};
use topcluster_model::{BaseImage, Name};
use topcluster_protocol::site_image::Revision;

/// One that is forgotten is older than the one in use, and so does not come back either.
const MOST_REMEMBERED: usize = 32;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImageError {
    #[error("there is no image `{0}`")]
    Unknown(Name),
    #[error("only hosts whose agents are of an earlier release have `{0}`; upgrade them first")]
    OnOldHosts(Name),
    #[error("no earlier revision of `{0}` is kept")]
    NoPrevious(Name),
    #[error("no machine that is up has revision {} of `{}`", .0.build, .0.name)]
    OutOfReach(BaseImage),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Known {
    pub(super) revision: Arc<Revision>,
    pub(super) state: RevisionState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) failure: Option<String>,
    /// A host was giving it to jobs before the master knew of it, as at a site that is upgraded.
    #[serde(default)]
    was_offered: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The oldest first.
    pub(super) revisions: Vec<Known>,
}

impl Known {
    pub(super) fn is_coming(&self) -> bool {
        matches!(self.state, Probing | Copying)
    }

    /// No other state leads back to one of these.
    pub(super) fn is_live(&self) -> bool {
        self.is_coming() || matches!(self.state, Current | Previous)
    }
}

impl History {
    pub(super) fn find(&self, id: &BaseImage) -> Option<&Known> {
        self.revisions.iter().find(|known| known.revision.is(id))
    }

    pub(super) fn latest(&self, state: RevisionState) -> Option<&Known> {
        self.revisions.iter().rfind(|known| known.state == state)
    }

    pub(super) fn is_removed(&self) -> bool {
        self.revisions.iter().all(|known| known.state == Removed)
    }

    /// A revision that was built before this is no news, whoever brings it.
    pub(super) fn settled_until(&self) -> Duration {
        let is_settled = |known: &&Known| !matches!(known.state, Probing | Copying | Failed);
        self.revisions.iter().rfind(is_settled).map_or(Duration::ZERO, |it| it.revision.made)
    }

    /// Whether the revision, which was built at `made`, will never be given to jobs again if the
    /// host has a better one.
    pub(super) fn is_spent(&self, id: &BaseImage, made: Duration) -> bool {
        self.find(id).map_or(made < self.settled_until(), |known| !known.is_live())
    }

    /// Returns whether anything has changed. No time counts as later than `now`, or one wrong clock
    /// would make all later builds look old.
    pub(super) fn learn(&mut self, told: &Revision, is_offered: bool, now: Duration) -> bool {
        let copy = |made| Revision { made, edited: told.edited.min(now), ..told.clone() }.into();
        let id = told.id();
        if let Some(Known { revision, .. }) =
            self.revisions.iter_mut().find(|it| it.revision.is(&id))
        {
            let is_edited = told.edited > revision.edited
                && (&told.manifest, &told.sizes) != (&revision.manifest, &revision.sizes);
            if is_edited {
                *revision = copy(revision.made);
                self.share_restriction();
            }
            return is_edited;
        }
        let is_removed = self.latest(Removed).is_some_and(|it| told.made < it.revision.made);
        let state = match told.made >= self.settled_until() {
            true => Probing,
            false if self.revisions.len() >= MOST_REMEMBERED => return false,
            false if is_removed => Removed,
            false if is_offered => Replaced,
            false => Overtaken,
        };
        let made = told.made.min(now);
        let place = self.revisions.partition_point(|known| known.revision.made <= made);
        self.revisions.insert(
            place,
            Known { revision: copy(made), state, failure: None, was_offered: is_offered },
        );
        self.share_restriction();
        let settled = self.settled_until();
        let oldest =
            self.revisions.iter().position(|it| !it.is_live() && it.revision.made != settled);
        if let Some(oldest) = oldest.filter(|_| self.revisions.len() > MOST_REMEMBERED) {
            self.revisions.remove(oldest);
        }
        true
    }

    /// The latest manifest's groups hold for all revisions, or a rollback would lift a restriction.
    fn share_restriction(&mut self) {
        let present = self.revisions.iter().filter(|known| known.state != Removed);
        let latest = present.map(|known| &known.revision).max_by_key(|it| it.edited);
        let Some(groups) = latest.map(|it| it.manifest.groups.clone()).filter(|it| !it.is_empty())
        else {
            return;
        };
        for known in &mut self.revisions {
            Arc::make_mut(&mut known.revision).manifest.groups.clone_from(&groups);
        }
    }

    pub(super) fn probed(&mut self, id: &BaseImage, failure: Option<String>) {
        let probed = self.revisions.iter_mut().find(|it| it.state == Probing && it.revision.is(id));
        if let Some(known) = probed {
            (known.state, known.failure) =
                (if failure.is_some() { Failed } else { Copying }, failure);
        }
    }

    pub(super) fn promote(&mut self, id: &BaseImage, at_hand: &BTreeSet<BaseImage>) {
        let earlier = self.revisions.iter().take_while(|known| !known.revision.is(id));
        let spare = earlier.filter(|it| it.is_coming() && at_hand.contains(&it.revision.id()));
        // After a restore, the current one may be long gone, and a later one all there is to go back to.
        let is_gone = |current: &BaseImage| !at_hand.contains(current);
        let previous = self.latest(Current).map(|known| known.revision.id());
        let previous = match spare.last() {
            Some(spare) if previous.as_ref().is_some_and(is_gone) => Some(spare.revision.id()),
            _ => previous,
        };
        for known in &mut self.revisions {
            known.state = match known.state {
                _ if known.revision.is(id) => return known.state = Current,
                _ if previous.as_ref().is_some_and(|it| known.revision.is(it)) => Previous,
                Probing | Copying if known.was_offered => Replaced,
                Probing | Copying => Overtaken,
                Current | Previous => Replaced,
                state => state,
            };
        }
    }

    /// What a rollback returns to. If a revision is on its way, that is the one still in use.
    pub(super) fn before_update(&self) -> Option<&Known> {
        self.latest(if self.revisions.iter().any(Known::is_coming) { Current } else { Previous })
    }

    pub(super) fn roll_back_to(&mut self, id: &BaseImage) {
        for known in self.revisions.iter_mut().rev().filter(|known| known.is_live()) {
            if known.revision.is(id) {
                return known.state = Current;
            }
            known.state = RolledBack;
        }
    }

    pub(super) fn remove(&mut self) {
        self.revisions.iter_mut().for_each(|known| known.state = Removed);
    }
}
