//! Keeps a job's nodes at a barrier until all have reached it.
//!
//! Nothing here is stored: after a restart each node says again where it is.

use std::ops::Range;

use rustc_hash::FxHashMap;
use topcluster_engine::AllocationId;
use topcluster_model::NodeId;

#[derive(Default)]
pub(crate) struct Barriers(FxHashMap<AllocationId, Progress>);

struct Progress {
    /// The latest barrier that each rank has reached, and that all have.
    reached: Vec<u32>,
    passed: u32,
    ports: Vec<u16>,
}

/// These ranks may pass this barrier.
#[derive(Debug, PartialEq)]
pub(super) struct Pass {
    pub(super) ranks: Range<u32>,
    pub(super) barrier: u32,
    pub(super) ports: Vec<u16>,
}

impl Barriers {
    /// A node whose payload has started is past every barrier.
    pub(super) const ALL: u32 = u32::MAX;

    pub(super) fn reach(
        &mut self,
        node: NodeId,
        nodes: usize,
        barrier: u32,
        port: u16,
    ) -> Option<Pass> {
        let fresh = || Progress { reached: vec![0; nodes], passed: 0, ports: vec![0; nodes] };
        let progress = self.0.entry(node.attempt).or_insert_with(fresh);
        let rank = node.rank as usize;
        let reached = progress.reached.get_mut(rank)?;
        *reached = barrier.max(*reached);
        if barrier != Self::ALL {
            progress.ports[rank] = port;
        }
        let all_reached = progress.reached.iter().copied().min()?;
        let (ranks, barrier) = if all_reached > progress.passed {
            progress.passed = all_reached;
            (0..nodes as u32, all_reached)
        } else if barrier <= progress.passed {
            (node.rank..node.rank + 1, barrier)
        } else {
            return None;
        };
        Some(Pass { ranks, barrier, ports: progress.ports.clone() })
    }

    pub(crate) fn forget(&mut self, allocation: AllocationId) {
        self.0.remove(&allocation);
    }
}

#[cfg(test)]
mod tests {
    use topcluster_model::AttemptId;

    use super::*;

    fn node(attempt: &str, rank: u32) -> NodeId {
        attempt.parse::<AttemptId>().unwrap().node(rank)
    }

    #[test]
    fn all_pass_when_the_last_arrives_and_one_that_asks_again_passes_alone() {
        let mut barriers = Barriers::default();
        assert_eq!(barriers.reach(node("1.1", 0), 2, 1, 80), None);
        let pass = barriers.reach(node("1.1", 1), 2, 1, 81);
        assert_eq!(pass, Some(Pass { ranks: 0..2, barrier: 1, ports: vec![80, 81] }));
        assert_eq!(barriers.reach(node("1.1", 1), 2, 1, 81).unwrap().ranks, 1..2);
    }

    #[test]
    fn after_a_restart_a_node_that_missed_its_pass_follows_those_ahead() {
        let mut barriers = Barriers::default();
        assert_eq!(barriers.reach(node("1.1", 0), 2, Barriers::ALL, 0), None);
        assert_eq!(barriers.reach(node("1.1", 1), 2, 3, 81).unwrap().barrier, 3);
    }

    #[test]
    fn a_new_attempt_starts_from_nothing() {
        let mut barriers = Barriers::default();
        barriers.reach(node("1.1", 0), 2, 1, 80);
        assert_eq!(barriers.reach(node("1.2", 1), 2, 1, 81), None);
    }
}
