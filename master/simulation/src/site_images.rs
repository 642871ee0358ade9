//! Revisions of the site's images on simulated hosts, which follow the master's plans.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use topcluster_engine::HostId;
use topcluster_model::{BaseImage, Image};
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::site_image::{Errand, ErrandKind, ImagePlan, Outcome, Revision};

use crate::host::{FIRST_ADDRESS, ImageDisk};
use crate::simulation::Event;
use crate::{Behaviour, Simulation};

const COPY_TIME: Duration = Duration::from_secs(10);
const PROBE_TIME: Duration = Duration::from_secs(5);

impl<B: Behaviour> Simulation<B> {
    /// A build or an admin puts the revision into the host's images directory.
    pub fn put_revision(&mut self, id: HostId, revision: &Arc<Revision>) {
        let Some(ImageDisk { stock, .. }) = self.host_mut(id).image_disk.as_mut() else { return };
        stock.whole.push(revision.clone());
        stock.named.retain(|it| it.name != revision.name);
        stock.named.push(revision.id());
        stock.originals.push((revision.id(), revision.made));
        self.report_images(id);
    }

    pub(crate) fn follow_image_plan(&mut self, id: HostId, plan: ImagePlan) {
        let now = self.now();
        let Some(disk) = self.hosts[id.0 as usize].image_disk.as_mut() else { return };
        let stock = &mut disk.stock;
        stock.copies.retain(|image| !plan.unused_copies.contains(image));
        stock.originals.retain(|(image, _)| !plan.unused_originals.contains(image));
        let left = BTreeSet::from_iter(stock.originals.iter().map(|it| &it.0).chain(&stock.copies));
        stock.whole.retain(|revision| left.contains(&revision.id()));
        let earlier = disk.plan.take().and_then(|plan| plan.errand);
        if let Some(errand) = plan.errand.clone().filter(|errand| earlier.as_ref() != Some(errand))
        {
            let time =
                if let ErrandKind::Copy { .. } = errand.kind { COPY_TIME } else { PROBE_TIME };
            self.agenda.add(now + time, Event::ErrandDue(id, Box::new(errand)));
        }
        disk.plan = Some(plan);
        self.report_images(id);
    }

    pub(crate) fn end_errand(&mut self, id: HostId, errand: Errand) {
        let is_source_damaged = match errand.kind {
            ErrandKind::Copy { from: std::net::SocketAddr::V4(from) } => {
                let source = from.ip().to_bits().checked_sub(FIRST_ADDRESS);
                let source = source.and_then(|it| self.hosts.get(it as usize)?.image_disk.as_ref());
                source.is_some_and(|disk| disk.is_damaged)
            }
            _ => false,
        };
        let Some(disk) = self.host_mut(id).image_disk.as_mut() else { return };
        let plan = disk.plan.iter().filter(|plan| plan.errand.as_ref() == Some(&errand));
        let planned = plan.flat_map(ImagePlan::revisions).find(|it| it.is(&errand.image));
        let Some(revision) = planned.cloned() else { return };
        let outcome = match errand.kind {
            _ if disk.is_full => Outcome::HostFault("its disk is full".into()),
            ErrandKind::Probe { .. } if disk.unbootable.contains(&errand.image) => {
                Outcome::DoesNotBoot("Kernel panic".into())
            }
            ErrandKind::Probe { .. } => Outcome::Done,
            ErrandKind::Copy { .. } if is_source_damaged => Outcome::BadSource("damaged".into()),
            ErrandKind::Copy { .. } => {
                disk.stock.copies.push(errand.image.clone());
                disk.stock.whole.push(revision);
                Outcome::Done
            }
        };
        disk.stock.outcome = Some((errand, outcome));
        self.report_images(id);
    }

    fn report_images(&mut self, id: HostId) {
        let host = self.host_mut(id);
        let Some(ImageDisk { stock, plan: Some(plan), .. }) = &host.image_disk else { return };
        let offer = |id: BaseImage| {
            let manifest = &plan.revisions().find(|revision| revision.is(&id))?.manifest;
            Some(Image {
                name: id.name,
                os: manifest.os.as_str().into(),
                revision: id.build,
                mode: manifest.mode,
                shared: manifest.shared,
                groups: manifest.groups.iter().map(|group| group.as_str().into()).collect(),
                lends_kernel: true,
                is_resizable: true,
            })
        };
        let (images, stock) =
            (Vec::from_iter(plan.offer(stock).into_iter().filter_map(offer)), stock.clone());
        match std::mem::replace(&mut host.facts.images, images) == host.facts.images {
            true => self.report(id, HostToMaster::Stock(Box::new(stock))),
            false => self.greet_again(id),
        }
    }
}
