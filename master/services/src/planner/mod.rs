//! How many nodes, and which instances on each.
//!
//! ```text
//! hit rate -> instances -> nodes -> by the mix (known loads)   -> repair -> layout
//!                                   or genetic (unknown loads)
//! ```

mod cost;
mod genetic;
mod layout;
mod mix;
mod packing;
mod placement;
mod repair;
mod round_robin;

use std::cell::OnceCell;

use serde::Serialize;

pub(crate) use layout::{Counts, Layout, Pool};
pub(crate) use round_robin::RoundRobin;

use crate::service::Service;
use cost::Costs;

const BISECTIONS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// Fill each node towards its best mix, which takes known loads.
    Mix,
    /// Move groups of instances about, and look only at the nodes' loads that result.
    Genetic,
}

pub(crate) struct Planner<'a> {
    service: &'a Service,
    pub(crate) method: Method,
    /// By class, then by component.
    pub(crate) loads: Vec<Vec<f64>>,
    mixes: Vec<OnceCell<Option<Vec<f64>>>>,
}

impl<'a> Planner<'a> {
    /// `measured` gives an instance's load by class and component, where the file gives none.
    pub(crate) fn new(
        service: &'a Service,
        method: Option<Method>,
        measured: impl Fn(usize, usize) -> Option<f64>,
    ) -> Self {
        let components = service.components.len();
        let on_class = |class: usize| {
            let known = |index| service.stated_load(class, index).or(measured(class, index));
            let assumed = service.assumed_load(class);
            (0..components).map(|index| known(index).unwrap_or(assumed)).collect()
        };
        let fitting =
            if service.unknown_loads().next().is_some() { Method::Genetic } else { Method::Mix };
        Self {
            service,
            method: method.unwrap_or(fitting),
            loads: (0..service.classes.len()).map(on_class).collect(),
            mixes: vec![OnceCell::new(); service.classes.len()],
        }
    }

    /// Eq. 14 and 15. `None` where one of each component is already too much.
    pub(crate) fn mix(&self, class: usize) -> Option<&[f64]> {
        self.mixes[class].get_or_init(|| mix::best(self.service, &self.loads[class])).as_deref()
    }

    /// `size` nodes: first those of the classes `present`, then the file's classes in turn.
    pub(crate) fn pool(&self, present: &[usize], size: usize) -> Pool {
        let class = |node: usize| present.get(node).copied().unwrap_or(node % self.loads.len());
        Pool::new(self.service.threshold, (0..size).map(class).collect(), &self.loads)
    }

    /// The fewest nodes that would suffice if instances could be split, up to the file's `max`.
    pub(crate) fn lower_bound(&self, present: &[usize], hit_rate: f64) -> usize {
        let needed = self.service.instances_for(hit_rate);
        let could_fit = |size| packing::relax(&self.pool(present, size), &needed, 0.0).is_some();
        least(self.service.nodes.min, self.service.nodes.max, could_fit)
    }

    pub(crate) fn nodes_for(&self, present: &[usize], hit_rate: f64) -> usize {
        let needed = self.service.instances_for(hit_rate);
        let fits = |size| packing::pack(&self.pool(present, size), &needed).is_some();
        least(self.lower_bound(present, hit_rate), self.service.nodes.max, fits)
    }

    /// Serves as much of the hit rate as these nodes can, and changes little of `before`.
    pub(crate) fn place<'p>(
        &self,
        pool: &'p Pool,
        hit_rate: f64,
        before: &[Counts],
        random: &mut fastrand::Rng,
    ) -> Layout<'p> {
        let mut layout = Layout::of(pool, before);
        if pool.classes.is_empty() {
            return layout;
        }
        let (needed, packed) = self.affordable(pool, hit_rate);
        let totals = pool.totals(&needed);
        let costs = Costs::new(self.service, pool);
        match self.method {
            Method::Mix => {
                let mixes: Vec<_> = pool.classes.iter().map(|class| self.mix(*class)).collect();
                placement::by_mix(&mut layout, &totals, &mixes, &costs);
            }
            Method::Genetic => {
                placement::resize(&mut layout, &totals, |it, node, at| {
                    costs.of_instance(it, node, at)
                });
                layout = genetic::evolve(layout, &costs, random);
            }
        }
        repair::repair(&mut layout);
        // Nearly full nodes can defeat single moves. The packing fits, though it moves more.
        packed.filter(|_| layout.overloaded().next().is_some()).unwrap_or(layout)
    }

    /// The instances for the hit rate, or for the greatest part of it that fits.
    fn affordable<'p>(&self, pool: &'p Pool, hit_rate: f64) -> (Counts, Option<Layout<'p>>) {
        let attempt = |rate| {
            let needed = self.service.instances_for(rate);
            let packed = packing::pack(pool, &needed);
            (needed, packed)
        };
        let whole = attempt(hit_rate);
        if whole.1.is_some() {
            return whole;
        }
        let (mut best, mut refused) = (attempt(0.0), whole.0);
        let (mut low, mut high) = (0.0, hit_rate);
        for _ in 0..BISECTIONS {
            let middle = f64::midpoint(low, high);
            match self.service.instances_for(middle) {
                needed if needed == best.0 => low = middle,
                needed if needed == refused => high = middle,
                _ => match attempt(middle) {
                    (needed, None) => (high, refused) = (middle, needed),
                    fitting => (low, best) = (middle, fitting),
                },
            }
        }
        best
    }
}

/// The first number in `from..limit` that is enough, or else `limit`. Small numbers are tried
/// first, since they are cheap to check.
fn least(from: usize, limit: usize, is_enough: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (from, from);
    while high < limit && !is_enough(high) {
        (low, high) = (high + 1, (2 * high + 1 - from).min(limit));
    }
    low + Vec::from_iter(low..high).partition_point(|size| !is_enough(*size))
}
