//! `topcluster place`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use topcluster_placement::{
    self as placement, Grouping, Method, Network, Node, Request, Threshold,
};

use crate::choices::explained;
use crate::error::{CliError, Result};
use crate::groups::{figure, read, refused};
use crate::output::{Format, note, printable};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Place {
    /// A matrix of latencies, labelled or bare, or `from,to,ms` rows
    matrix: PathBuf,
    /// How many nodes to choose
    #[arg(long, value_name = "M")]
    nodes: usize,
    #[arg(long, value_parser = explained(&METHODS), default_value = "auto")]
    method: Method,
    /// `node,time` rows: how long each node takes for one benchmark
    #[arg(long, value_name = "FILE")]
    benchmark: Option<PathBuf>,
    /// From 0, where only the benchmark counts, to 1, where only latency does
    #[arg(long, default_value_t = Request::new(0).lambda)]
    lambda: f64,
    /// How many spectral clusters to make
    #[arg(long, value_name = "K", default_value_t = Request::new(0).clusters)]
    clusters: usize,
    /// How far from the mean, as a factor, a node in a dense area may lie
    #[arg(long, default_value_t = Request::new(0).alpha)]
    alpha: f64,
    /// For `random`, and for the first starting point of the clustering
    #[arg(long, default_value_t)]
    seed: u64,
    /// Draw the matrix, ordered by group, with the chosen nodes marked
    #[arg(long, value_name = "FILE.svg")]
    svg: Option<PathBuf>,
}

const METHODS: [(&str, Method, &str); 5] = [
    ("auto", Method::Auto, "The best of `spectral` and a local search"),
    ("spectral", Method::Spectral, "`greedy` within the closest spectral clusters"),
    ("greedy", Method::Greedy, "Drop the node that is worst for the others, until M remain"),
    ("rank", Method::Rank, "The nodes that are best towards all others"),
    ("random", Method::Random, "Any nodes, as a baseline"),
];

#[derive(Serialize)]
struct Choice {
    nodes: Vec<Node>,
    /// The mean in the file's unit. An unmeasured pair counts as the worst measured one.
    mean_latency: f64,
    unmeasured_pairs: usize,
}

impl Place {
    pub(crate) fn execute(self, format: Format) -> Result<()> {
        let Self { nodes, method, lambda, clusters, alpha, seed, .. } = self;
        let network = read(&self.matrix, Network::read)?;
        let times = self.benchmark.map(|file| read(&file, |text| network.read_benchmark(text)));
        let times = times.transpose()?;
        if times.is_none() && lambda != Request::new(0).lambda && (0.0..1.0).contains(&lambda) {
            note("warning: without --benchmark only latency counts, whatever --lambda is");
        }
        let benchmark = times.as_deref();
        let request = Request { nodes, method, lambda, benchmark, clusters, alpha, seed };
        let latencies = &network.latencies;
        let chosen = placement::select(latencies, &request).map_err(refused(&self.matrix))?;
        if let Some(path) = &self.svg {
            let grouping = Grouping::new(latencies, Threshold::Gap, None);
            let svg = placement::clustered_svg(&network, &grouping, &chosen);
            std::fs::write(path, svg).map_err(CliError::unreadable(path))?;
        }
        let choice = Choice {
            nodes: chosen.iter().map(|&node| network.node(node)).collect(),
            mean_latency: latencies.mean_among(&chosen),
            unmeasured_pairs: latencies.unmeasured_among(&chosen),
        };
        Ok(format.print(&choice, describe)?)
    }
}

fn describe(choice: &Choice) -> String {
    let nodes: String = choice.nodes.iter().map(|it| printable(&it.to_string()) + "\n").collect();
    let gaps = match choice.unmeasured_pairs {
        0 => String::new(),
        pairs => format!(", counting {pairs} unmeasured pairs as the worst measured one"),
    };
    format!("{nodes}\nMean latency {}{gaps}", figure(choice.mean_latency))
}
