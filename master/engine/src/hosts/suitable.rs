//! The hosts among which a job of open size is sized.

use topcluster_model::SchedulerHost;

use crate::{Engine, HostId, Needs};

#[derive(Clone, Copy, Debug)]
pub struct Suitable<'a> {
    pub id: HostId,
    pub listing: &'a SchedulerHost,
    /// The job would run in a VM there.
    pub is_virtual: bool,
    /// The host is connected or asleep, and neither drained nor set aside.
    pub is_up: bool,
}

impl Engine {
    /// The hosts that could serve a node with these needs, whatever its size.
    pub fn suitable_hosts<'a>(&'a self, needs: &'a Needs) -> impl Iterator<Item = Suitable<'a>> {
        let addressed = self.hosts().filter(|(_, host)| self.cluster.is_addressed(host, needs));
        addressed.filter_map(|(id, host)| {
            let (_, image) = host.facts.as_ref()?.place(needs)?;
            let is_up = host.is_available() && host.health.serves(image);
            Some(Suitable {
                id,
                listing: host.listing.as_ref()?,
                is_virtual: image.is_some(),
                is_up,
            })
        })
    }
}
