//! Says where an installation was when its worker died, which the worker no longer can.

use topcluster_model::NodeId;

use crate::logs::Logs;
use crate::state::State;

/// How the agents of hosts and guests begin such a reason.
const WORKER_DIED: &str = "the install worker ";
/// How the installer begins each step in the log.
const STEP_MARK: &str = "==> ";
const TAIL_LINES: usize = 20;

impl State {
    pub(crate) fn install_failure(&self, node: NodeId, digest: &str, reason: &str) -> String {
        let last_step = || {
            let logs = Logs::under(&self.config.state_dir).deployments(node.attempt).ok()?;
            let log =
                logs.iter().find(|log| log.rank == node.rank as usize && log.source == digest)?;
            last_step(&String::from_utf8_lossy(&log.text))
        };
        let step = reason.starts_with(WORKER_DIED).then(last_step).flatten();
        step.map_or_else(|| reason.to_owned(), |step| format!("{reason} at {step}"))
    }
}

/// With the end of what it printed.
fn last_step(log: &str) -> Option<String> {
    let lines: Vec<&str> = log.lines().collect();
    let start = lines.iter().rposition(|line| line.starts_with(STEP_MARK))?;
    let output = &lines[(start + 1).max(lines.len().saturating_sub(TAIL_LINES))..];
    let heading = if output.is_empty() { "" } else { "\nits log ends:\n" };
    Some(format!("{}{heading}{}", lines[start].strip_prefix(STEP_MARK)?, output.join("\n")))
}
