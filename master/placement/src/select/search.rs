//! Searches for the set of nodes whose pairs cost least in total.

use itertools::Itertools;

use super::costs::Costs;

/// Roughly how many additions may be spent on growing sets, and on improving them.
const GROWING_BUDGET: usize = 32 << 20;
const SWAPPING_BUDGET: usize = 1 << 19;
const LEAST_STARTS: usize = 16;
/// Up to this many nodes, a set is grown from every pair.
const MAX_FOR_PAIRS: usize = 32;
/// A swap must gain more than rounding could.
const LEAST_GAIN: f64 = 1e-11;

pub(super) fn add_scaled(sum: &mut [f64], factor: f64, vector: &[f64]) {
    sum.iter_mut().zip(vector).for_each(|(sum, value)| *sum += factor * value);
}

/// The index of the first least value.
pub(super) fn least(values: impl IntoIterator<Item = f64>) -> usize {
    let mut best = (0, f64::INFINITY);
    for (place, value) in values.into_iter().enumerate() {
        if value < best.1 {
            best = (place, value);
        }
    }
    best.0
}

/// Equals `least` of `sums + factor * row`, but compares whole blocks with vector instructions.
fn least_sum(sums: &[f64], factor: f64, row: &[f64]) -> usize {
    const BLOCK: usize = 16;
    let lesser = |a: f64, b: f64| if a < b { a } else { b };
    let blocks = sums.as_chunks::<BLOCK>().0.iter().zip(row.as_chunks::<BLOCK>().0);
    let block = least(blocks.map(|(sums, row)| {
        let value = |place: usize| sums[place] + factor * row[place];
        let eight: [f64; 8] = std::array::from_fn(|at| lesser(value(at), value(at + 8)));
        let four: [f64; 4] = std::array::from_fn(|at| lesser(eight[at], eight[at + 4]));
        lesser(lesser(four[0], four[2]), lesser(four[1], four[3]))
    }));
    let rest = sums.len() - sums.len() % BLOCK;
    let mut places = (block * BLOCK..rest).take(BLOCK).chain(rest..sums.len());
    let best = least(places.clone().map(|place| sums[place] + factor * row[place]));
    places.nth(best).unwrap_or(0)
}

pub(super) fn rank(costs: &Costs, count: usize) -> Vec<usize> {
    let sums: Vec<f64> = (0..costs.nodes).map(|node| costs.row(node).iter().sum()).collect();
    (0..costs.nodes).sorted_by(|&a, &b| sums[a].total_cmp(&sums[b])).take(count).collect()
}

/// The paper's greedy selection.
pub(super) fn shrink(costs: &Costs, mut nodes: Vec<usize>, count: usize) -> Vec<usize> {
    let mut sums: Vec<_> = nodes.iter().map(|&node| costs.towards(node, &nodes)).collect();
    while nodes.len() > count {
        let worst = least(sums.iter().map(|sum| -sum));
        sums.remove(worst);
        let dropped = costs.row(nodes.remove(worst));
        sums.iter_mut().zip(&nodes).for_each(|(sum, &node)| *sum -= dropped[node]);
    }
    nodes
}

/// Grows a set from each node, improves the given sets and the most promising grown ones by swaps,
/// and returns the best.
pub(super) fn best(costs: &Costs, count: usize, given: [Vec<usize>; 2]) -> Vec<usize> {
    let nodes = costs.nodes;
    let starts = |budget: usize| (budget / (nodes * count)).max(LEAST_STARTS);
    let seeds: Vec<_> = if nodes <= MAX_FOR_PAIRS && count > 1 {
        (0..nodes).flat_map(|a| (0..a).map(move |b| vec![a, b])).collect()
    } else {
        let step = nodes.div_ceil(starts(GROWING_BUDGET));
        (0..nodes).step_by(step).map(|node| vec![node]).collect()
    };
    let priced = |set: Vec<usize>| (costs.total(&set), set);
    let grown = seeds.into_iter().map(|seed| priced(grow(costs, seed, count)));
    let grown = grown.sorted_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1))).dedup();
    let promising = grown.take(starts(SWAPPING_BUDGET)).map(|(_, set)| set);
    let improved = given.into_iter().chain(promising).map(|set| priced(swap(costs, set)));
    improved.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, set)| set).unwrap_or_default()
}

/// The cost of adding each node to the set. It is infinite for members.
fn joining_costs(costs: &Costs, set: &[usize]) -> Vec<f64> {
    let mut sums = vec![0.0; costs.nodes];
    set.iter().for_each(|&member| join(costs, &mut sums, member));
    sums
}

fn join(costs: &Costs, sums: &mut [f64], node: usize) {
    add_scaled(sums, 1.0, costs.row(node));
    sums[node] = f64::INFINITY;
}

fn grow(costs: &Costs, mut set: Vec<usize>, count: usize) -> Vec<usize> {
    let mut sums = joining_costs(costs, &set);
    while set.len() < count {
        let next = least_sum(&sums, 0.0, costs.row(0));
        join(costs, &mut sums, next);
        set.push(next);
    }
    set.sort_unstable();
    set
}

/// Replaces each member by the best outsider, until no swap gains anything.
fn swap(costs: &Costs, mut set: Vec<usize>) -> Vec<usize> {
    let mut sums = joining_costs(costs, &set);
    let (mut place, mut unchanged) = (0, 0);
    while unchanged < set.len() {
        let (leaving, row) = (set[place], costs.row(set[place]));
        let entering = least_sum(&sums, -1.0, row);
        let own = costs.towards(leaving, &set);
        if sums[entering] - row[entering] < own - LEAST_GAIN {
            add_scaled(&mut sums, -1.0, row);
            sums[leaving] = own;
            join(costs, &mut sums, entering);
            set[place] = entering;
            unchanged = 0;
        }
        unchanged += 1;
        place = (place + 1) % set.len();
    }
    set
}
