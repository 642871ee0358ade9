//! The search for unknown loads. Instances move only in whole groups of one component, the paper's
//! virtual nodes, and a layout is judged by its nodes' loads and by eq. 5.

use fastrand::Rng;

use super::cost::Costs;
use super::layout::{Layout, cheapest};

const POPULATION: usize = 6;
const MAX_GENERATIONS: u32 = 60;
/// The search ends after this many generations without a better layout.
const MAX_IDLE_GENERATIONS: u32 = 4;
/// How many moves off an overloaded node may fail. This is the paper's L1.
const RETRIES: u32 = 12;
const GROUPS_PER_NODE: u32 = 4;

/// Lower is better: availability first, then overload, then cost.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Fitness {
    missing: usize,
    overload: f64,
    cost: f64,
}

pub(super) fn evolve<'a>(start: Layout<'a>, costs: &Costs, random: &mut Rng) -> Layout<'a> {
    let pool = start.pool;
    let groups = GROUPS_PER_NODE * pool.nodes().len() as u32;
    let sizes: Vec<u32> = pool.components().map(|at| start.total(at).div_ceil(groups)).collect();
    let judged = |layout: Layout<'a>| {
        let missing = pool.nodes().map(|node| layout.missing(node).len()).sum();
        let overload = layout.overloaded().map(|node| layout.load(node) - 1.0).sum();
        (Fitness { missing, overload, cost: costs.of_layout(&layout, &start) }, layout)
    };
    let mut population = vec![judged(start.clone()); POPULATION];
    let mut idle = 0;
    for _ in 0..MAX_GENERATIONS {
        let best = population[0].0;
        for parent in 0..POPULATION {
            let mut child = Mutant { layout: population[parent].1.clone(), sizes: &sizes, random };
            child.perturb();
            population.push(judged(child.layout));
        }
        population.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal));
        population.truncate(POPULATION);
        idle = if population[0].0 < best { 0 } else { idle + 1 };
        if idle == MAX_IDLE_GENERATIONS {
            break;
        }
    }
    population.into_iter().next().map_or(start, |(_, best)| best)
}

struct Mutant<'a, 'b> {
    layout: Layout<'a>,
    /// The size of a group, by component. A node's last group may be smaller.
    sizes: &'b [u32],
    random: &'b mut Rng,
}

impl Mutant<'_, '_> {
    fn perturb(&mut self) {
        let nodes = self.layout.pool.nodes();
        for node in nodes.clone() {
            self.relieve(node);
            for component in self.layout.missing(node) {
                let donors = nodes.clone().filter(|from| self.group(*from, component) > 0);
                if let Some(from) = self.random.choice(Vec::from_iter(donors)) {
                    self.try_move(component, from, node);
                }
            }
        }
        let busiest = cheapest(nodes, |node| -self.layout.load(node)).unwrap_or(0);
        self.try_any_move(busiest);
    }

    fn relieve(&mut self, node: usize) {
        let mut failures = 0;
        while self.layout.is_overloaded(node) && failures < RETRIES {
            failures += u32::from(!self.try_any_move(node));
        }
    }

    /// Tries to move a group of a random component to a random node.
    fn try_any_move(&mut self, from: usize) -> bool {
        let component = self.random.usize(self.layout.pool.components());
        let to = self.random.usize(self.layout.pool.nodes());
        self.try_move(component, from, to)
    }

    /// The size of the group that could leave. A node's only group stays.
    fn group(&self, node: usize, component: usize) -> u32 {
        let size = self.sizes[component];
        let kept = self.layout.pool.floor(node) * size;
        self.layout.counts[node][component].saturating_sub(kept).min(size)
    }

    fn try_move(&mut self, component: usize, from: usize, to: usize) -> bool {
        let group = self.group(from, component);
        let fits = from != to && (1..=self.layout.room(to, component)).contains(&group);
        if fits {
            self.layout.relocate(component, group, from, to);
        }
        fits
    }
}
