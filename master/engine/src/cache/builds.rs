//! Finished builds that nodes can unpack, and the nodes that wait for an unfinished one.

use rustc_hash::{FxHashMap, FxHashSet};
use topcluster_model::NodeId;

use crate::{BuildKey, Place};

#[derive(Default)]
pub(crate) struct Builds {
    pub(crate) kept: FxHashSet<BuildKey>,
    /// The node that is making each build in order to keep it.
    pub(crate) builders: FxHashMap<BuildKey, Place>,
    /// The builds that the driver did not keep the last time, and that are not worth waiting for.
    pub(crate) unkept: FxHashSet<BuildKey>,
    /// For a node that is installing, the nodes that decide again when it is done.
    pub(crate) waiting_for: FxHashMap<NodeId, Vec<NodeId>>,
}

impl Builds {
    /// Whether the build would be kept, and nobody has made it or is making it.
    pub(crate) fn is_wanted(&self, key: &BuildKey) -> bool {
        !self.kept.contains(key) && !self.unkept.contains(key) && !self.builders.contains_key(key)
    }
}
