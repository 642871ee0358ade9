//! Orders and reports about a job's own image. Its name is resolved once for all of the job's
//! attempts, and once for all members of an array.

use topcluster_engine::{Event, HostId, HostOrder, Place};
use topcluster_model::{FixedImage, ImageSource, NodeId};
use topcluster_protocol::node::Failure;
use topcluster_protocol::own_image::{ImageReport, ImageTask};

use super::reasons::printable_end;
use crate::{Control, RecordKey};

/// A sweep may name another image for each member, and those need not agree on anything.
const MOST_REMEMBERED: usize = 64;

impl Control {
    /// Absent unless the order is about an image.
    pub fn image_task(&self, order: &HostOrder) -> Option<(Place, ImageTask)> {
        let address = |host: HostId| {
            let facts = self.engine.host(host).facts.as_ref()?;
            Some((facts.address?, facts.image_port?).into())
        };
        match *order {
            HostOrder::Resolve(place) => {
                let named =
                    self.engine.allocation(place.node.attempt)?.demand.needs.image.as_ref()?;
                let known = self.fixed_earlier(place.node, named).map(|image| &image.source);
                Some((place, ImageTask::Resolve(known.unwrap_or(named).clone())))
            }
            HostOrder::Fetch { place, from } => {
                let image = self.engine.allocation(place.node.attempt)?.image.clone()?;
                let most_mib = self.config.images.max_image_mib;
                Some((place, ImageTask::Fetch { image, from: from.and_then(address), most_mib }))
            }
            _ => None,
        }
    }

    fn fixed_earlier(&self, node: NodeId, named: &ImageSource) -> Option<&FixedImage> {
        let job = self.job_in(node.attempt)?;
        let array = job.array.and_then(|array| self.arrays.get(&array));
        let of_array = array.into_iter().flat_map(|array| &array.record.images);
        job.image.as_deref().into_iter().chain(of_array).find(|image| image.source.satisfies(named))
    }

    pub(super) fn image_said(
        &mut self,
        host: HostId,
        is_its_node: bool,
        node: NodeId,
        report: ImageReport,
    ) {
        let allocation = node.attempt;
        let event = match report {
            ImageReport::Ready { key, size_mib } => Event::ImageReady { host, node, key, size_mib },
            _ if !is_its_node => return,
            ImageReport::Progress(line) => {
                Event::ImageProgress { allocation, line: printable_end(&line) }
            }
            ImageReport::Resolved(image) => match self.fix(node, *image) {
                Some(image) => Event::ImageResolved { node, image },
                None => return,
            },
            ImageReport::Failed(Failure { reason, site_fault: true }) => {
                Event::NodeFaulted { node, reason: printable_end(&reason) }
            }
            ImageReport::Failed(Failure { reason, .. }) => {
                Event::Fail { allocation, reason: printable_end(&reason) }
            }
        };
        self.engine.handle(event);
    }

    /// The first answer stands.
    fn fix(&mut self, node: NodeId, found: FixedImage) -> Option<FixedImage> {
        let job = self.job_in(node.attempt)?;
        let (id, array, named) = (job.id, job.array, job.demand.needs.image.as_ref()?);
        if let Some(earlier) = self.fixed_earlier(node, named) {
            return Some(earlier.clone());
        }
        self.job_mut(id)?.image = Some(Box::new(found.clone()));
        if let Some(array) = array.and_then(|array| self.arrays.get_mut(&array))
            && array.record.images.len() < MOST_REMEMBERED
        {
            array.record.images.push(found.clone());
            let key = RecordKey::Array(array.record.id);
            self.changed(key);
        }
        Some(found)
    }
}
