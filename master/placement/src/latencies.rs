//! The measured pairs of a network, stored in proportion to their number.

#[derive(Clone, Debug, Default)]
pub struct Latencies {
    /// For each node, its measured peers in ascending order.
    rows: Vec<Vec<(usize, f64)>>,
    worst: f64,
}

impl Latencies {
    /// Takes `(from, to, latency)` samples. Repeats are averaged, and then the two directions. A
    /// sample that is negative, not finite, or not between two of the nodes is left out.
    pub fn new(nodes: usize, samples: impl IntoIterator<Item = (usize, usize, f64)>) -> Self {
        let samples = samples.into_iter();
        // Reserve a quarter more than the mean row, so that few rows are moved as they grow.
        let room = samples.size_hint().0 * 5 / 2 / nodes.max(1);
        let mut rows: Vec<_> = (0..nodes).map(|_| Vec::with_capacity(room)).collect();
        // Until the directions are averaged, a peer's lowest bit tells them apart.
        for (from, to, latency) in samples {
            if from != to && from.max(to) < nodes && latency.is_finite() && latency >= 0.0 {
                rows[from].push((2 * to + 1, latency));
                rows[to].push((2 * from, latency));
            }
        }
        for row in &mut rows {
            row.sort_unstable_by_key(|&(way, _)| way);
            average_repeats(row);
            row.iter_mut().for_each(|(way, _)| *way /= 2);
            average_repeats(row);
        }
        let worst = rows.iter().flatten().map(|&(_, latency)| latency).fold(0.0, f64::max);
        Self { rows, worst }
    }

    pub fn nodes(&self) -> usize {
        self.rows.len()
    }

    pub fn between(&self, a: usize, b: usize) -> Option<f64> {
        let row = self.peers(a);
        row.binary_search_by_key(&b, |&(peer, _)| peer).ok().map(|index| row[index].1)
    }

    pub fn peers(&self, node: usize) -> &[(usize, f64)] {
        self.rows.get(node).map_or(&[], Vec::as_slice)
    }

    /// Each measured pair once, the lower node first.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        self.rows.iter().enumerate().flat_map(|(a, row)| {
            let later = &row[row.partition_point(|&(b, _)| b < a)..];
            later.iter().map(move |&(b, latency)| (a, b, latency))
        })
    }

    /// The greatest measured latency.
    pub fn worst(&self) -> f64 {
        self.worst
    }

    /// The mean over all pairs of the nodes. An unmeasured pair counts as the worst measured one.
    pub fn mean_among(&self, nodes: &[usize]) -> f64 {
        let (sum, unmeasured) = self.total_among(nodes);
        (sum + unmeasured as f64 * self.worst) / pairs_of(nodes.len()).max(1) as f64
    }

    /// The mean over the measured pairs of the nodes, if there are any.
    pub(crate) fn measured_mean_among(&self, nodes: &[usize]) -> Option<f64> {
        let (sum, unmeasured) = self.total_among(nodes);
        let measured = pairs_of(nodes.len()) - unmeasured;
        (measured > 0).then(|| sum / measured as f64)
    }

    pub fn unmeasured_among(&self, nodes: &[usize]) -> usize {
        self.total_among(nodes).1
    }

    fn total_among(&self, nodes: &[usize]) -> (f64, usize) {
        let members: rustc_hash::FxHashSet<_> = nodes.iter().collect();
        let (mut sum, mut unmeasured) = (0.0, pairs_of(nodes.len()));
        for &a in nodes {
            let later = self.peers(a).iter().filter(|(b, _)| a < *b && members.contains(b));
            for (_, latency) in later {
                sum += latency;
                unmeasured = unmeasured.saturating_sub(1);
            }
        }
        (sum, unmeasured)
    }
}

pub(crate) fn pairs_of(nodes: usize) -> usize {
    nodes * nodes.saturating_sub(1) / 2
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, n), value| (sum + value, n + 1.0));
    sum / f64::max(count, 1.0)
}

fn average_repeats(sorted: &mut Vec<(usize, f64)>) {
    let mut count = 1.0;
    sorted.dedup_by(|next, kept| {
        let is_repeat = next.0 == kept.0;
        count = if is_repeat { count + 1.0 } else { 1.0 };
        if is_repeat {
            kept.1 += (next.1 - kept.1) / count;
        }
        is_repeat
    });
}
