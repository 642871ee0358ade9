//! Starting and stopping instances until each component has its total.

use super::cost::Costs;
use super::layout::{Layout, batch, cheapest};

/// Each node takes a component in proportion to that component's count in its best mix.
pub(super) fn by_mix(layout: &mut Layout, totals: &[u32], mixes: &[Option<&[f64]>], costs: &Costs) {
    let pool = layout.pool;
    let due = |node: usize, component: usize| {
        let best = |node: usize| mixes[node].map_or(1.0, |mix| mix[component]);
        f64::from(totals[component]) * best(node) / pool.nodes().map(best).sum::<f64>()
    };
    let dues: Vec<Vec<f64>> =
        pool.nodes().map(|node| pool.components().map(|at| due(node, at)).collect()).collect();
    // A surplus of one is tolerated, or every change of the rate would shuffle instances.
    for (node, dues) in dues.iter().enumerate() {
        for (component, due) in dues.iter().enumerate() {
            let excess = layout.counts[node][component].saturating_sub(due.ceil() as u32 + 1);
            layout.remove(node, component, excess);
        }
    }
    resize(layout, totals, |layout, node, component| {
        // Among nodes that are about as far from their due, the cost decides.
        let lead = (f64::from(layout.counts[node][component]) - dues[node][component]).floor();
        let cost = costs.of_instance(layout, node, component);
        lead + cost / (1.0 + cost)
    });
}

/// Stops instances where `cost` is highest, and starts them where it is lowest. Instances that find
/// no room overload a node, which the later steps repair.
pub(super) fn resize(
    layout: &mut Layout,
    totals: &[u32],
    cost: impl Fn(&Layout, usize, usize) -> f64,
) {
    let nodes: Vec<usize> = layout.pool.nodes().collect();
    for (component, total) in totals.iter().enumerate() {
        let mut surplus = layout.total(component).saturating_sub(*total);
        while surplus > 0 {
            let donors = layout.pool.nodes().filter(|node| layout.spare(*node, component) > 0);
            let Some(node) = cheapest(donors, |node| -cost(layout, node, component)) else { break };
            let count = batch(surplus, nodes.len()).min(layout.spare(node, component));
            layout.remove(node, component, count);
            surplus -= count;
        }
    }
    for component in layout.pool.heaviest_first() {
        let lacking = totals[component].saturating_sub(layout.total(component));
        let left = layout.fill(&nodes, component, lacking, |l, node| cost(l, node, component));
        if let Some(node) = cheapest(layout.pool.nodes(), |node| layout.load(node)) {
            layout.add(node, component, left);
        }
    }
}
