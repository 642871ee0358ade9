//! Why a VM failed.

use std::time::Duration;

use topcluster_machine::FileError;

use crate::checkpoints::CheckpointError;
use crate::libvirt::LibvirtError;
use crate::router::RouterError;
use crate::tc::TcError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum VmError {
    #[error("this host does not have the image {0}")]
    NoImage(String),
    #[error("all of this host's addresses are in use")]
    NoAddress,
    #[error("qemu-img cannot create its disk: {0}")]
    Overlay(String),
    #[error("its agent did not answer in time")]
    BootTimedOut,
    #[error("its heartbeat stopped")]
    HeartbeatLost,
    #[error("its agent did not wipe it within {0:?}")]
    WipeTimedOut(Duration),
    #[error("its agent restarted and lost the job")]
    Restarted,
    #[error("its job was root in it, so it cannot be pooled")]
    Rooted,
    #[error("this host cannot run its CPU model or machine type")]
    OtherHardware,
    #[error("its host's agent was restarted")]
    Interrupted,
    #[error("{0}")]
    NotFrozen(String),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error("its QEMU ended")]
    Stopped,
    #[error("its agent failed: {0}")]
    Guest(String),
    #[error("its QEMU cannot be confined to its job's cores: {0}")]
    Unconfined(std::io::Error),
    #[error("it cannot enter or leave its job's cgroups: {0}")]
    Cgroups(FileError),
    #[error("tc cannot filter its network: {0}")]
    Unfiltered(TcError),
    #[error("its router cannot start: {0}")]
    Router(#[from] RouterError),
    #[error("its router ended")]
    RouterEnded,
    #[error("the server of its shared directories cannot start: {0}")]
    FileServer(std::io::Error),
    #[error("{0}{1}")]
    Probe(Box<VmError>, String),
    #[error("the kernel gives no random numbers: {0}")]
    Random(getrandom::Error),
    #[error(transparent)]
    Owner(#[from] topcluster_machine::AccountError),
    #[error(transparent)]
    Libvirt(#[from] LibvirtError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Task(#[from] tokio::task::JoinError),
}
