//! Collectives as rounds of messages, by the classic algorithms.

use crate::model::Collective;

/// What one rank does in one round. It waits for both before the next.
#[derive(Default)]
pub(super) struct Round {
    pub(super) to: Option<usize>,
    pub(super) from: Option<usize>,
    /// How many times the collective's `bytes` it sends.
    pub(super) blocks: usize,
}

impl Round {
    fn send(to: usize, blocks: usize) -> Self {
        Self { to: Some(to), from: None, blocks }
    }

    fn receive(from: usize) -> Self {
        Self { from: Some(from), ..Self::default() }
    }

    fn both(to: usize, from: usize) -> Self {
        Self { to: Some(to), from: Some(from), blocks: 1 }
    }
}

/// Absent after the last round.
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

/// With rank 0 as the root.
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
    Some(if rank == from { Round::send(to, blocks) } else { Round::receive(from) })
}

/// Ranks beyond a power of two are paired off: the even one of a pair hands over its data first,
/// and is given the result last.
fn recursive_doubling(rank: usize, size: usize, number: u32) -> Option<Round> {
    let doublings = size.ilog2();
    let pairs = size - (1 << doublings);
    let is_paired = rank < 2 * pairs;
    let sits_out = is_paired && rank.is_multiple_of(2);
    let is_last = number == doublings + 1;
    Some(if number > doublings + 1 || size == 1 {
        return None;
    } else if number == 0 || is_last {
        match (is_paired, sits_out != is_last) {
            (false, _) => Round::default(),
            (true, true) => Round::send(rank ^ 1, 1),
            (true, false) => Round::receive(rank ^ 1),
        }
    } else if sits_out {
        Round::default()
    } else {
        let place = (if is_paired { rank / 2 } else { rank - pairs }) ^ (1 << (number - 1));
        let partner = if place < pairs { place * 2 + 1 } else { place + pairs };
        Round::both(partner, partner)
    })
}
