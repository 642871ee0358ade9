//! Collectives as rounds of messages, by the classic algorithms.

use crate::model::Collective;

/// What one rank sends and receives in one round. It waits for both before the next round.
#[derive(Default)]
pub(super) struct Round {
    pub(super) to: Option<usize>,
    pub(super) from: Option<usize>,
    /// How many times the collective's `bytes` it sends.
    pub(super) blocks: usize,
}

impl Round {
    /// This rank's part in one message between two ranks.
    fn pass(rank: usize, from: usize, to: usize, blocks: usize) -> Self {
        Self { to: (rank == from).then_some(to), from: (rank == to).then_some(from), blocks }
    }

    fn both(to: usize, from: usize) -> Self {
        Self { to: Some(to), from: Some(from), blocks: 1 }
    }
}

/// Returns `None` after the last round.
pub(super) fn round(
    kind: Collective,
    rank: usize,
    size: usize,
    root: usize,
    number: u32,
) -> Option<Round> {
    let shift = |by: usize| Round::both((rank + by) % size, (rank + size - by) % size);
    let is_early = (number as usize) < size - 1;
    match kind {
        Collective::Barrier => (number < levels(size)).then(|| shift(1 << number)),
        Collective::Allgather => is_early.then(|| shift(1)),
        Collective::Alltoall => is_early.then(|| shift(number as usize + 1)),
        Collective::Allreduce => recursive_doubling(rank, size, number),
        Collective::Broadcast | Collective::Scatter | Collective::Reduce | Collective::Gather => {
            let round = binomial_tree(kind, (rank + size - root) % size, size, number)?;
            let absolute = |relative| (relative + root) % size;
            Some(Round { to: round.to.map(absolute), from: round.from.map(absolute), ..round })
        }
    }
}

fn levels(size: usize) -> u32 {
    size.next_power_of_two().ilog2()
}

/// Rank 0 is the root of the tree.
fn binomial_tree(kind: Collective, rank: usize, size: usize, number: u32) -> Option<Round> {
    let from_last = levels(size).checked_sub(number + 1)?;
    let is_outward = matches!(kind, Collective::Broadcast | Collective::Scatter);
    let span = 1 << if is_outward { from_last } else { number };
    let (parent, child) = (rank & !span, rank | span);
    if !rank.is_multiple_of(span) || child >= size {
        return Some(Round::default());
    }
    let blocks = match kind {
        Collective::Scatter | Collective::Gather => span.min(size - child),
        _ => 1,
    };
    let (from, to) = if is_outward { (parent, child) } else { (child, parent) };
    Some(Round::pass(rank, from, to, blocks))
}

/// Ranks beyond a power of two are paired off: the even one of a pair hands over its data first,
/// and is given the result last.
fn recursive_doubling(rank: usize, size: usize, number: u32) -> Option<Round> {
    let doublings = size.ilog2();
    let pairs = size - (1 << doublings);
    let is_paired = rank < 2 * pairs;
    let (even, odd) = (rank & !1, rank | 1);
    if number > doublings + 1 || size == 1 {
        return None;
    }
    let is_handover = number == 0 || number == doublings + 1;
    Some(if is_paired && is_handover {
        if number == 0 { Round::pass(rank, even, odd, 1) } else { Round::pass(rank, odd, even, 1) }
    } else if is_handover || is_paired && rank == even {
        Round::default()
    } else {
        let place = (if is_paired { rank / 2 } else { rank - pairs }) ^ (1 << (number - 1));
        let partner = if place < pairs { place * 2 + 1 } else { place + pairs };
        Round::both(partner, partner)
    })
}
