//! Users' own images on simulated hosts. A tag has moved on whenever it is looked up.

use topcluster_engine::{HostId, HostOrder};
use topcluster_model::{FixedImage, ImageKey, ImageSource, NodeId};
use topcluster_protocol::host::{HostToMaster, MasterToHost};
use topcluster_protocol::own_image::{ImageOrder, ImageReport, ImageTask};

use crate::{Behaviour, Simulation, Work};

const IMAGE_MIB: u64 = 1000;

impl<B: Behaviour> Simulation<B> {
    pub(crate) fn image_order(&self, order: &HostOrder) -> Option<MasterToHost> {
        let (place, task) = self.control.image_task(order)?;
        let owner = self.control.engine().allocation(place.node.attempt)?.demand.owner.to_string();
        let order = ImageOrder {
            node: place.node,
            owner,
            task,
            variables: Vec::new(),
            is_restricted: false,
        };
        Some(MasterToHost::Image(Box::new(order)))
    }

    pub(crate) fn provide_image(&mut self, id: HostId, order: ImageOrder) {
        let (ImageOrder { node, owner, task, .. }, host) = (order, &mut self.hosts[id.0 as usize]);
        if !host.keepers.contains_key(&node.attempt)
            || host.nodes.entry(node).or_default().work.is_some()
        {
            return;
        }
        match task {
            ImageTask::Resolve(mut source) => {
                self.serial += 1;
                let mut digest = format!("sha256:{:064x}", self.serial);
                if let ImageSource::Registry(reference) = &mut source {
                    digest = reference.digest.get_or_insert(digest).clone();
                }
                let report = ImageReport::Resolved(Box::new(FixedImage { source, digest }));
                self.report(id, HostToMaster::Image { node, report });
            }
            ImageTask::Fetch { image, from, .. } => match image.key(&owner) {
                key if host.own_images.contains_key(&key) => self.cache_image(id, node, key),
                key if from.is_some() => self.begin(id, node, Work::Copy(key)),
                key => self.begin(id, node, Work::Convert(key)),
            },
        }
    }

    pub(crate) fn cache_image(&mut self, id: HostId, node: NodeId, key: ImageKey) {
        self.host_mut(id).own_images.insert(key.clone(), IMAGE_MIB);
        self.report(
            id,
            HostToMaster::Image { node, report: ImageReport::Ready { key, size_mib: IMAGE_MIB } },
        );
    }
}
