//! A row of CSV for each job under each model.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use crate::model::Model;
use crate::outcome::Fate;
use crate::results::Results;

/// A job that did not complete has empty times.
#[derive(Serialize)]
struct Row<'a> {
    model: Model,
    job: Cow<'a, str>,
    user: Cow<'a, str>,
    cores: u32,
    os: Cow<'a, str>,
    application: Cow<'a, str>,
    outcome: Fate,
    attempts: u32,
    submit_s: f64,
    start_s: Option<f64>,
    end_s: Option<f64>,
    wait_s: Option<f64>,
    recorded_wait_s: Option<f64>,
    obtain_s: Option<f64>,
    deploy_s: Option<f64>,
    nodes: u32,
    vms: u32,
    warm_vms: u32,
    installs: u32,
    checkpoints: u32,
}

/// Escapes text that a spreadsheet would take for a formula.
fn inert(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}

fn to_milliseconds(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

impl Results {
    /// Writes the first seed's outcomes.
    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let mut table = csv::Writer::from_writer(out);
        for result in &self.models {
            let jobs = self.trace.jobs.iter().zip(&self.requirements.by_job);
            for ((job, &needs), outcome) in jobs.zip(&result.outcomes) {
                let time = |seconds| outcome.is_completed().then(|| to_milliseconds(seconds));
                table.serialize(Row {
                    model: result.model,
                    job: inert(&job.id),
                    user: inert(&self.trace.users[job.user as usize]),
                    cores: job.cores,
                    os: inert(self.requirements.system(needs).unwrap_or_default()),
                    application: inert(self.requirements.package(needs).map_or("", |it| &it.name)),
                    outcome: outcome.fate,
                    attempts: outcome.attempts,
                    submit_s: to_milliseconds(job.submit),
                    start_s: time(outcome.started),
                    end_s: time(outcome.ended),
                    wait_s: time(outcome.wait()),
                    recorded_wait_s: job.recorded_wait,
                    obtain_s: time(outcome.obtaining()),
                    deploy_s: time(outcome.deploying()),
                    nodes: outcome.nodes,
                    vms: outcome.vms,
                    warm_vms: outcome.warm_vms,
                    installs: outcome.installs,
                    checkpoints: outcome.checkpoints,
                })?;
            }
        }
        table.flush()
    }
}
