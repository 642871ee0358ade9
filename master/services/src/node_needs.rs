//! What each of a service's nodes asks of the site, and what it runs.

use std::time::Duration;

use topcluster_model::NodeKind;
use topcluster_model::service::Program;

use crate::error::{Cause, FileError};
use crate::service::{Component, Service};

#[derive(Clone, Debug)]
pub struct NodeNeeds {
    /// The line of the `[nodes]` table, or 0 if there is none.
    pub line: u32,
    pub cores: u32,
    pub memory_mib: u64,
    pub wall_time: Duration,
    pub os: Option<String>,
    pub kind: Option<NodeKind>,
    pub queue: Option<String>,
    pub project: Option<String>,
    /// Each application once, as `name` or `name/version`, with its line.
    pub applications: Vec<(String, u32)>,
}

impl Service {
    /// Fails if a component has no command. Such a file can be planned, but not deployed.
    pub fn node_needs(&self) -> Result<NodeNeeds, FileError> {
        let mut applications: Vec<(String, u32)> = Vec::new();
        for Component { name, command, application, .. } in &self.components {
            if command.as_ref().is_none_or(|command| command.trim().is_empty()) {
                return Err(self.error_at(name, Cause::NoCommand(name.to_string())));
            }
            if let Some(label) = application
                && applications.iter().all(|(known, _)| known != label.get_ref())
            {
                applications.push((label.get_ref().clone(), self.line_of(label)));
            }
        }
        let nodes = &self.nodes;
        Ok(NodeNeeds {
            line: self.nodes_line,
            cores: nodes.cores.get(),
            memory_mib: nodes.memory_mib(),
            wall_time: nodes.wall_time,
            os: nodes.os.as_deref().map(str::to_lowercase),
            kind: nodes.kind,
            queue: nodes.queue.clone(),
            project: nodes.project.clone(),
            applications,
        })
    }

    pub(crate) fn programs(&self) -> impl Iterator<Item = Program> {
        self.components.iter().map(|component| {
            let variables = component.environment.iter();
            Program {
                name: component.name().into(),
                command: component.command.clone().unwrap_or_default(),
                environment: variables.map(|(key, text)| (key.0.clone(), text.clone())).collect(),
                health: component.health.clone(),
                start_within: component.start_within(),
                port: component.port.map(Into::into),
            }
        })
    }
}
