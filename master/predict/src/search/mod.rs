//! Finds the hosts on which a model best meets a request.
//!
//! Hosts are sorted into classes by latency and then by speed under their load, and layouts
//! that differ only within classes are simulated once. If that still leaves too many, the scaling
//! curves of a few layouts are surveyed, and the search goes on around the best so far.

mod candidates;
mod classes;
mod partition;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use topcluster_model::sizing::{Counts, Request, Target};

use crate::error::{Cause, Result};
use crate::model::Model;
use crate::network::Network;
use crate::simulator::{Options, Share, simulate};
use candidates::Candidates;
use classes::{Layout, Order, Space};

const MAX_SIMULATIONS: usize = 200;
/// One simulation is kept for the base of efficiency.
const MAX_CONFIGURATIONS: usize = MAX_SIMULATIONS - 1;
const MAX_SURVEYED: usize = 100;
/// On a larger site the spare simulations would cover too few orders to matter.
const MOST_HOSTS_REORDERED: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Configuration {
    pub shares: Vec<Share>,
    pub processes: u32,
    pub seconds: f64,
    pub core_hours: f64,
    /// Speed-up over the model's smallest size, for each process.
    pub efficiency: f64,
    pub meets_deadline: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The best configuration, or the fastest if none meets the deadline.
    pub chosen: Configuration,
    /// The configurations that were simulated, sorted by size.
    pub evaluated: Vec<Configuration>,
    pub simulations: usize,
    /// Whether every class of layouts was simulated.
    pub is_exhaustive: bool,
    /// Whether the time budget ended the search.
    pub is_cut_short: bool,
}

pub fn search(
    model: &Model,
    network: &Network,
    request: &Request,
    budget: Duration,
) -> Result<Outcome> {
    let options = Options::within(budget);
    let admits = |size| options.check_clock().is_ok() && model.admits(size);
    let space = Space::new(network, request, admits);
    options.check_clock()?;
    let mut search =
        Search { model, space: &space, options, seen: HashSet::new(), tried: Vec::new() };
    let base = search.base();
    let all = space.enumerate(MAX_CONFIGURATIONS);
    let end = match &all {
        Some(all) => search.try_all(all),
        None => search.explore(),
    };
    let is_cut_short = match end {
        Err(error) if error.cause != Cause::OutOfTime || search.tried.is_empty() => {
            return Err(error);
        }
        end => end.is_err(),
    };
    let mut evaluated: Vec<_> = search.tried.into_iter().map(|tried| tried.result).collect();
    evaluated.sort_by(|a, b| {
        let size = |it: &Configuration| (it.processes, it.shares.len());
        size(a).cmp(&size(b)).then(a.seconds.total_cmp(&b.seconds))
    });
    let work = |it: &Configuration| f64::from(it.processes) * it.seconds;
    let base = base.or(evaluated.first().map(work)).unwrap_or_default();
    for it in &mut evaluated {
        it.efficiency = if it.seconds > 0.0 { base / work(it) } else { 1.0 };
    }
    let chosen = evaluated.iter().min_by_key(|it| rank(it, request.target)).cloned();
    let chosen = chosen.ok_or_else(|| nothing_fits(&space).at(0))?;
    let (simulations, is_exhaustive) = (evaluated.len() + 1, all.is_some() && !is_cut_short);
    Ok(Outcome { chosen, evaluated, simulations, is_exhaustive, is_cut_short })
}

/// A lower rank is better. Figures that differ only by rounding tie.
fn rank(it: &Configuration, target: Target) -> impl Ord + use<> {
    let rounded = |figure: f64| (figure.ln() * 1e6).round() as i64;
    let figure = match target {
        Target::Efficiency if it.meets_deadline => f64::from(it.processes) * it.seconds,
        Target::Cost if it.meets_deadline => it.core_hours,
        _ => it.seconds,
    };
    (!it.meets_deadline, rounded(figure), rounded(it.seconds), it.processes, it.shares.len())
}

fn nothing_fits(Space { network, request, is_narrowed, .. }: &Space) -> Cause {
    let Request { nodes, processes, per_node, .. } = request;
    let cpus = || network.hosts.iter().map(|host| host.cpus);
    Cause::NothingFits(format!(
        "no configuration has {nodes} nodes, {processes} processes and {per_node} on each node{}; \
         there are {} hosts with {} CPUs, and at most {} on one",
        if *is_narrowed { " and meets the model's <require>" } else { "" },
        network.hosts.len(),
        cpus().sum::<u32>(),
        cpus().max().unwrap_or(0),
    ))
}

struct Search<'a> {
    model: &'a Model,
    space: &'a Space<'a>,
    options: Options,
    seen: HashSet<Layout>,
    tried: Vec<Tried>,
}

struct Tried {
    layout: Layout,
    result: Configuration,
    is_explored: bool,
}

impl Search<'_> {
    /// Process-seconds at the model's smallest size on the fastest hosts. The request may not
    /// include that size, so a failure there is not the request's.
    fn base(&self) -> Option<f64> {
        let network = self.space.network;
        let size = (1..=*self.space.sizes.first()?).find(|size| self.model.admits(*size))?;
        let request = Request { processes: Counts(vec![size..=size]), ..Request::default() };
        let space = Space::new(network, &request, |_| true);
        let smallest = Candidates::new(&space).fastest(size)?;
        let now = Instant::now();
        let give_up_at = self.options.give_up_at.map(|end| now + (end - now) / 4);
        let options = Options { give_up_at, ..self.options };
        let simulation =
            simulate(self.model, network, &space.shares(&smallest.first_order()), options).ok()?;
        Some(simulation.seconds * f64::from(size))
    }

    fn evaluate(&mut self, layout: &Layout) -> Result<()> {
        if self.tried.len() == MAX_CONFIGURATIONS || !self.seen.insert(layout.clone()) {
            return Ok(());
        }
        self.evaluate_in(layout, &layout.first_order())
    }

    fn evaluate_in(&mut self, layout: &Layout, order: &Order) -> Result<()> {
        let Space { network, request, .. } = self.space;
        let shares = self.space.shares(order);
        let seconds = simulate(self.model, network, &shares, self.options)?.seconds;
        let charged =
            |it: &Share| if request.exclusive { network.hosts[it.host].cpus } else { it.processes };
        let result = Configuration {
            processes: layout.processes(),
            seconds,
            core_hours: f64::from(shares.iter().map(charged).sum::<u32>()) * seconds / 3600.0,
            efficiency: 0.0,
            meets_deadline: request.deadline.is_none_or(|deadline| seconds <= deadline),
            shares,
        };
        self.tried.push(Tried { layout: layout.clone(), result, is_explored: false });
        Ok(())
    }

    /// Spare simulations go to other orders of the ranks, for the best layouts first.
    fn try_all(&mut self, all: &[Layout]) -> Result<()> {
        all.iter().try_for_each(|layout| self.evaluate(layout))?;
        let Space { network, request, .. } = self.space;
        if request.uniform || network.hosts.len() > MOST_HOSTS_REORDERED {
            return Ok(());
        }
        self.tried.sort_by_key(|tried| rank(&tried.result, request.target));
        let best: Vec<_> = self.tried.iter().map(|tried| tried.layout.clone()).collect();
        for layout in &best {
            let others = std::iter::successors(layout.first_order().next(), Order::next);
            for order in others.take(MAX_CONFIGURATIONS - self.tried.len()) {
                self.evaluate_in(layout, &order)?;
            }
        }
        Ok(())
    }

    fn explore(&mut self) -> Result<()> {
        let candidates = Candidates::new(self.space);
        for layout in candidates.survey() {
            self.evaluate(&layout)?;
            if self.tried.len() == MAX_SURVEYED {
                break;
            }
        }
        let target = self.space.request.target;
        while self.tried.len() < MAX_CONFIGURATIONS {
            let sizes: Vec<_> = self.tried.iter().map(|tried| tried.result.processes).collect();
            let open = self.tried.iter_mut().filter(|tried| !tried.is_explored);
            let Some(best) = open.min_by_key(|tried| rank(&tried.result, target)) else { break };
            best.is_explored = true;
            for layout in candidates.around(&best.layout, &sizes) {
                self.evaluate(&layout)?;
            }
        }
        Ok(())
    }
}
