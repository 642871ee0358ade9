//! The scripts that start the node agent in a guest.

use topcluster_protocol::guest::{AGENT_DISK_SERIAL, AGENT_PATH};

/// Tells a loader's script where the node agent is.
pub(crate) fn with_agent(script: &str) -> String {
    script.replace("@AGENT_DISK_SERIAL@", AGENT_DISK_SERIAL).replace("@AGENT_PATH@", AGENT_PATH)
}
