//! Which peers a node should probe, so that a few probes from each node find the groups.

use fastrand::Rng;
use itertools::Itertools;

use crate::topology::Topology;

impl Topology {
    /// At most `most` peers for the node at `place` in `ring`, which lists the nodes that are up,
    /// with those that are likely to be near each other side by side.
    ///
    /// First come its leader and its neighbours in the ring if they are unmeasured, and for a
    /// leader other leaders. Random nodes fill the rest, and so reveal what has changed.
    pub fn probes(&self, ring: &[usize], place: usize, most: usize, seed: u64) -> Vec<usize> {
        let (node, latencies, mut random) = (ring[place], self.latencies(), Rng::with_seed(seed));
        let leader = self.group_of(node).map(|group| group.leader);
        let beside = [1, ring.len() - 1].map(|step| ring[(place + step) % ring.len()]);
        let unmeasured = leader.into_iter().chain(beside);
        let unmeasured = unmeasured.filter(|&peer| latencies.between(node, peer).is_none());
        let leaders = self.grouping().leaders_to_probe(latencies, node, most.div_ceil(2));
        // A host that was moved is noticed only by measuring its old peers again.
        let known = latencies.peers(node).iter().map(|peer| peer.0);
        let again = random.choose_multiple(known, most / 4);
        let start = random.usize(..ring.len());
        let step = (ring.len() / most.max(1)).max(1);
        let any = (0..ring.len()).map(|turn| ring[(start + turn * step) % ring.len()]);

        let peers = unmeasured.chain(leaders).chain(again).chain(any.take(2 * most));
        peers.filter(|&peer| peer != node).unique().take(most).collect()
    }
}
