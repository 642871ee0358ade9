//! Why a command was not run, or was cut short.

use std::path::PathBuf;
use std::time::Duration;

use topcluster_model::{SavesNothing, Software};
use topcluster_protocol::node::Failure;

use crate::error::Cannot;
use crate::remote::HandshakeError;

/// `EX_TEMPFAIL`.
const TRY_AGAIN: u8 = 75;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExecError {
    #[error(
        "exec runs inside a job of Slurm or PBS, and neither SLURM_JOB_ID nor PBS_JOBID is set"
    )]
    NoJob,
    #[error("the script's first line is wrong: {0}")]
    FirstLine(#[from] clap::Error),
    #[error("{0}")]
    Refused(String),
    #[error(
        "the job's nodes are in use with {}, and cannot have {} as well; give these to the whole job",
        describe(.has), describe(.wanted)
    )]
    OtherSoftware { has: Box<Software>, wanted: Box<Software> },
    #[error(transparent)]
    Unsaved(#[from] SavesNothing),
    #[error("cannot save the image in {}: it is no directory that you can write to", .0.display())]
    NoPlaceForImage(PathBuf),
    #[error(
        "only a whole batch script of Slurm's can be resumed: give --resumable to sbatch, on the script's first line, or to `topcluster submit`"
    )]
    NoScript,
    #[error(transparent)]
    NotResumable(#[from] topcluster_model::NotResumable),
    #[error("name a command to run")]
    NoCommand,
    #[error("no nodes within {}: {cause}", humantime::format_duration(*.waited))]
    TimedOut { waited: Duration, cause: Obstacle },
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("the job's VM cannot be reached: {0}")]
    Unreachable(#[from] HandshakeError),
    #[error("the job's VM has stopped")]
    Stopped,
    #[error(transparent)]
    System(#[from] Cannot),
}

/// What a command is waiting for.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("TopCluster's agent does not answer at {}", .0.display())]
    NoAgent(PathBuf),
    #[error("TopCluster's master does not answer")]
    NoMaster,
    #[error("the job's keeper has not started on this host")]
    NoKeeper,
    #[error("{0}")]
    Site(String),
}

fn describe(software: &Software) -> String {
    Some(software.options().join(" "))
        .filter(|it| !it.is_empty())
        .unwrap_or("the host's own system".into())
}

impl ExecError {
    pub(crate) fn is_sites_fault(&self) -> bool {
        match self {
            Self::Failed(failure) => failure.site_fault,
            _ => matches!(self, Self::TimedOut { .. } | Self::Unreachable(_)),
        }
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::NoJob | Self::FirstLine(_) | Self::Refused(_) | Self::OtherSoftware { .. } => 2,
            Self::Unsaved(_) | Self::NoPlaceForImage(_) | Self::NoCommand => 2,
            Self::NoScript | Self::NotResumable(_) => 2,
            _ if self.is_sites_fault() => TRY_AGAIN,
            _ => 1,
        }
    }
}
