//! Which connection is each host's.

use rustc_hash::FxHashMap;
use topcluster_engine::HostId;

/// One connection of a host agent. The driver gives a later connection a higher number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

#[derive(Default)]
pub(crate) struct Links {
    hosts: FxHashMap<LinkId, HostId>,
    links: FxHashMap<HostId, LinkId>,
}

impl Links {
    pub(crate) fn of(&self, host: HostId) -> Option<LinkId> {
        self.links.get(&host).copied()
    }

    /// A link that has been replaced has no host.
    pub(crate) fn host(&self, link: LinkId) -> Option<HostId> {
        self.hosts.get(&link).copied()
    }

    pub(super) fn open(&mut self, link: LinkId, host: HostId) {
        self.hosts.insert(link, host);
        self.links.insert(host, link);
    }

    pub(super) fn close(&mut self, link: LinkId) -> Option<HostId> {
        self.hosts.remove(&link).inspect(|host| _ = self.links.remove(host))
    }
}
