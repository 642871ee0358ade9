//! What a job runs. It can be large, so the driver stores it and the master keeps no copy.

use serde::{Deserialize, Serialize};
use topcluster_model::setup::SchedulerOptions;
use topcluster_protocol::node::Payload;

use crate::Pinned;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub project: Option<String>,
    #[serde(rename = "hold")]
    pub options: SchedulerOptions,
    pub payload: Payload,
    /// Absent if the job names no application, or only such as admins install.
    pub templates: Option<Pinned>,
    /// The job's dependencies on the scheduler's own jobs, in the scheduler's words.
    #[serde(default)]
    pub awaits: Option<String>,
    /// The indices of an array that has them.
    #[serde(default)]
    pub indices: Option<topcluster_jsdl::Array>,
}

impl Submission {
    /// A script is the bulk of a submission, and is the same for all members.
    pub(crate) fn without_script(mut self) -> Self {
        if let Some(script) = &mut self.payload.setup.script {
            (script.text, script.inherited) = Default::default();
        }
        self
    }

    /// Completes a member's submission with what is stored only in its array's.
    pub fn within(mut self, array: Self) -> Self {
        if let Some((own, shared)) =
            self.payload.setup.script.as_mut().zip(array.payload.setup.script)
        {
            (own.text, own.inherited) = (shared.text, shared.inherited);
        }
        Self { awaits: array.awaits, ..self }
    }
}
