//! What to choose and by which method, and the limits on both.

/// The most nodes for which a matrix of all pairs is built.
pub(super) const MAX_DENSE: usize = 4096;
const MAX_CLUSTERS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// The best of `Spectral` and a local search.
    #[default]
    Auto,
    /// `Greedy` within the closest spectral clusters.
    Spectral,
    /// Drops the node that is worst for the others, until few enough remain.
    Greedy,
    /// The nodes that are best towards all others.
    Rank,
    Random,
}

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub nodes: usize,
    pub method: Method,
    /// From 0, where only computing power counts, to 1, where only latency does.
    pub lambda: f64,
    /// Each node's time for one benchmark. Without it only latency counts.
    pub benchmark: Option<&'a [f64]>,
    /// How many spectral clusters to make.
    pub clusters: usize,
    /// A node is in a dense area if its spectral coordinates are within this factor of the mean.
    pub alpha: f64,
    pub seed: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SelectError {
    #[error("cannot choose {wanted} of {available} nodes")]
    Count { wanted: usize, available: usize },
    #[error("at most {MAX_DENSE} nodes can be chosen")]
    TooManyWanted,
    #[error("this method takes at most {MAX_DENSE} nodes, and there are {0}; `auto` takes more")]
    TooLarge(usize),
    #[error("lambda must be from 0 to 1")]
    Lambda,
    #[error("alpha must be at least 1")]
    Alpha,
    #[error("the number of clusters must be from 2 to {MAX_CLUSTERS}")]
    Clusters,
    #[error("each node needs one finite benchmark time")]
    Benchmark,
}

impl Request<'_> {
    pub fn new(nodes: usize) -> Self {
        let method = Method::Auto;
        Self { nodes, method, lambda: 0.5, benchmark: None, clusters: 4, alpha: 5.0, seed: 0 }
    }

    pub(super) fn check(&self, available: usize) -> Result<(), SelectError> {
        let is_whole =
            |times: &[f64]| times.len() == available && times.iter().all(|t| t.is_finite());
        let takes_any_size = matches!(self.method, Method::Auto | Method::Random);
        let is_available = (1..=available).contains(&self.nodes);
        let rules = [
            (is_available, SelectError::Count { wanted: self.nodes, available }),
            (self.nodes <= MAX_DENSE, SelectError::TooManyWanted),
            (takes_any_size || available <= MAX_DENSE, SelectError::TooLarge(available)),
            ((0.0..=1.0).contains(&self.lambda), SelectError::Lambda),
            (self.alpha >= 1.0, SelectError::Alpha),
            ((2..=MAX_CLUSTERS).contains(&self.clusters), SelectError::Clusters),
            (self.benchmark.is_none_or(is_whole), SelectError::Benchmark),
        ];
        rules.into_iter().try_for_each(|(holds, error)| holds.then_some(()).ok_or(error))
    }
}
