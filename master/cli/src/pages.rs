//! The jobs that a query selects, a page at a time.

use topcluster_api::{JobPage, JobStatus};
use topcluster_model::JobId;

use crate::client::{Client, ClientError};

pub(crate) struct Pages<'a> {
    client: &'a Client,
    query: String,
    after: Option<JobId>,
}

impl<'a> Pages<'a> {
    pub(crate) fn new(client: &'a Client, query: String) -> Self {
        Self { client, query, after: Some(JobId(0)) }
    }

    /// Lists the array's members after `after` that have been made, and so may have run.
    pub(crate) fn of_made_members(client: &'a Client, array: JobId, after: JobId) -> Self {
        Self { client, query: format!("sweep={array}&made=true"), after: Some(after) }
    }

    /// A page may be empty.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<JobStatus>>, ClientError> {
        let Some(after) = self.after else { return Ok(None) };
        let page: JobPage = self.client.get(&format!("/jobs?after={after}&{}", self.query)).await?;
        self.after = page.next;
        Ok(Some(page.jobs))
    }
}
