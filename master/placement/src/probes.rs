//! Whom a node should probe, so that a few probes each find the groups.

use crate::{Random, Topology};

impl Topology {
    /// At most `most` peers for the node at `place` in `ring`, which lists the nodes that are up,
    /// with those that are likely to be near each other side by side.
    ///
    /// First come its leader and its neighbours in the ring if they are unmeasured, and for a
    /// leader other leaders. Random nodes fill the rest, and so reveal what has changed.
    pub fn probes(&self, ring: &[usize], place: usize, most: usize, seed: u64) -> Vec<usize> {
        let (node, latencies, mut random) = (ring[place], self.latencies(), Random::new(seed));
        let leader = self.group_of(node).map(|group| group.leader);
        let beside = [1, ring.len() - 1].map(|step| ring[(place + step) % ring.len()]);
        let unmeasured = leader.into_iter().chain(beside);
        let unmeasured = unmeasured.filter(|&peer| latencies.between(node, peer).is_none());
        let leaders = self.grouping().leaders_to_probe(latencies, node, most.div_ceil(2));
        // A member that has left its place is noticed only by measuring the old group again.
        let known = latencies.peers(node).iter().map(|peer| peer.0).collect();
        let again = random.sample(known, most / 4);
        let start = random.below(ring.len());
        let step = (ring.len() / most.max(1)).max(1);
        let any = (0..ring.len()).map(|turn| ring[(start + turn * step) % ring.len()]);

        let mut chosen = Vec::new();
        for peer in unmeasured.chain(leaders).chain(again).chain(any.take(2 * most)) {
            if chosen.len() < most && peer != node && !chosen.contains(&peer) {
                chosen.push(peer);
            }
        }
        chosen
    }
}
