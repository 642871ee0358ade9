//! The queue of messages for the host.

use tokio::sync::mpsc;
use topcluster_protocol::guest::GuestToHost;
use topcluster_protocol::node::NodeReport;

/// How many messages may wait for the host. A link may lose messages, so more are dropped.
const BACKLOG: usize = 256;
/// Calls are large and are repeated anyway, so fewer of them wait.
const CALL_BACKLOG: usize = 8;

#[derive(Clone)]
pub(super) struct Host(mpsc::Sender<GuestToHost>);

impl Host {
    pub(super) fn new() -> (Self, mpsc::Receiver<GuestToHost>) {
        let (sender, outgoing) = mpsc::channel(BACKLOG);
        (Self(sender), outgoing)
    }

    pub(super) fn send(&self, message: GuestToHost) {
        let _ = self.0.try_send(message);
    }

    pub(super) fn report(&self, report: NodeReport) {
        let waiting = BACKLOG - self.0.capacity();
        if waiting < CALL_BACKLOG || !matches!(report, NodeReport::Call { .. }) {
            self.send(GuestToHost::Report(report));
        }
    }
}
