//! The queue of orders for each host's link.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc;
use topcluster_control::{LinkId, NodePlan};
use topcluster_engine::InstallOrder;
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::own_image::ImageTask;

/// A host that falls this far behind loses its link. Its next hello brings the open orders again.
const QUEUE: usize = 4096;

/// All but `Message` still need what is stored of their job.
pub(crate) enum Outgoing {
    Message(Box<MasterToHost>),
    Install(Box<NodePlan>, InstallOrder),
    Image(Box<NodePlan>, ImageTask),
    Launch(Box<NodePlan>),
    /// A launch, as the answer to this call for the next member.
    Next(Box<NodePlan>, u64),
}

#[derive(Clone, Default)]
pub(crate) struct Links(Arc<Mutex<Open>>);

#[derive(Default)]
struct Open {
    last: u64,
    queues: HashMap<LinkId, mpsc::Sender<Outgoing>>,
}

impl Links {
    pub(crate) fn open(&self) -> (LinkId, mpsc::Receiver<Outgoing>) {
        let (mut open, (sender, queue)) = (self.lock(), mpsc::channel(QUEUE));
        open.last += 1;
        let link = LinkId(open.last);
        open.queues.insert(link, sender);
        (link, queue)
    }

    pub(crate) fn close(&self, link: LinkId) {
        self.lock().queues.remove(&link);
    }

    pub(crate) fn send(&self, link: LinkId, outgoing: Outgoing) {
        let queues = &mut self.lock().queues;
        if queues.get(&link).is_some_and(|queue| queue.try_send(outgoing).is_err()) {
            queues.remove(&link);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.lock().queues.len()
    }

    /// A host must not lose its link to the replies that one of its nodes keeps asking for.
    pub(crate) fn is_crowded(&self, link: LinkId) -> bool {
        self.lock().queues.get(&link).is_none_or(|queue| queue.capacity() < QUEUE / 2)
    }

    fn lock(&self) -> MutexGuard<'_, Open> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_whose_host_does_not_read_is_closed_at_its_limit() {
        let links = Links::default();
        let (link, queue) = links.open();
        (0..2 * QUEUE)
            .for_each(|_| links.send(link, Outgoing::Message(Box::new(MasterToHost::Pong))));
        assert_eq!((queue.len(), queue.is_closed()), (QUEUE, true));
    }
}
