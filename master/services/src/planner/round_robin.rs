//! The baseline: each new instance goes to the next node that has room, and none ever moves.

use super::layout::{Counts, Layout, Pool};

#[derive(Default)]
pub(crate) struct RoundRobin {
    turn: usize,
}

impl RoundRobin {
    /// An instance for which no node has room is not started.
    pub(crate) fn place<'a>(
        &mut self,
        pool: &'a Pool,
        needed: &[u32],
        before: &[Counts],
    ) -> Layout<'a> {
        let mut layout = Layout::of(pool, before);
        let size = pool.nodes().len();
        for (component, needed) in needed.iter().enumerate() {
            let surplus = layout.total(component).saturating_sub(*needed);
            let stopped = self.deal(size, surplus, |node| layout.counts[node][component]);
            pool.nodes().for_each(|node| layout.remove(node, component, stopped[node]));
        }
        // Components grow side by side, so that the first does not take all the room.
        let stages = needed.iter().copied().max().unwrap_or(1).div_ceil(size as u32);
        let stages = u64::from(stages.min(64));
        for stage in 1..=stages {
            for (component, needed) in needed.iter().enumerate() {
                let due = (u64::from(*needed) * stage).div_ceil(stages) as u32;
                let lacking = due.saturating_sub(layout.total(component));
                let started = self.deal(size, lacking, |node| layout.room(node, component));
                pool.nodes().for_each(|node| layout.add(node, component, started[node]));
            }
        }
        layout
    }

    /// How many each of `size` nodes gets when `count` are dealt in turn, up to its `limit`.
    fn deal(&mut self, size: usize, mut count: u32, limit: impl Fn(usize) -> u32) -> Vec<u32> {
        let mut dealt = vec![0; size];
        let mut passed = 0;
        let mut rounds = 1;
        for step in 0.. {
            if count == 0 || passed == size {
                break;
            }
            if step % size == 0 {
                rounds = (count / size as u32).max(1);
            }
            let node = self.turn % size;
            let taken = rounds.min(count).min(limit(node) - dealt[node]);
            dealt[node] += taken;
            count -= taken;
            passed = if taken == 0 { passed + 1 } else { 0 };
            self.turn = node + 1;
        }
        dealt
    }
}
