//! The runner's part: it makes the supervisor its payload, and carries its reports to the master.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::net::{UnixListener, UnixStream};
use topcluster_model::service::{Assignment, Observation};
use topcluster_protocol::link;
use topcluster_protocol::node::{Call, Launch};

use crate::error::{Cannot, Doing, warn};
use crate::own_command::OwnCommand;
use crate::uplink::Uplink;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// An abstract socket leaves no file to remove.
fn address(name: &str) -> String {
    format!("\0{name}")
}

pub(super) async fn connect(name: &str) -> Result<UnixStream, Cannot> {
    UnixStream::connect(address(name)).await.doing("reach the runner")
}

pub(crate) fn make_payload(
    launch: &mut Launch,
    agent: &OwnCommand,
    uplink: &Uplink,
) -> Result<(), Cannot> {
    let name = format!("topcluster-service-{:x}", RandomState::new().hash_one(()));
    let listener = UnixListener::bind(address(&name)).doing("listen for the supervisor")?;
    tokio::spawn(forward(listener, uplink.clone()));
    let node = launch.peers.first().map(|peer| peer.address.to_string()).unwrap_or_default();
    let command = agent.with(&["supervise", "--relay", &name, "--address", &node]);
    launch.payload.executable = command.get_program().to_string_lossy().into();
    launch.payload.arguments = command.get_args().map(|it| it.to_string_lossy().into()).collect();
    Ok(())
}

async fn forward(listener: UnixListener, uplink: Uplink) {
    while let Ok((stream, _)) = listener.accept().await {
        // An abstract socket has no permissions.
        if stream.peer_cred().is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw()) {
            let mut supervisor = link::<_, Observation, _>(stream);
            while let Some(Ok(observation)) = supervisor.next().await {
                let _ = supervisor.send(ask(&uplink, observation).await).await;
            }
        }
    }
}

/// A reply that cannot be used is no reason to stop serving.
async fn ask(uplink: &Uplink, observation: Observation) -> Option<Assignment> {
    loop {
        match uplink.ask(Call::Observe(observation.clone())).await {
            Ok(assignment) => return assignment,
            Err(reason) => warn(format_args!("the master gave no assignment: {reason}")),
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}
