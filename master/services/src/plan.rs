//! A plan for one hit rate, as `service plan` shows it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::planner::{Layout, Method, Planner, RoundRobin};
use crate::service::Service;
use crate::values::HitRate;

#[derive(Debug, Serialize)]
pub struct Plan {
    pub service: String,
    pub hit_rate: HitRate,
    pub method: Method,
    /// The instances that the hit rate calls for.
    pub needed: BTreeMap<String, u32>,
    /// By class of node: the counts that best fill one (eq. 14 and 15), before truncation.
    pub best_mix: BTreeMap<String, BTreeMap<String, f64>>,
    /// A lower bound on the number of nodes, within the file's limits.
    pub lower_bound: usize,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The response time with one instance of each component (eq. 2).
    pub unscaled_response_time_s: Option<f64>,
    /// What round robin achieves on the same nodes.
    pub round_robin: Outcome,
    /// What the plan assumes, and why it falls short where it does.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub nodes: Vec<PlannedNode>,
    /// Eq. 19.
    pub reliability: f64,
    /// The share of requests that are served.
    pub served: f64,
    /// The share served if only the weakest node is left, before it starts more instances.
    pub served_by_last_node: f64,
    /// Eq. 6. Absent if some component has no instance.
    pub response_time_s: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct PlannedNode {
    pub class: String,
    /// The node's load, where 1 is the threshold.
    pub load: f64,
    pub instances: BTreeMap<String, u32>,
}

/// Removes the floating-point error that would make a full node look overloaded.
pub(crate) fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6 + 0.0
}

fn share_served(capacity: f64, rate: f64) -> f64 {
    rounded(if rate > 0.0 { (capacity / rate).min(1.0) } else { f64::from(capacity > 0.0) })
}

impl Service {
    /// The default method is `Mix` if the file gives every load, and `Genetic` otherwise.
    pub fn plan(&self, hit_rate: HitRate, method: Option<Method>, seed: u64) -> Plan {
        let rate = hit_rate.per_second();
        let planner = Planner::new(self, method, |_, _| None);
        let pool = planner.pool(&[], planner.nodes_for(&[], rate));
        let layout = planner.place(&pool, rate, &[], &mut fastrand::Rng::with_seed(seed));
        let needed = self.instances_for(rate);
        let dealt = RoundRobin::default().place(&pool, &needed, &[]);
        let unknown: Vec<_> = self.unknown_loads().collect();
        let mix = |class: usize| {
            let mix = planner.mix(class).filter(|_| unknown.is_empty())?;
            Some((self.class_name(class), self.by_name(mix.iter().copied().map(rounded))))
        };
        let mut notes = self.shortfalls(&planner, &layout, rate);
        if !unknown.is_empty() {
            let unknown = unknown.join(", ");
            notes.push(format!("loads are assumed until they are measured, for: {unknown}"));
        }
        Plan {
            service: self.name.clone(),
            hit_rate,
            method: planner.method,
            best_mix: (0..self.classes.len().min(pool.nodes().len())).filter_map(mix).collect(),
            lower_bound: planner.lower_bound(&[], rate),
            outcome: self.outcome(&layout, rate),
            unscaled_response_time_s: self.response_time(rate, &vec![1.0; needed.len()]),
            round_robin: self.outcome(&dealt, rate),
            needed: self.by_name(needed),
            notes,
        }
    }

    fn class_name(&self, class: usize) -> String {
        self.classes[class].name.to_string()
    }

    fn outcome(&self, layout: &Layout, rate: f64) -> Outcome {
        let pool = layout.pool;
        let served = |nodes| share_served(self.capacity(&layout.effective(nodes)), rate);
        let node = |node: usize| PlannedNode {
            class: self.class_name(pool.classes[node]),
            load: rounded(layout.load(node)),
            instances: self.by_name(layout.counts[node].iter().copied()),
        };
        Outcome {
            nodes: pool.nodes().map(node).collect(),
            reliability: layout.reliability(),
            served: served(pool.nodes()),
            served_by_last_node: pool.nodes().map(|at| served(at..at + 1)).fold(1.0, f64::min),
            response_time_s: self.response_time(rate, &layout.effective(pool.nodes())),
        }
    }

    /// Why a layout lacks a component somewhere, or cannot serve every request.
    pub(crate) fn shortfalls(&self, planner: &Planner, layout: &Layout, rate: f64) -> Vec<String> {
        let pool = layout.pool;
        let too_small = |class: &usize| {
            pool.nodes().any(|node| pool.classes[node] == *class && pool.floor(node) == 0)
        };
        let explain = |class| {
            format!(
                "a node of class `{}` cannot serve alone: one of each component is a load of {}, \
                 and the threshold is {}",
                self.class_name(class),
                rounded(planner.loads[class].iter().sum()),
                self.threshold
            )
        };
        let mut notes: Vec<_> = (0..self.classes.len()).filter(too_small).map(explain).collect();
        let capacity = self.capacity(&layout.effective(pool.nodes()));
        if share_served(capacity, rate) < 1.0 && pool.nodes().len() >= self.nodes.max {
            notes.push(format!(
                "`max` allows {} nodes, which serve {capacity:.0} of {rate:.0} requests a second",
                self.nodes.max
            ));
        }
        notes
    }
}
