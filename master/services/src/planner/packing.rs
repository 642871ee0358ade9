//! Whether instances fit on a pool at all. A linear programme, the relaxation, shares them among
//! the classes of node as if they could be split, and its answer is rounded to whole instances.

use microlp::{ComparisonOp, OptimizationDirection, Problem};

use super::layout::{Counts, Layout, Pool};

/// The relaxation may fill every node to the brim even where it need not, and so leave no room
/// for the instances that it split.
const MARGINS: [f64; 4] = [0.0, 0.25, 0.5, 1.0];

/// The state after one of each component has gone to every node that can hold that.
pub(super) struct Rest<'a> {
    layout: Layout<'a>,
    left: Counts,
    /// The nodes of each class that the pool has.
    by_class: Vec<Vec<usize>>,
    /// How the instances in `left` are shared, by those classes and by component.
    shares: Vec<Vec<f64>>,
}

/// Finds the shares with the least total load, or `None` if not even split instances fit. Each node
/// keeps room for `margin` of its heaviest instance.
pub(super) fn relax<'a>(pool: &'a Pool, needed: &[u32], margin: f64) -> Option<Rest<'a>> {
    let floors: Vec<Counts> = pool.nodes().map(|n| vec![pool.floor(n); needed.len()]).collect();
    let layout = Layout::of(pool, &floors);
    let left: Counts =
        pool.components().map(|at| needed[at].saturating_sub(layout.total(at))).collect();
    let of_class = |class| pool.nodes().filter(|node| pool.classes[*node] == class).collect();
    let mut by_class: Vec<Vec<usize>> = (0..pool.loads.len()).map(of_class).collect();
    by_class.retain(|nodes| !nodes.is_empty());
    let mut problem = Problem::new(OptimizationDirection::Minimize);
    let mut counts = Vec::new();
    for nodes in &by_class {
        let loads = &pool.loads[pool.classes[nodes[0]]];
        let kept = margin * loads.iter().copied().fold(0.0, f64::max);
        let free = (1.0 - layout.load(nodes[0])) * pool.threshold - kept;
        // In units of one node, so that the solver's tolerances suit any threshold.
        let room = free.max(0.0) * nodes.len() as f64 / pool.threshold;
        let loads = loads.iter().map(|load| load / pool.threshold);
        // No instance goes where its load alone would exceed the threshold.
        let variable = |(load, left): (f64, &u32)| {
            problem.add_var(load, (0.0, if load <= 1.0 { f64::from(*left) } else { 0.0 }))
        };
        let in_class: Vec<_> = loads.clone().zip(&left).map(variable).collect();
        problem.add_constraint(in_class.iter().copied().zip(loads), ComparisonOp::Le, room);
        counts.push(in_class);
    }
    for (component, left) in left.iter().enumerate() {
        let placed = counts.iter().map(|in_class| (in_class[component], 1.0));
        problem.add_constraint(placed, ComparisonOp::Eq, f64::from(*left));
    }
    let solution = problem.solve().ok()?.into_solution().ok()?;
    let values = |in_class: Vec<_>| in_class.into_iter().map(|it| solution.var_value(it)).collect();
    let shares = counts.into_iter().map(values).collect();
    Some(Rest { layout, left, by_class, shares })
}

pub(super) fn pack<'a>(pool: &'a Pool, needed: &[u32]) -> Option<Layout<'a>> {
    MARGINS.into_iter().map_while(|margin| relax(pool, needed, margin)).find_map(round)
}

fn round(Rest { mut layout, mut left, by_class, shares }: Rest) -> Option<Layout> {
    let pool = layout.pool;
    let order = pool.heaviest_first();
    for &component in &order {
        for (nodes, shares) in by_class.iter().zip(&shares) {
            let count = ((shares[component] + 1e-6) as u32).min(left[component]);
            left[component] -= count - layout.fill(nodes, component, count, Layout::load);
        }
    }
    let everywhere: Vec<usize> = pool.nodes().collect();
    for component in order {
        let lightest = |_: &Layout, node| pool.load(node, component);
        if layout.fill(&everywhere, component, left[component], lightest) > 0 {
            return None;
        }
    }
    Some(layout)
}
