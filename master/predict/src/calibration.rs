//! Fits a model's costs to measured runs.
//!
//! The unknowns are logarithms, so costs stay positive and errors are relative: a factor common to
//! all costs, and one for each. The latter are drawn weakly towards 1, which keeps the author's
//! proportions wherever the runs say nothing about them.

use std::time::Duration;

use nalgebra::{DMatrix, DVector};

use crate::error::{Cause, Result};
use crate::model::Model;
use crate::network::Network;
use crate::simulator::{Options, Share, simulate};

const PRIOR_WEIGHT: f64 = 1e-3;
/// Keeps the common factor still when computation has no bearing on the runs.
const COMMON_PRIOR_WEIGHT: f64 = 1e-6;
/// A run that is further off than this counts for less: it may have been disturbed.
const OUTLIER: f64 = 0.05;
/// The step for finite differences. It is large compared with the error of skipping loops.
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
    /// The model with the fitted costs.
    pub model: Model,
    /// This is empty if the model names no costs, in which case its scale was fitted.
    pub costs: Vec<(String, f64)>,
    pub scale: f64,
    pub predicted: Vec<f64>,
}

/// When the budget ends, the result is the best fit so far.
pub fn calibrate(model: &Model, network: &Network, runs: &[Run], budget: Duration) -> Result<Fit> {
    if runs.is_empty() {
        return Err(Cause::NoRuns.at(0));
    }
    let options = Options::within(budget);
    let parameters = model.program.parameters.iter().filter(|parameter| parameter.is_cost);
    let slots = model.slots(1);
    let costs: Vec<_> = parameters.map(|cost| (cost.name.clone(), slots[cost.slot])).collect();
    let problem = Problem { model, network, runs, costs, options };
    let mut best = problem.point(DVector::zeros(1 + problem.costs.len()))?;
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
    network: &'a Network,
    runs: &'a [Run],
    costs: Vec<(String, f64)>,
    options: Options,
}

struct Point {
    unknowns: DVector<f64>,
    /// The logarithm of predicted over measured, for each run.
    errors: DVector<f64>,
}

fn prior_weight(unknown: usize) -> f64 {
    if unknown == 0 { COMMON_PRIOR_WEIGHT } else { PRIOR_WEIGHT }
}

impl Point {
    /// The Huber loss, plus the pull of the prior.
    fn loss(&self) -> f64 {
        let misfit =
            |error: &f64| error.abs().min(OUTLIER) * (2.0 * error.abs() - error.abs().min(OUTLIER));
        let drift = |(at, unknown): (usize, &f64)| prior_weight(at) * unknown * unknown;
        self.errors.iter().map(misfit).chain(self.unknowns.iter().enumerate().map(drift)).sum()
    }
}

impl Problem<'_> {
    fn adjusted(&self, unknowns: &DVector<f64>) -> Result<(Model, Vec<(String, f64)>)> {
        let (mut model, mut costs) = (self.model.clone(), self.costs.clone());
        for ((name, value), own) in costs.iter_mut().zip(unknowns.iter().skip(1)) {
            *value *= (unknowns[0] + own).exp();
            model.set(name, *value)?;
        }
        if costs.is_empty() {
            model.scale *= unknowns[0].exp();
        }
        Ok((model, costs))
    }

    fn point(&self, unknowns: DVector<f64>) -> Result<Point> {
        let (model, _) = self.adjusted(&unknowns)?;
        let errors = self.runs.iter().map(|run| {
            let mut model = model.clone();
            run.parameters.iter().try_for_each(|(name, value)| model.set(name, *value))?;
            let predicted = simulate(&model, self.network, &run.shares, self.options)?.seconds;
            Ok((predicted.max(1e-12) / run.seconds).ln())
        });
        Ok(Point { errors: errors.collect::<Result<Vec<_>>>()?.into(), unknowns })
    }

    /// One step of Gauss-Newton in the first `free` unknowns, shortened until it helps.
    fn improve(&self, from: &Point, free: usize) -> Result<Option<Point>> {
        let mut slopes = DMatrix::zeros(self.runs.len(), free);
        for at in 0..free {
            let mut unknowns = from.unknowns.clone();
            unknowns[at] += PROBE;
            slopes.set_column(at, &((self.point(unknowns)?.errors - &from.errors) / PROBE));
        }
        let weights = from.errors.map(|error| (OUTLIER / error.abs()).min(1.0));
        let weighted = slopes.transpose() * DMatrix::from_diagonal(&weights);
        let prior = DMatrix::from_diagonal(&DVector::from_fn(free, |at, _| prior_weight(at)));
        let gradient = &weighted * &from.errors + &prior * from.unknowns.rows(0, free);
        let Some(normal) = (weighted * slopes + prior).cholesky() else { return Ok(None) };
        let step = -normal.solve(&gradient);
        let length = step.amax();
        let mut part = (LONGEST_STEP / length).min(1.0);
        while part * length > 1e-3 {
            let mut unknowns = from.unknowns.clone();
            unknowns.rows_mut(0, free).axpy(part, &step, 1.0);
            let point = self.point(unknowns)?;
            if point.loss() < from.loss() {
                return Ok(Some(point));
            }
            part /= 4.0;
        }
        Ok(None)
    }
}
