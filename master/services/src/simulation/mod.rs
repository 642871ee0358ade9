//! A day of traffic, on which the planner and round robin get the same nodes at the same times.

mod traffic;

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;

use traffic::DAY_S;
pub use traffic::Traffic;

use crate::forecast::Forecast;
use crate::plan::rounded;
use crate::planner::{Counts, Layout, Method, Planner, RoundRobin};
use crate::recent_peak::RecentPeak;
use crate::service::Service;
use crate::values::HitRate;

const STEP_S: u32 = 300;

#[derive(Clone, Copy, Debug)]
pub struct DayOptions {
    pub traffic: Traffic,
    pub peak: HitRate,
    pub method: Option<Method>,
    /// Without a forecast, nodes are requested only once they are needed.
    pub forecast: bool,
    pub seed: u64,
}

#[derive(Debug, Serialize)]
pub struct Day {
    pub traffic: Traffic,
    pub step_s: u32,
    /// The hit rate and the number of nodes have one entry for each step.
    pub hit_rates: Vec<f64>,
    pub nodes: Vec<usize>,
    pub node_hours: f64,
    pub planned: DayOutcome,
    pub round_robin: DayOutcome,
}

#[derive(Debug, Default, Serialize)]
pub struct DayOutcome {
    /// The mean over the steps.
    pub reliability: f64,
    /// The share of the day's requests that did not time out.
    pub served: f64,
    /// The mean over the requests that were served.
    pub response_time_s: f64,
    pub instances_started: u64,
    pub steps: Vec<Step>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub reliability: f64,
    pub served: f64,
    pub response_time_s: Option<f64>,
    /// The nodes' mean load, where 1 is the threshold.
    pub load: f64,
}

/// One policy's state as the day is simulated.
#[derive(Default)]
struct Run {
    counts: Vec<Counts>,
    waiting: f64,
    instances_started: u64,
    steps: Vec<Step>,
}

impl Service {
    pub fn simulate(&self, options: DayOptions) -> Day {
        let mut random = Rng::with_seed(options.seed);
        let rates = options.traffic.rates(DAY_S / STEP_S, options.peak.per_second(), &mut random);
        let planner = Planner::new(self, options.method, |_, _| None);
        let nodes = self.node_counts(&planner, &rates, options.forecast);
        let (mut planned, mut dealt) = (Run::default(), Run::default());
        let mut round_robin = RoundRobin::default();
        for (&rate, &size) in rates.iter().zip(&nodes) {
            let pool = planner.pool(&[], size);
            planned.step(self, planner.place(&pool, rate, &planned.counts, &mut random), rate);
            let needed = self.instances_for(rate);
            dealt.step(self, round_robin.place(&pool, &needed, &dealt.counts), rate);
        }
        Day {
            traffic: options.traffic,
            step_s: STEP_S,
            node_hours: rounded(nodes.iter().sum::<usize>() as f64 * f64::from(STEP_S) / 3600.0),
            planned: planned.outcome(&rates),
            round_robin: dealt.outcome(&rates),
            hit_rates: rates.into_iter().map(rounded).collect(),
            nodes,
        }
    }

    /// A node serves from `lead_time` after it was asked for, unless it was given up meanwhile.
    fn node_counts(&self, planner: &Planner, rates: &[f64], looks_ahead: bool) -> Vec<usize> {
        let lead = self.nodes.lead_time;
        let delay = lead.as_secs().div_ceil(STEP_S.into()) as usize;
        let (mut forecast, mut recent) = (Forecast::default(), RecentPeak::default());
        let mut asked = VecDeque::new();
        let serving = |(step, &rate): (u32, &f64)| {
            let now = Duration::from_secs((step * STEP_S).into());
            forecast.observe(now, rate, lead);
            let expected = if looks_ahead { forecast.peak(now, lead).max(rate) } else { rate };
            let expected = recent.update(now, expected, self.nodes.shrink_after);
            asked.push_front(planner.nodes_for(&[], expected));
            asked.truncate(delay + 1);
            asked.iter().copied().min().unwrap_or(self.nodes.min)
        };
        (0..).zip(rates).map(serving).collect()
    }
}

impl Run {
    fn step(&mut self, service: &Service, layout: Layout, rate: f64) {
        let nodes = layout.pool.nodes();
        let instances = layout.effective(nodes.clone());
        let capacity = service.capacity(&instances);
        let queue = (self.waiting + (rate - capacity) * f64::from(STEP_S)).max(0.0);
        self.waiting = queue.min(capacity * service.traffic.timeout.as_secs_f64());
        let dropped = (queue - self.waiting) / (rate * f64::from(STEP_S)).max(f64::MIN_POSITIVE);
        // Requests queue only at the slowest component, and then pass at its rate.
        let passing = service.response_time(rate.min(capacity), &instances);
        self.steps.push(Step {
            reliability: layout.reliability(),
            served: rounded((1.0 - dropped).max(0.0)),
            response_time_s: passing.map(|time| rounded(time + self.waiting / capacity)),
            load: rounded(nodes.clone().map(|n| layout.load(n)).sum::<f64>() / nodes.len() as f64),
        });
        let before = self.counts.iter().flatten().chain(std::iter::repeat(&0));
        let started = layout.counts.iter().flatten().zip(before);
        self.instances_started +=
            started.map(|(now, before)| u64::from(now.saturating_sub(*before))).sum::<u64>();
        self.counts = layout.counts;
    }

    fn outcome(self, rates: &[f64]) -> DayOutcome {
        // A tiny extra weight keeps the means defined for a day without requests.
        let mean = |value: fn(&Step) -> f64, weight: fn(&Step, f64) -> f64| {
            let weighed = self.steps.iter().zip(rates).map(|(step, rate)| {
                let weight = weight(step, *rate) + 1e-12;
                (weight * value(step), weight)
            });
            let (sum, weights) = weighed.fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
            rounded(sum / weights)
        };
        let response_time = |step: &Step| step.response_time_s.unwrap_or_default();
        DayOutcome {
            reliability: mean(|step| step.reliability, |_, _| 1.0),
            served: mean(|step| step.served, |_, rate| rate),
            response_time_s: mean(response_time, |step, rate| step.served * rate),
            instances_started: self.instances_started,
            steps: self.steps,
        }
    }
}
