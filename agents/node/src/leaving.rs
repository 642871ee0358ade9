//! The scheduler gives a keeper's cores away when it exits, so its VMs must stop first.

use std::path::Path;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use topcluster_model::AttemptId;
use topcluster_protocol::link;
use topcluster_protocol::node::{AgentToWorker, WorkerToAgent};

/// Longer than schedulers wait by default before they kill.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(100);

/// Also waits for a host agent that is restarting.
pub(crate) async fn outlast_vms(socket: &Path, attempt: AttemptId) {
    let _ = timeout(PATIENCE, async {
        loop {
            if let Ok(connection) = UnixStream::connect(socket).await {
                let mut agent = link::<_, AgentToWorker, WorkerToAgent>(connection);
                if agent.send(WorkerToAgent::Leaving(attempt)).await.is_ok() {
                    return drop(agent.next().await);
                }
            }
            sleep(RETRY).await;
        }
    })
    .await;
}
