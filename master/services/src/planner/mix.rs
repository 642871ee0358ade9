//! The best mix for a full node: least squares on the mismatch of rates (eq. 14), with the node's
//! load at the threshold and at least one of each component (eq. 15). An active-set method.

use nalgebra::{DMatrix, DVector};

use super::layout::cheapest;
use crate::service::Service;

/// Picks the evenest mix where several are perfect, as in a graph of several pieces.
const RIDGE: f64 = 1e-10;

pub(super) fn best(service: &Service, loads: &[f64]) -> Option<Vec<f64>> {
    let size = loads.len();
    let loads: Vec<f64> = loads.iter().map(|load| load / service.threshold).collect();
    let even = 1.0 / loads.iter().sum::<f64>();
    if even < 1.0 - 1e-9 {
        return None;
    }
    let squares = squares(service);
    let mut mix = vec![even.max(1.0); size];
    let mut pinned = vec![false; size];
    for _ in 0..10 * size {
        let Some((target, price)) = stationary(&squares, &loads, &pinned) else { break };
        let reach = |at: usize| (mix[at] - 1.0) / (mix[at] - target[at]);
        let blocking = cheapest((0..size).filter(|at| target[*at] < 1.0 - 1e-9), reach);
        if let Some(at) = blocking {
            let step = reach(at);
            mix.iter_mut().zip(&target).for_each(|(from, to)| *from += step * (to - *from));
            pinned[at] = true;
            continue;
        }
        mix = target;
        let slope = |at: usize| {
            squares.column(at).iter().zip(&mix).map(|(q, count)| q * count).sum::<f64>()
                + price * loads[at]
        };
        match cheapest((0..size).filter(|at| pinned[*at]), slope) {
            Some(at) if slope(at) < -1e-12 => pinned[at] = false,
            _ => break,
        }
    }
    Some(mix)
}

/// The matrix of eq. 14. Each call has its reply, so each edge counts in both directions.
fn squares(service: &Service) -> DMatrix<f64> {
    let components = &service.components;
    let unit = components.iter().map(|c| c.rate_in.0.max(c.rate_out())).fold(0.0, f64::max);
    let mut squares = DMatrix::zeros(components.len(), components.len());
    for (caller, callees) in service.callees.iter().enumerate() {
        squares[(caller, caller)] += RIDGE;
        for (from, to) in callees.iter().flat_map(|&callee| [(caller, callee), (callee, caller)]) {
            let sent = components[from].rate_out() / unit;
            let taken = components[to].rate_in.0 / unit;
            squares[(from, from)] += sent * sent;
            squares[(to, to)] += taken * taken;
            squares[(from, to)] -= sent * taken;
            squares[(to, from)] -= sent * taken;
        }
    }
    squares
}

/// The minimum with the `pinned` counts at 1, and the load constraint's multiplier.
fn stationary(squares: &DMatrix<f64>, loads: &[f64], pinned: &[bool]) -> Option<(Vec<f64>, f64)> {
    let size = loads.len();
    // The last row says that the node is full, and the last unknown is the multiplier.
    let system = DMatrix::from_fn(size + 1, size + 1, |row, column| match pinned.get(row) {
        Some(true) => f64::from(row == column),
        Some(false) if column < size => squares[(row, column)],
        Some(false) => loads[row],
        None => loads.get(column).copied().unwrap_or(0.0),
    });
    let sides = DVector::from_fn(size + 1, |row, _| f64::from(row == size || pinned[row]));
    let solution = system.lu().solve(&sides).filter(|it| it.iter().all(|x| x.is_finite()))?;
    Some((solution.as_slice()[..size].into(), solution[size]))
}
