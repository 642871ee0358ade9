//! What became of one job, in the same terms whether it was simulated or run.

use serde::Serialize;
use topcluster_control::Job;
use topcluster_engine::{StepTimes, Time};
use topcluster_model::Obtained;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Too few hosts could ever run it.
    #[default]
    Refused,
    Completed,
    /// The site failed it more often than a job is tried.
    Failed,
}

/// Of the last attempt. Times are seconds since the first submission.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub fate: Fate,
    pub attempts: u32,
    pub checkpoints: u32,
    /// How long it ran before its last checkpoint.
    pub earlier_run: f64,
    pub submitted: f64,
    /// When it had its hosts, then its VMs, then its applications.
    pub bound: f64,
    pub obtained: f64,
    pub deployed: f64,
    pub started: f64,
    pub ended: f64,
    pub nodes: u32,
    pub vms: u32,
    pub vm_cores: u32,
    /// Of `vms`, those that came from the pool.
    pub warm_vms: u32,
    /// Of `nodes`, those that lacked the application.
    pub installs: u32,
}

impl Outcome {
    pub(crate) fn of(job: &Job) -> Option<Self> {
        let end = job.end()?;
        let StepTimes { bound, obtained, deployed, started, stopped } = end.run.marks;
        let stopped = stopped.unwrap_or(job.submitted);
        let at = |mark: Option<Time>| mark.unwrap_or(stopped).since_epoch().as_secs_f64();
        let nodes = &end.run.nodes;
        let ways = nodes.iter().filter_map(|node| node.obtained);
        let has_exited = matches!(end.outcome, topcluster_control::Outcome::Exited(_));
        Some(Self {
            fate: if has_exited { Fate::Completed } else { Fate::Failed },
            attempts: job.attempts() as u32,
            checkpoints: job.checkpoints(),
            earlier_run: job.earlier_run_time().as_secs_f64(),
            submitted: at(Some(job.submitted)),
            bound: at(bound),
            obtained: at(obtained),
            deployed: at(deployed),
            started: at(started),
            ended: at(None),
            nodes: nodes.len() as u32,
            vms: ways.clone().count() as u32,
            vm_cores: nodes
                .iter()
                .filter(|node| node.obtained.is_some())
                .map(|node| node.cores)
                .sum(),
            warm_vms: ways.filter(|way| matches!(way, Obtained::Saved | Obtained::Paused)).count()
                as u32,
            installs: nodes.iter().filter(|node| !node.installed.is_empty()).count() as u32,
        })
    }

    pub(crate) fn is_completed(&self) -> bool {
        self.fate == Fate::Completed
    }

    /// All the time in which it did not run, until the payload starts or last goes on.
    pub fn wait(&self) -> f64 {
        self.started - self.submitted - self.earlier_run
    }

    pub(crate) fn obtaining(&self) -> f64 {
        self.obtained - self.bound
    }

    pub(crate) fn deploying(&self) -> f64 {
        self.deployed - self.obtained
    }
}
