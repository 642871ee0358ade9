//! The last step, which the paper lacks: single instances move until every node has every
//! component and none is overloaded.

use super::layout::{Layout, cheapest};

pub(super) fn repair(layout: &mut Layout) {
    let pool = layout.pool;
    for node in pool.nodes() {
        for component in layout.missing(node) {
            let donors = pool.nodes().filter(|from| layout.spare(*from, component) > 0);
            if let Some(from) = cheapest(donors, |from| -layout.load(from)) {
                layout.relocate(component, 1, from, node);
            }
        }
    }
    for node in pool.nodes() {
        while layout.is_overloaded(node) && relieve(layout, node) {}
    }
}

/// Makes the move that sheds the most load for what it adds elsewhere, if there is any move.
fn relieve(layout: &mut Layout, node: usize) -> bool {
    let pool = layout.pool;
    let movable = pool.components().filter(|component| layout.spare(node, *component) > 0);
    let moves = movable.flat_map(|component| pool.nodes().map(move |to| (component, to)));
    let possible = moves.filter(|&(component, to)| layout.room(to, component) > 0);
    let best = cheapest(possible, |(at, to)| pool.load(to, at) / pool.load(node, at));
    let Some((component, to)) = best else { return false };
    let excess = (layout.load(node) - 1.0) * pool.threshold / pool.load(node, component);
    let most = layout.spare(node, component).min(layout.room(to, component));
    layout.relocate(component, (excess as u32).clamp(1, most), node, to);
    true
}
