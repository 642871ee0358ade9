//! Getting a job's own image to each of its hosts, while the site converts it only once.
//!
//! ```text
//! rank 0: Resolving --+--> Fetching --> Obtaining
//! others: Blocked ----+      ^   a VM of the image is in the pool: straight to Obtaining
//!                     +--> Blocked, while another node fetches the image
//! ```

use topcluster_model::{FixedImage, ImageKey, NodeId};

use crate::node::Step;
use crate::{Allocation, Engine, HostId, Place};

impl Engine {
    /// Takes a virtual node that has no VM one step towards it.
    pub(super) fn provide(&mut self, alloc: &mut Allocation, rank: u32) {
        let place = alloc.place(rank);
        let key = match (&alloc.demand.needs.image, alloc.image_key()) {
            (None, _) => return self.obtain(alloc, rank, true),
            (_, None) if rank == 0 => return self.order(alloc, rank, Step::Resolving),
            (_, None) => return self.block(alloc, rank, alloc.id.node(0)),
            (_, Some(key)) => key,
        };
        let kind = self.kind_of_node(alloc, rank);
        if kind.is_some_and(|kind| self.best_vm(alloc, place.host, &kind).is_some()) {
            self.touch_image(place.host, &key, None);
            return self.obtain(alloc, rank, true);
        }
        let source = self.source_for(place.host, &key);
        match self.fetcher_to_await(place.host, &key, source.is_some()) {
            Some(fetcher) => self.block(alloc, rank, fetcher),
            None => {
                self.own_images.fetchers.entry(key).or_default().push(place);
                self.order(alloc, rank, Step::Fetching(source));
            }
        }
    }

    /// Hosts take turns, so each copy becomes a source for others.
    fn source_for(&self, host: HostId, key: &ImageKey) -> Option<HostId> {
        let holders = self.own_images.holders.get(key)?;
        let serves = |id: &&HostId| {
            let other = self.cluster.host(**id);
            other.connected && other.facts.as_ref().is_some_and(|it| it.image_port.is_some())
        };
        let others = holders.range(..host).rev().chain(holders.range(host..).rev());
        others.filter(|id| **id != host).find(serves).copied()
    }

    /// A host gets an image once, and a site converts it once.
    fn fetcher_to_await(&self, host: HostId, key: &ImageKey, has_source: bool) -> Option<NodeId> {
        let is_at_hand = has_source || self.has_image(host, key);
        let is_useful =
            |it: &&Place| it.host == host || !is_at_hand && self.cluster.host(it.host).connected;
        self.own_images.fetchers.get(key)?.iter().find(is_useful).map(|it| it.node)
    }

    pub(crate) fn image_resolved(&mut self, alloc: &mut Allocation, rank: u32, image: FixedImage) {
        if alloc.step(rank) == Some(&Step::Resolving) {
            self.stop_installing(alloc, rank);
            alloc.image = Some(image);
            self.provide(alloc, rank);
        }
    }

    pub(crate) fn image_ready(&mut self, alloc: &mut Allocation, rank: u32, host: HostId) {
        let node = alloc.nodes.get(rank as usize).filter(|node| node.host == host);
        // After a restored backup, the host may have been too busy fetching to take the earlier step.
        if node.is_some_and(|node| node.step == Step::Resolving) {
            return self.send_order(alloc, rank);
        }
        let since =
            node.filter(|node| matches!(node.step, Step::Fetching(_))).map(|node| node.since);
        let Some((since, key)) = since.zip(alloc.image_key()) else { return };
        self.stop_installing(alloc, rank);
        alloc.progress = None;
        self.touch_image(host, &key, Some(self.now - since));
        self.obtain(alloc, rank, true);
    }

    pub(super) fn stop_fetching(&mut self, alloc: &Allocation, rank: u32) {
        let (fetchers, node) = (&mut self.own_images.fetchers, alloc.id.node(rank));
        let Some(key) = alloc.image_key() else { return };
        fetchers.get_mut(&key).into_iter().for_each(|all| all.retain(|it| it.node != node));
        if fetchers.get(&key).is_some_and(Vec::is_empty) {
            fetchers.remove(&key);
        }
    }
}
