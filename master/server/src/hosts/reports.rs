//! The parts of a node's report that need the master's disk, before the report goes to the core.

use tokio::task::spawn_blocking;
use topcluster_control::{Control, LinkId};
use topcluster_model::NodeId;
use topcluster_protocol::node::NodeReport;

use crate::error::MasterError;
use crate::files::build_path;
use crate::logs::Logs;
use crate::master::Master;

/// How the installer begins each step in the log.
const STEP_MARK: &str = "==> ";
const TAIL_LINES: usize = 20;

/// Returns the report, unless the core has no need of it.
pub(super) async fn prepare(
    master: &Master,
    link: LinkId,
    node: NodeId,
    mut report: NodeReport,
) -> Result<Option<NodeReport>, MasterError> {
    let logs = master.logs.clone();
    match &mut report {
        NodeReport::Installed { build_kept: is_kept @ true, .. } => {
            let build =
                master.state.peek(move |control| control.calling_node(link, node)?.build).await?;
            *is_kept = build.is_some_and(|key| build_path(&master.config(), &key).exists());
        }
        // A worker that has died cannot say where it was.
        NodeReport::InstallFailed { digest, reason, worker_died: true } => {
            let digest = digest.clone();
            let step = spawn_blocking(move || last_step(&logs, node, &digest)).await?;
            reason.extend(step.map(|step| format!(" at {step}")));
        }
        NodeReport::Console(text) => {
            let whose = move |control: &Control| {
                let caller = control.calling_node(link, node)?;
                let host = &control.engine().host(caller.place.host).name;
                Some((caller.attempt, format!("{} on {host}", control.vm_name(caller.place.vm?))))
            };
            if let Some((attempt, guest)) = master.state.peek(whose).await? {
                let text = text.clone();
                let _ = spawn_blocking(move || {
                    logs.keep_console(attempt.node(node.rank), &guest, &text)
                })
                .await?;
            }
            return Ok(None);
        }
        _ => {}
    }
    Ok(Some(report))
}

/// The last step that an installation's log names, with the end of what it printed.
fn last_step(logs: &Logs, node: NodeId, digest: &str) -> Option<String> {
    let logs = logs.deployments(node.attempt).ok()?;
    let log = logs.iter().find(|log| log.rank == node.rank as usize && log.source == digest)?;
    let log = String::from_utf8_lossy(&log.text);
    let lines: Vec<&str> = log.lines().collect();
    let start = lines.iter().rposition(|line| line.starts_with(STEP_MARK))?;
    let output = &lines[(start + 1).max(lines.len().saturating_sub(TAIL_LINES))..];
    let heading = if output.is_empty() { "" } else { "\nits log ends:\n" };
    Some(format!("{}{heading}{}", lines[start].strip_prefix(STEP_MARK)?, output.join("\n")))
}
