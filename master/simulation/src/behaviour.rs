//! What the user of a simulation decides, and may watch.

use std::time::Duration;

use topcluster_control::{Changes, Command, Control, Effect};
use topcluster_engine::HostId;
use topcluster_model::JobId;
use topcluster_model::service::{Assignment, Observation};

use crate::{Host, Order, Work};

pub trait Behaviour {
    /// Whether the nodes of a parallel job meet at a barrier before its payload starts.
    const HAS_BARRIERS: bool = true;

    fn duration(&mut self, work: &Work) -> Duration;

    /// Is asked as a node's work begins. A run that fails exits with 1, and any other failure is
    /// the site's fault.
    fn fails(&mut self, _work: &Work) -> bool {
        false
    }

    /// Is asked when a node's work is due. Stalled work waits for [`crate::Simulation::unstall`].
    fn stalls(&self, _work: &Work) -> bool {
        false
    }

    /// How long one message to or from the master takes.
    fn latency(&mut self) -> Duration {
        Duration::ZERO
    }

    /// What a probe between two hosts measures.
    fn round_trip(&self, _from: HostId, _to: HostId) -> Duration {
        Duration::ZERO
    }

    /// What a service's node says of its assignment. Without an answer it stays silent.
    fn observe(&mut self, _job: JobId, _assignment: Option<&Assignment>) -> Option<Observation> {
        None
    }

    /// Whether the master's changes are stored now. If not, they join those of a later commit.
    fn commits(&mut self) -> bool {
        true
    }

    fn before_commit(&mut self, _changes: &Changes, _control: &Control) {}

    fn before_command(&mut self, _command: &Command) {}

    fn before_effect(&mut self, _effect: &Effect, _control: &Control, _hosts: &[Host]) {}

    fn before_order(&mut self, _order: &Order, _host: &Host) {}
}
