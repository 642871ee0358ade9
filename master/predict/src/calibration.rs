//! Fits a model's costs to measured runs.
//!
//! The unknowns are logarithms, so costs stay positive and errors are relative: a factor common to
//! all costs, and one for each. The latter are drawn weakly towards 1, which keeps the author's
//! proportions wherever the runs say nothing about them.

use std::time::Duration;

use crate::error::{Cause, Result};
use crate::model::Model;
use crate::simulator::{Options, Share, simulate};
use crate::site::Site;

const PRIOR_WEIGHT: f64 = 1e-3;
/// Keeps the common factor still when computation has no bearing on the runs.
const COMMON_PRIOR_WEIGHT: f64 = 1e-6;
/// A run that is further off than this counts for less: it may have been disturbed.
const OUTLIER: f64 = 0.05;
/// Large beside the error of skipping loops.
const PROBE: f64 = 0.05;
const LONGEST_STEP: f64 = 3.0;
const MAX_ITERATIONS: usize = 25;

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub parameters: Vec<(String, f64)>,
    pub shares: Vec<Share>,
    pub seconds: f64,
}

#[derive(Clone, Debug)]
pub struct Fit {
    /// With the fitted costs.
    pub model: Model,
    /// Empty if the model names none, and its scale was fitted.
    pub costs: Vec<(String, f64)>,
    pub scale: f64,
    /// The fitted model's seconds for each run.
    pub predicted: Vec<f64>,
}

/// When the budget ends, the result is the best fit so far.
pub fn calibrate(model: &Model, site: &Site, runs: &[Run], budget: Duration) -> Result<Fit> {
    if runs.is_empty() {
        return Err(Cause::NoRuns.at(0));
    }
    let options = Options::within(budget);
    let parameters = model.program.parameters.iter().filter(|parameter| parameter.is_cost);
    let slots = model.slots(1);
    let costs: Vec<_> = parameters.map(|cost| (cost.name.clone(), slots[cost.slot])).collect();
    let problem = Problem { model, site, runs, costs, options };
    let mut best = problem.point(vec![0.0; 1 + problem.costs.len()])?;
    // The common factor alone comes first, as it is cheap and usually most of the error.
    for free in [1, best.unknowns.len()] {
        for _ in 0..MAX_ITERATIONS {
            match problem.improve(&best, free) {
                Ok(Some(better)) => best = better,
                Err(error) if error.cause != Cause::OutOfTime => return Err(error),
                _ => break,
            }
        }
    }
    let (model, costs) = problem.adjusted(&best.unknowns)?;
    let predicted = best.errors.iter().zip(runs).map(|(error, run)| run.seconds * error.exp());
    Ok(Fit { scale: model.scale, model, costs, predicted: predicted.collect() })
}

struct Problem<'a> {
    model: &'a Model,
    site: &'a Site,
    runs: &'a [Run],
    costs: Vec<(String, f64)>,
    options: Options,
}

struct Point {
    unknowns: Vec<f64>,
    /// The logarithm of predicted over measured, for each run.
    errors: Vec<f64>,
}

fn prior_weight(unknown: usize) -> f64 {
    if unknown == 0 { COMMON_PRIOR_WEIGHT } else { PRIOR_WEIGHT }
}

impl Point {
    /// Huber's.
    fn loss(&self) -> f64 {
        let misfit =
            |error: &f64| error.abs().min(OUTLIER) * (2.0 * error.abs() - error.abs().min(OUTLIER));
        let drift = |(at, unknown): (usize, &f64)| prior_weight(at) * unknown * unknown;
        self.errors.iter().map(misfit).chain(self.unknowns.iter().enumerate().map(drift)).sum()
    }
}

impl Problem<'_> {
    fn adjusted(&self, unknowns: &[f64]) -> Result<(Model, Vec<(String, f64)>)> {
        let (mut model, mut costs) = (self.model.clone(), self.costs.clone());
        for ((name, value), own) in costs.iter_mut().zip(&unknowns[1..]) {
            *value *= (unknowns[0] + own).exp();
            model.set(name, *value)?;
        }
        if costs.is_empty() {
            model.scale *= unknowns[0].exp();
        }
        Ok((model, costs))
    }

    fn point(&self, unknowns: Vec<f64>) -> Result<Point> {
        let (model, _) = self.adjusted(&unknowns)?;
        let errors = self.runs.iter().map(|run| {
            let mut model = model.clone();
            run.parameters.iter().try_for_each(|(name, value)| model.set(name, *value))?;
            let predicted = simulate(&model, self.site, &run.shares, self.options)?.seconds;
            Ok((predicted.max(1e-12) / run.seconds).ln())
        });
        Ok(Point { errors: errors.collect::<Result<_>>()?, unknowns })
    }

    /// One step of Gauss-Newton in the first `free` unknowns, shortened until it helps.
    fn improve(&self, from: &Point, free: usize) -> Result<Option<Point>> {
        let slopes = (0..free).map(|at| {
            let mut unknowns = from.unknowns.clone();
            unknowns[at] += PROBE;
            let probed = self.point(unknowns)?.errors;
            Ok(probed.iter().zip(&from.errors).map(|(a, b)| (a - b) / PROBE).collect())
        });
        let slopes: Vec<Vec<f64>> = slopes.collect::<Result<_>>()?;
        let weight = |run: usize| (OUTLIER / from.errors[run].abs()).min(1.0);
        let product = |a: &[f64], b: &[f64]| -> f64 {
            (0..a.len()).map(|run| weight(run) * a[run] * b[run]).sum()
        };
        let equations = slopes.iter().enumerate().map(|(at, slope)| {
            let mut row: Vec<_> = slopes.iter().map(|other| product(slope, other)).collect();
            row[at] += prior_weight(at);
            row.push(-product(slope, &from.errors) - prior_weight(at) * from.unknowns[at]);
            row
        });
        let step = solve(equations.collect());
        let length = step.iter().fold(0.0, |longest, part| part.abs().max(longest));
        let mut part = (LONGEST_STEP / length).min(1.0);
        while part * length > 1e-3 {
            let mut unknowns = from.unknowns.clone();
            unknowns.iter_mut().zip(&step).for_each(|(unknown, step)| *unknown += part * step);
            let point = self.point(unknowns)?;
            if point.loss() < from.loss() {
                return Ok(Some(point));
            }
            part /= 4.0;
        }
        Ok(None)
    }
}

/// Each row ends with its right-hand side. The matrix is positive definite, so it needs no pivots.
fn solve(mut rows: Vec<Vec<f64>>) -> Vec<f64> {
    for at in 0..rows.len() {
        let pivot: Vec<_> = rows[at].iter().map(|entry| entry / rows[at][at]).collect();
        for row in &mut rows {
            let factor = row[at];
            row.iter_mut().zip(&pivot).for_each(|(entry, pivot)| *entry -= factor * pivot);
        }
        rows[at] = pivot;
    }
    rows.iter().filter_map(|row| row.last().copied()).collect()
}
