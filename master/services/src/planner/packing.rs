//! Whether instances fit on a pool at all: the relaxation's answer, rounded to whole instances.

use super::layout::{Counts, Layout, Pool};
use super::relaxation::{self, Bin};

/// The relaxation may fill every node to the brim even where it need not, and so leave no room
/// for the instances that it split.
const MARGINS: [f64; 4] = [0.0, 0.25, 0.5, 1.0];

/// The state after one of each component has gone to every node that can hold that.
struct Rest<'a> {
    layout: Layout<'a>,
    left: Counts,
    /// The nodes of each class that the pool has.
    members: Vec<Vec<usize>>,
    /// Of what is left, by those classes and by component.
    shares: Vec<Vec<f64>>,
}

/// Each node keeps room for `margin` of its heaviest instance.
fn relax<'a>(pool: &'a Pool, needed: &[u32], margin: f64) -> Option<Rest<'a>> {
    let floors: Vec<Counts> = pool.nodes().map(|n| vec![pool.floor(n); needed.len()]).collect();
    let layout = Layout::of(pool, &floors);
    let left: Counts =
        pool.components().map(|at| needed[at].saturating_sub(layout.total(at))).collect();
    let of_class = |class| pool.nodes().filter(|node| pool.classes[*node] == class).collect();
    let mut members: Vec<Vec<usize>> = (0..pool.loads.len()).map(of_class).collect();
    members.retain(|nodes| !nodes.is_empty());
    let bin = |nodes: &Vec<usize>| {
        let loads = &pool.loads[pool.classes[nodes[0]]];
        let kept = margin * loads.iter().copied().fold(0.0, f64::max);
        let free = (1.0 - layout.load(nodes[0])) * pool.threshold - kept;
        Bin { loads, room: free.max(0.0) * nodes.len() as f64 }
    };
    let bins: Vec<Bin> = members.iter().map(bin).collect();
    let shares = relaxation::share(&bins, &left, pool.threshold)?;
    Some(Rest { layout, left, members, shares })
}

pub(super) fn could_fit(pool: &Pool, needed: &[u32]) -> bool {
    relax(pool, needed, 0.0).is_some()
}

pub(super) fn pack<'a>(pool: &'a Pool, needed: &[u32]) -> Option<Layout<'a>> {
    MARGINS.into_iter().map_while(|margin| relax(pool, needed, margin)).find_map(round)
}

fn round(Rest { mut layout, mut left, members, shares }: Rest) -> Option<Layout> {
    let pool = layout.pool;
    let order = pool.heaviest_first();
    for &component in &order {
        for (nodes, shares) in members.iter().zip(&shares) {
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
