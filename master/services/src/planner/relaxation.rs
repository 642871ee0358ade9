//! Sharing instances among classes of node as if they could be split: a linear programme.
//!
//! It places as many instances as it can, with a row for each component (no more than wanted) and
//! for each class (no more than its room). A column has two entries, so the revised simplex method
//! takes little more than the basis' inverse.

use super::layout::cheapest;
use super::mix::pivot;

const ZERO: f64 = 1e-9;

pub(super) struct Bin<'a> {
    pub(super) loads: &'a [f64],
    pub(super) room: f64,
}

#[derive(Clone, Copy)]
enum Column {
    Place { bin: usize, component: usize },
    Slack(usize),
}

/// By bin and component, or `None` if not even split instances fit. No instance goes where it
/// alone would be more than `threshold`.
pub(super) fn share(bins: &[Bin], wanted: &[u32], threshold: f64) -> Option<Vec<Vec<f64>>> {
    let (components, rows) = (wanted.len(), wanted.len() + bins.len());
    let limits = wanted.iter().map(|count| f64::from(*count)).chain(bins.iter().map(|b| b.room));
    // The inverse of the basis, with the basic values as a last column.
    let unit_row = |(row, limit)| (0..rows).map(|at| f64::from(at == row)).chain([limit]).collect();
    let mut inverse: Vec<Vec<f64>> = limits.enumerate().map(unit_row).collect();
    let mut basis: Vec<Column> = (0..rows).map(Column::Slack).collect();
    let mut columns = basis.clone();
    for (bin, Bin { loads, .. }) in bins.iter().enumerate() {
        let possible = (0..components).filter(|at| wanted[*at] > 0 && loads[*at] <= threshold);
        columns.extend(possible.map(|component| Column::Place { bin, component }));
    }
    let times = |row: &[f64], column| match column {
        Column::Slack(at) => row[at],
        Column::Place { bin, component } => {
            row[component] + row[components + bin] * bins[bin].loads[component]
        }
    };
    let mut prices = vec![0.0; rows];
    for _ in 0..100 * rows {
        let loss =
            |column| times(&prices, column) - f64::from(matches!(column, Column::Place { .. }));
        let best = cheapest(columns.iter().copied(), loss);
        let Some(entering) = best.filter(|column| loss(*column) < -ZERO) else { break };
        let gain = -loss(entering);
        let factors: Vec<f64> = inverse.iter().map(|row| times(row, entering)).collect();
        let limiting = (0..rows).filter(|row| factors[*row] > ZERO);
        let leaving = cheapest(limiting, |row| inverse[row][rows] / factors[row])?;
        pivot(&mut inverse, leaving, &factors);
        prices.iter_mut().zip(&inverse[leaving]).for_each(|(price, by)| *price += gain * by);
        basis[leaving] = entering;
    }
    let mut shares = vec![vec![0.0; components]; bins.len()];
    for (column, row) in basis.iter().zip(&inverse) {
        match *column {
            Column::Place { bin, component } => shares[bin][component] = row[rows],
            Column::Slack(at) if at < components && row[rows] > 1e-6 => return None,
            Column::Slack(_) => {}
        }
    }
    Some(shares)
}
