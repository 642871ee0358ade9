//! Knows our jobs whatever their comments say.
//!
//! A job's comment is its mark, unless its owner or the site's job_submit plug-in has put another
//! there. So the mark is also the last line of its script, which Slurm keeps as it was sent.

use std::collections::HashMap;
use std::sync::Mutex;

use topcluster_model::AttemptId;

use super::client::Client;
use super::control::unless_too_late;
use super::squeue::Row;
use crate::mark::{mark, read_mark};
use crate::owner::Owner;
use crate::{JobRole, SchedulerError, lock};

type Mark = (JobRole, AttemptId);
/// By a job's id and the time of its submission, since ids are recycled.
type Scripts = HashMap<(String, String), Option<Mark>>;

/// What each owner's scripts have said, so that a script is read once.
#[derive(Default)]
pub(super) struct Marks(Mutex<HashMap<String, Scripts>>);

pub(super) fn marked(script: &str, site: &str, (role, attempt): Mark) -> String {
    format!("{script}\n# {}\n", mark(site, role, attempt))
}

impl Marks {
    /// The mark of each of the owner's jobs.
    pub(super) async fn of(
        &self,
        client: &Client,
        site: &str,
        owner: &Owner,
        rows: &[Row],
    ) -> Result<Vec<Option<Mark>>, SchedulerError> {
        let earlier = lock(&self.0).get(&owner.name).cloned().unwrap_or_default();
        let (mut scripts, mut marks) = (Scripts::new(), Vec::new());
        for row in rows {
            let mut mark = read_mark(&row.comment, site);
            // Ours all start there, and hardly any of a user's own do.
            if mark.is_none() && row.directory == "/" {
                let key = (row.id.clone(), row.submitted.clone());
                mark = match earlier.get(&key) {
                    Some(known) => *known,
                    None => read_script(client, site, owner, &row.id).await?,
                };
                scripts.insert(key, mark);
            }
            marks.push(mark);
        }
        lock(&self.0).insert(owner.name.clone(), scripts);
        Ok(marks)
    }
}

async fn read_script(
    client: &Client,
    site: &str,
    owner: &Owner,
    id: &str,
) -> Result<Option<Mark>, SchedulerError> {
    let scontrol = client.call_as(Some(owner), "scontrol").args(["write", "batch_script", id, "-"]);
    let script = match unless_too_late(scontrol.run().await) {
        // It is no batch job.
        Err(SchedulerError::Refused { reason }) if reason.contains("retrieval failed") => {
            String::new()
        }
        outcome => outcome?,
    };
    let last = script.trim_end().lines().last().and_then(|line| line.strip_prefix("# "));
    Ok(last.and_then(|text| read_mark(text, site)))
}
