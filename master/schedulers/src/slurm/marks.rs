//! Knows our jobs whatever their comments say.
//!
//! A job's comment is its mark, unless its owner or the site's job_submit plug-in has put another
//! there. So the mark is also the last line of its script, which Slurm keeps as it was sent.

use std::collections::HashMap;
use std::sync::Mutex;

use topcluster_model::{AttemptId, JobRole, SchedulerError};

use super::control::unless_too_late;
use super::squeue::Row;
use crate::batch::{mark, read_mark};
use crate::commands::Client;
use crate::error::Result;
use crate::locks::lock;
use crate::owner::Owner;

type Mark = (JobRole, AttemptId);
/// The key is a job's id and the time of its submission, since ids are recycled.
type Scripts = HashMap<(String, String), Option<Mark>>;

/// What each owner's scripts have said, so that a script is read once.
#[derive(Default)]
pub(super) struct Marks(Mutex<HashMap<String, Scripts>>);

pub(super) fn marked(script: &str, site: &str, (role, attempt): Mark) -> String {
    format!("{script}\n# {}\n", mark(site, role, attempt))
}

impl Marks {
    pub(super) async fn of(
        &self,
        client: &Client,
        owner: &Owner,
        rows: &[Row],
    ) -> Result<Vec<Option<Mark>>> {
        let earlier = lock(&self.0).get(&owner.name).cloned().unwrap_or_default();
        let (mut scripts, mut marks) = (Scripts::new(), Vec::new());
        for row in rows {
            let mut mark = read_mark(&row.comment, &client.site);
            // Our jobs all start in `/`, and hardly any of a user's own do.
            if mark.is_none() && row.directory == "/" {
                let key = (row.id.clone(), row.submitted.clone());
                mark = match earlier.get(&key) {
                    Some(known) => *known,
                    None => read_script(client, owner, &row.id).await?,
                };
                scripts.insert(key, mark);
            }
            marks.push(mark);
        }
        match scripts.is_empty() {
            true => lock(&self.0).remove(&owner.name),
            false => lock(&self.0).insert(owner.name.clone(), scripts),
        };
        Ok(marks)
    }
}

async fn read_script(client: &Client, owner: &Owner, id: &str) -> Result<Option<Mark>> {
    let scontrol = client.call_as(Some(owner), "scontrol").args(["write", "batch_script", id, "-"]);
    let script = match unless_too_late(scontrol.run().await) {
        // The job is not a batch job.
        Err(SchedulerError::Refused { reason }) if reason.contains("retrieval failed") => {
            String::new()
        }
        outcome => outcome?,
    };
    let last = script.trim_end().lines().last().and_then(|line| line.strip_prefix("# "));
    Ok(last.and_then(|text| read_mark(text, &client.site)))
}
