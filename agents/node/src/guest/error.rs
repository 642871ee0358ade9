//! Why the guest agent, or an order to it, failed.

use topcluster_protocol::FrameError;

use crate::error::Cannot;

#[derive(Debug, thiserror::Error)]
pub(crate) enum GuestError {
    #[error("no virtio-serial port is named {0}, so this is not one of TopCluster's VMs")]
    NoPort(&'static str),
    #[error("the port to the host failed: {0}")]
    Port(#[from] FrameError),
    #[error("`{0}` cannot be written to the account files")]
    BadAccount(String),
    #[error("there is no Ethernet interface")]
    NoInterface,
    #[error("process {0} cannot be killed")]
    Unkillable(nix::unistd::Pid),
    #[error("an installation was cut short, and may have left the system half changed")]
    InstallCutShort,
    #[error("its kernel has {has} MiB of added memory, and does not get to {wanted}")]
    NotResized { has: u64, wanted: u64 },
    #[error("its job is ending")]
    JobEnding,
    #[error("an admin had a shell in it, and may have changed it")]
    AdminEntered,
    #[error("its job has changed the files of its image")]
    ImageChanged,
    #[error("the enrolment script failed ({status}): {output}")]
    Enrolment { status: std::process::ExitStatus, output: String },
    #[error(transparent)]
    System(#[from] Cannot),
}
