//! The options of `submit` that say when a job may start, and not what it is.

use topcluster_model::JobId;

use crate::client::query;

#[derive(clap::Args, Default)]
pub(crate) struct Terms {
    /// Start only when these jobs have completed, and fail if one does not
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    after_ok: Vec<JobId>,
    /// Start only when these jobs have ended, in whatever way
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    after_any: Vec<JobId>,
    /// Do not start until `release`
    #[arg(long)]
    hold: bool,
    /// The most members of a sweep that run at once
    #[arg(long, value_name = "N")]
    max_running: Option<std::num::NonZeroU32>,
    /// If you have submitted a job with this key before, return that job instead
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

impl Terms {
    /// Where a job is posted on these terms.
    pub(crate) fn path(&self) -> String {
        let ids = |ids: &[JobId]| {
            let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
            (!ids.is_empty()).then(|| ids.join(","))
        };
        let options = [
            ("after_ok", ids(&self.after_ok)),
            ("after_any", ids(&self.after_any)),
            ("hold", self.hold.then(|| "true".into())),
            ("max_running", self.max_running.map(|most| most.to_string())),
            ("idempotency_key", self.idempotency_key.clone()),
        ];
        format!("/jobs?{}", query(&options))
    }
}
