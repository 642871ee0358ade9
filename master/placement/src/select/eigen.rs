//! A few of the lowest eigenvectors of a symmetric matrix, by a restarted block Davidson method.
//! A block finds repeated eigenvalues, which a site of identical racks has.
//!
//! nalgebra solves the small projected problem. It has no solver for a few eigenvectors, and its
//! full decomposition of 490 nodes takes about eight times as long as a whole selection, as
//! `benches/selection.rs` shows.

use fastrand::Rng;
use nalgebra::{DMatrix, DVector};

const MAX_ROUNDS: usize = 100;
/// The basis grows to this many blocks, and restarts from the best two.
const MAX_BLOCKS: usize = 5;
/// A residual is divided by at least this share of the diagonal's mean.
const LEAST_DIVISOR: f64 = 0.01;
const MAX_QR_STEPS: usize = 10_000;

/// Returns as columns the `count` lowest eigenvectors that are orthogonal to the unit eigenvector
/// `known`. Each has a residual below `tolerance`, unless the rounds run out.
pub(super) fn lowest(
    multiply: impl Fn(&DVector<f64>) -> DVector<f64>,
    diagonal: &DVector<f64>,
    known: &DVector<f64>,
    count: usize,
    tolerance: f64,
) -> DMatrix<f64> {
    let mut random = Rng::with_seed(0);
    let mut directions = Vec::from_iter((0..count).map(|_| known.map(|_| random.f64() - 0.5)));
    // The basis is orthonormal, and `products` is the matrix times the basis.
    let [mut basis, mut products, mut best] = [(); 3].map(|()| DMatrix::zeros(known.len(), 0));
    let floor = (LEAST_DIVISOR * diagonal.mean()).max(tolerance);
    for _ in 0..MAX_ROUNDS {
        let before = basis.ncols();
        for mut direction in directions.drain(..) {
            let length = direction.norm();
            // The second pass removes what rounding left of the first.
            for _ in 0..2 {
                direction -= &basis * basis.tr_mul(&direction) + known * known.dot(&direction);
            }
            if let Some(unit) = direction.try_normalize(length * 1e-8) {
                products.extend([multiply(&unit)]);
                basis.extend([unit]);
            }
        }
        if basis.ncols() == before {
            break;
        }
        let projected = basis.tr_mul(&products).try_symmetric_eigen(f64::EPSILON, MAX_QR_STEPS);
        let Some(projected) = projected else { break };
        let mut order = Vec::from_iter(0..basis.ncols());
        order.sort_by(|&a, &b| projected.eigenvalues[a].total_cmp(&projected.eigenvalues[b]));
        let weights = |count| projected.eigenvectors.select_columns(order.iter().take(count));
        best = &basis * weights(count);
        for (vector, product) in best.column_iter().zip((&products * weights(count)).column_iter())
        {
            let value = vector.dot(&product);
            let residual = product - vector * value;
            if residual.norm() > tolerance {
                // Dividing by the diagonal's distance from the eigenvalue finds an outlier at once.
                directions.push(residual.zip_map(diagonal, |x, own| x / (own - value).max(floor)));
            }
        }
        if basis.ncols() >= MAX_BLOCKS * count {
            (basis, products) = (basis * weights(2 * count), products * weights(2 * count));
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compares the `count` lowest with a full decomposition of the weights' Laplacian.
    fn check(weights: DMatrix<f64>, count: usize, tolerance: f64) {
        let nodes = weights.nrows();
        let laplacian = DMatrix::from_diagonal(&weights.column_sum()) - weights;
        let constant = DVector::repeat(nodes, (nodes as f64).powf(-0.5));
        let found = lowest(|x| &laplacian * x, &laplacian.diagonal(), &constant, count, tolerance);
        let mut exact = laplacian.symmetric_eigenvalues();
        exact.as_mut_slice().sort_by(f64::total_cmp);
        let values = found.tr_mul(&(laplacian * &found)).diagonal();
        assert!((&values - exact.rows(1, count)).amax() < tolerance, "{values} {exact}");
    }

    #[test]
    fn a_rings_repeated_eigenvalues_are_all_found() {
        check(DMatrix::from_fn(24, 24, |a, b| [1, 23].contains(&a.abs_diff(b)).into()), 4, 1e-9);
    }

    #[test]
    fn the_lowest_are_those_of_a_full_decomposition_despite_outliers() {
        for seed in 0..20 {
            let mut random = Rng::with_seed(seed);
            let reach = [(); 60].map(|()| random.f64().powf(0.1 * seed as f64));
            let weight =
                |a: usize, b: usize| reach[a] * reach[b] * if a % 3 == b % 3 { 1.0 } else { 0.3 };
            check(DMatrix::from_fn(60, 60, weight), 3, 1e-6);
        }
    }
}
