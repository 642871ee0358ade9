//! A few of the lowest eigenvectors of a symmetric matrix, by a restarted block Davidson method.
//! A block finds repeated eigenvalues, which a site of identical racks has.

use crate::Random;
use crate::latencies::mean;

const MAX_ROUNDS: usize = 100;
/// The basis grows to this many blocks, and restarts from the best two.
const MAX_BLOCKS: usize = 5;
/// Of the mean diagonal: the least by which a residual is divided.
const LEAST_DIVISOR: f64 = 0.01;
const MAX_SWEEPS: usize = 30;

type Vector = Vec<f64>;

/// Orthonormal vectors, and what the matrix makes of each.
#[derive(Default)]
struct Basis {
    vectors: Vec<Vector>,
    images: Vec<Vector>,
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    // Separate sums let the compiler use vector instructions.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

pub(super) fn add_scaled(sum: &mut [f64], factor: f64, vector: &[f64]) {
    sum.iter_mut().zip(vector).for_each(|(sum, value)| *sum += factor * value);
}

/// The `count` lowest of those that are orthogonal to the unit eigenvector `known`, each with a
/// residual below `tolerance` unless the rounds run out.
pub(super) fn lowest(
    multiply: impl Fn(&[f64]) -> Vector,
    diagonal: &[f64],
    known: &[f64],
    count: usize,
    tolerance: f64,
) -> Vec<Vector> {
    let mut random = Random::new(0);
    let mut start = || known.iter().map(|_| random.fraction() - 0.5).collect();
    let mut directions: Vec<Vector> = (0..count).map(|_| start()).collect();
    let (mut basis, mut best) = (Basis::default(), Basis::default());
    let floor = (LEAST_DIVISOR * mean(diagonal.iter().copied())).max(tolerance);
    for _ in 0..MAX_ROUNDS {
        let before = basis.vectors.len();
        for direction in directions {
            basis.extend(direction, known, &multiply);
        }
        if basis.vectors.len() == before {
            break;
        }
        let weights = basis.ritz_weights();
        best = basis.combined(weights.iter().take(count));
        // Dividing by the diagonal's distance from the eigenvalue finds an outlier's vector at once.
        let scaled = |(value, residual): (f64, Vector)| {
            residual
                .iter()
                .zip(diagonal)
                .map(|(part, own)| part / (own - value).max(floor))
                .collect()
        };
        let open = best.residuals().filter(|(_, it)| dot(it, it).sqrt() > tolerance);
        directions = open.map(scaled).collect();
        if basis.vectors.len() >= MAX_BLOCKS * count {
            basis = basis.combined(weights.iter().take(2 * count));
        }
    }
    best.vectors
}

impl Basis {
    fn extend(&mut self, mut vector: Vector, known: &[f64], multiply: impl Fn(&[f64]) -> Vector) {
        let length = dot(&vector, &vector).sqrt();
        // The second pass removes what rounding left of the first.
        for _ in 0..2 {
            for other in self.vectors.iter().map(Vec::as_slice).chain([known]) {
                let overlap = dot(&vector, other);
                add_scaled(&mut vector, -overlap, other);
            }
        }
        let new = dot(&vector, &vector).sqrt();
        if new > length * 1e-8 {
            vector.iter_mut().for_each(|value| *value /= new);
            self.images.push(multiply(&vector));
            self.vectors.push(vector);
        }
    }

    fn ritz_weights(&self) -> Vec<Vector> {
        let row = |vector: &Vector| self.images.iter().map(|image| dot(vector, image)).collect();
        jacobi(self.vectors.iter().map(row).collect())
    }

    fn combined<'a>(&self, weights: impl Iterator<Item = &'a Vector>) -> Self {
        let mix = |parts: &[Vector], weights: &Vector| {
            let mut sum = vec![0.0; parts[0].len()];
            parts
                .iter()
                .zip(weights)
                .for_each(|(part, &weight)| add_scaled(&mut sum, weight, part));
            sum
        };
        let both = weights.map(|weights| (mix(&self.vectors, weights), mix(&self.images, weights)));
        let (vectors, images) = both.unzip();
        Self { vectors, images }
    }

    /// Each with its eigenvalue.
    fn residuals(&self) -> impl Iterator<Item = (f64, Vector)> {
        self.vectors.iter().zip(&self.images).map(|(vector, image)| {
            let (value, mut residual) = (dot(vector, image), image.clone());
            add_scaled(&mut residual, -value, vector);
            (value, residual)
        })
    }
}

/// All eigenvectors of a small symmetric matrix, lowest eigenvalue first.
fn jacobi(mut matrix: Vec<Vector>) -> Vec<Vector> {
    let size = matrix.len();
    let unit = |one| (0..size).map(|index| f64::from(index == one)).collect();
    let mut vectors: Vec<Vector> = (0..size).map(unit).collect();
    let negligible = 1e-12 * (0..size).map(|index| matrix[index][index].abs()).sum::<f64>();
    for _ in 0..MAX_SWEEPS {
        let mut is_diagonal = true;
        for (p, q) in (0..size).flat_map(|q| (0..q).map(move |p| (p, q))) {
            if matrix[p][q].abs() <= negligible {
                continue;
            }
            is_diagonal = false;
            let angle = (2.0 * matrix[p][q] / (matrix[q][q] - matrix[p][p])).atan() / 2.0;
            let (sin, cos) = angle.sin_cos();
            let turn = |a: f64, b: f64| (cos * a - sin * b, sin * a + cos * b);
            for rows in [&mut matrix, &mut vectors] {
                let (before, after) = rows.split_at_mut(q);
                before[p].iter_mut().zip(&mut after[0]).for_each(|(a, b)| (*a, *b) = turn(*a, *b));
            }
            matrix.iter_mut().for_each(|row| (row[p], row[q]) = turn(row[p], row[q]));
        }
        if is_diagonal {
            break;
        }
    }
    let mut pairs: Vec<_> = (0..size).map(|index| matrix[index][index]).zip(vectors).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    pairs.into_iter().map(|(_, vector)| vector).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rings_repeated_eigenvalues_are_all_found() {
        const NODES: usize = 24;
        let laplacian = |x: &[f64]| -> Vector {
            (0..NODES)
                .map(|i| 2.0 * x[i] - x[(i + 1) % NODES] - x[(i + NODES - 1) % NODES])
                .collect()
        };
        let found = lowest(laplacian, &[2.0; NODES], &[(NODES as f64).powf(-0.5); NODES], 4, 1e-8);
        assert_eq!(found.len(), 4);
        for (vector, wave) in found.iter().zip([1.0, 1.0, 2.0, 2.0]) {
            let expected = 2.0 - 2.0 * (std::f64::consts::TAU * wave / NODES as f64).cos();
            assert!((dot(vector, &laplacian(vector)) - expected).abs() < 1e-9);
        }
    }

    #[test]
    fn the_lowest_are_those_of_a_full_decomposition_despite_outliers() {
        const NODES: usize = 60;
        for seed in 0..20 {
            let mut random = Random::new(seed);
            let reach: Vec<_> =
                (0..NODES).map(|_| random.fraction().powf(0.1 * seed as f64)).collect();
            let weight =
                |a: usize, b: usize| reach[a] * reach[b] * if a % 3 == b % 3 { 1.0 } else { 0.3 };
            let row = |a| {
                let mut row: Vector = (0..NODES).map(|b| -weight(a, b)).collect();
                row[a] -= row.iter().sum::<f64>();
                row
            };
            let matrix: Vec<_> = (0..NODES).map(row).collect();
            let multiply = |x: &[f64]| matrix.iter().map(|row| dot(row, x)).collect::<Vector>();
            let diagonal: Vector = (0..NODES).map(|node| matrix[node][node]).collect();
            let found = lowest(multiply, &diagonal, &[(NODES as f64).powf(-0.5); NODES], 3, 1e-6);
            let value = |vector: &Vector| dot(vector, &multiply(vector));
            assert_eq!(found.len(), 3);
            for (found, exact) in found.iter().zip(&jacobi(matrix.clone())[1..]) {
                assert!((value(found) - value(exact)).abs() < 1e-6, "seed {seed}");
            }
        }
    }
}
