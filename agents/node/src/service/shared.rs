//! What all of the supervisor's tasks share.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::sync::Notify;
use topcluster_model::Exit;

use crate::error::{Cannot, Doing};
use crate::processes::Processes;
use crate::sync::lock;

pub(super) struct Shared {
    pub(super) processes: Arc<Processes>,
    /// The service's name and its components' private addresses.
    pub(super) variables: Vec<(String, String)>,
    pub(super) timing: Mutex<Timing>,
    /// Notified when an instance comes up or goes down.
    pub(super) changed: Notify,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    pub(super) interval: Duration,
    pub(super) drain: Duration,
}

impl Shared {
    pub(super) fn timing(&self) -> Timing {
        *lock(&self.timing)
    }

    pub(super) fn spawn(
        &self,
        command: Command,
    ) -> Result<(Group, impl Future<Output = Exit> + use<>), Cannot> {
        let action = format!("run {}", command.get_program().display());
        let (child, exit) = self.processes.spawn(command).doing(action)?;
        Ok((Group(Pid::from_raw(child.id().cast_signed())), exit))
    }
}

pub(super) struct Group(pub(super) Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}
