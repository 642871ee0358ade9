//! Nodes, and how many instances of each component are on each.

use std::ops::Range;

use itertools::Itertools;

/// Lets a node be exactly full in spite of rounding.
const TOLERANCE: f64 = 1e-9;

/// A number of instances for each component.
pub(crate) type Counts = Vec<u32>;

pub(crate) struct Pool {
    pub(crate) threshold: f64,
    /// By node.
    pub(crate) classes: Vec<usize>,
    /// By class, then by component.
    pub(super) loads: Vec<Vec<f64>>,
    /// For each class, 1 if one of each component fits on a node, and 0 otherwise.
    floors: Vec<u32>,
}

#[derive(Clone)]
pub(crate) struct Layout<'a> {
    pub(crate) pool: &'a Pool,
    /// By node.
    pub(crate) counts: Vec<Counts>,
    loads: Vec<f64>,
}

impl Pool {
    pub(super) fn new(threshold: f64, classes: Vec<usize>, loads: &[Vec<f64>]) -> Self {
        let fits = |loads: &Vec<f64>| loads.iter().sum::<f64>() <= threshold * (1.0 + TOLERANCE);
        let floors = loads.iter().map(|loads| fits(loads).into()).collect();
        Self { threshold, classes, loads: loads.to_vec(), floors }
    }

    pub(crate) fn nodes(&self) -> Range<usize> {
        0..self.classes.len()
    }

    pub(crate) fn components(&self) -> Range<usize> {
        0..self.loads[0].len()
    }

    /// The load of one instance.
    pub(super) fn load(&self, node: usize, component: usize) -> f64 {
        self.loads[self.classes[node]][component]
    }

    /// How many of each component the node must keep.
    pub(crate) fn floor(&self, node: usize) -> u32 {
        self.floors[self.classes[node]]
    }

    /// The needed instances, raised to at least one for each node.
    pub(super) fn totals(&self, needed: &[u32]) -> Counts {
        let everywhere = self.nodes().map(|node| self.floor(node)).sum();
        needed.iter().map(|count| *count.max(&everywhere)).collect()
    }

    /// Large instances are placed while there is still room for them.
    pub(super) fn heaviest_first(&self) -> Vec<usize> {
        let weight = |component| self.loads.iter().map(|loads| loads[component]).sum::<f64>();
        self.components().sorted_by(|a, b| weight(*b).total_cmp(&weight(*a))).collect()
    }
}

pub(super) fn cheapest<T: Copy>(
    options: impl Iterator<Item = T>,
    cost: impl Fn(T) -> f64,
) -> Option<T> {
    let priced = options.map(|option| (option, cost(option)));
    priced.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(option, _)| option)
}

impl<'a> Layout<'a> {
    /// Nodes beyond `counts` are empty.
    pub(crate) fn of(pool: &'a Pool, counts: &[Counts]) -> Self {
        let empty = vec![vec![0; pool.components().len()]; pool.nodes().len()];
        let mut layout = Self { pool, counts: empty, loads: vec![0.0; pool.nodes().len()] };
        for (node, counts) in pool.nodes().zip(counts) {
            pool.components().zip(counts).for_each(|(at, count)| layout.add(node, at, *count));
        }
        layout
    }

    pub(super) fn add(&mut self, node: usize, component: usize, count: u32) {
        self.counts[node][component] += count;
        self.loads[node] += self.pool.load(node, component) * f64::from(count);
    }

    pub(super) fn remove(&mut self, node: usize, component: usize, count: u32) {
        self.counts[node][component] -= count;
        self.loads[node] -= self.pool.load(node, component) * f64::from(count);
    }

    pub(super) fn relocate(&mut self, component: usize, count: u32, from: usize, to: usize) {
        self.remove(from, component, count);
        self.add(to, component, count);
    }

    /// The node's load, where 1 is the threshold.
    pub(crate) fn load(&self, node: usize) -> f64 {
        self.loads[node] / self.pool.threshold
    }

    /// How many more of a component the node can take.
    pub(super) fn room(&self, node: usize, component: usize) -> u32 {
        let free = self.pool.threshold * (1.0 + TOLERANCE / 2.0) - self.loads[node];
        (free / self.pool.load(node, component)) as u32
    }

    /// How many of a component the node can give away.
    pub(super) fn spare(&self, node: usize, component: usize) -> u32 {
        self.counts[node][component].saturating_sub(self.pool.floor(node))
    }

    pub(crate) fn total(&self, component: usize) -> u32 {
        self.counts.iter().map(|counts| counts[component]).sum()
    }

    pub(super) fn is_overloaded(&self, node: usize) -> bool {
        self.load(node) > 1.0 + TOLERANCE
    }

    pub(crate) fn overloaded(&self) -> impl Iterator<Item = usize> {
        self.pool.nodes().filter(|node| self.is_overloaded(*node))
    }

    /// The components that a node should have, and lacks.
    pub(super) fn missing(&self, node: usize) -> Vec<usize> {
        let floor = self.pool.floor(node);
        self.pool.components().filter(|at| self.counts[node][*at] < floor).collect()
    }

    /// Adds instances to the cheapest of `nodes` with room, and returns how many found none.
    pub(super) fn fill(
        &mut self,
        nodes: &[usize],
        component: usize,
        mut count: u32,
        cost: impl Fn(&Self, usize) -> f64,
    ) -> u32 {
        while count > 0 {
            let open = nodes.iter().copied().filter(|node| self.room(*node, component) > 0);
            let Some(node) = cheapest(open, |node| cost(self, node)) else { break };
            let batch = batch(count, nodes.len()).min(self.room(node, component));
            self.add(node, component, batch);
            count -= batch;
        }
        count
    }

    /// Eq. 19: the chance that a lone survivor has every component, and is not overloaded.
    pub(crate) fn reliability(&self) -> f64 {
        let nodes = self.counts.len().max(1) as f64;
        let complete = self.counts.iter().filter(|counts| !counts.contains(&0)).count();
        complete as f64 / nodes * (1.0 - self.overloaded().count() as f64 / nodes)
    }

    /// The instances on `nodes`, where those on an overloaded node count for less.
    pub(crate) fn effective(&self, nodes: Range<usize>) -> Vec<f64> {
        let on = |node: usize, at: usize| match self.is_overloaded(node) {
            true => f64::from(self.counts[node][at]) / self.load(node),
            false => f64::from(self.counts[node][at]),
        };
        self.pool.components().map(|at| nodes.clone().map(|node| on(node, at)).sum()).collect()
    }
}

/// Batches shrink to single instances, so that millions are spread quickly and still evenly.
pub(super) fn batch(left: u32, nodes: usize) -> u32 {
    (left / (2 * nodes as u32)).max(1)
}
