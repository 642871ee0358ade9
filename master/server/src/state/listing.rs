//! Pages of jobs. The state task does the looking, so one page looks at a bounded number.

use topcluster_model::JobId;

use super::State;
use super::jobs::owner_prefix;
use super::status::state;
use crate::store::{StoreError, Table};
use crate::submission::job_key;
use crate::views::{JobFilter, JobPage, Order};

const MAX_PAGE: usize = 500;
const MAX_LOOKED_AT: usize = 2000;

type Ids = Box<dyn Iterator<Item = Result<JobId, StoreError>>>;

impl State {
    /// The caller must be allowed to see the filter's owner's jobs.
    pub(crate) fn page(&self, filter: &JobFilter) -> Result<JobPage, StoreError> {
        let limit = filter.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
        let mut jobs = Vec::new();
        for (looked_at, id) in (1..).zip(self.candidates(filter)?) {
            let id = id?;
            if let Some(job) = self.job(id)?
                && filter.state.is_none_or(|wanted| wanted == state(&job))
                && filter.owner.as_ref().is_none_or(|owner| **owner == *job.demand.owner)
            {
                let status = self.status(&job)?;
                if filter.name.as_ref().is_none_or(|part| status.name.contains(part)) {
                    jobs.push(status);
                }
            }
            if jobs.len() == limit || looked_at == MAX_LOOKED_AT {
                return Ok(JobPage { jobs, next: Some(id) });
            }
        }
        Ok(JobPage { jobs, next: None })
    }

    fn candidates(&self, filter: &JobFilter) -> Result<Ids, StoreError> {
        let is_forward = filter.order == Order::Oldest;
        let after = filter.after.unwrap_or(JobId(if is_forward { 0 } else { u64::MAX }));
        if let Some(wanted) = &filter.scheduler_id {
            return Ok(Box::new(self.job_with_scheduler_id(wanted)?.into_iter().map(Ok)));
        }
        if let Some(sweep) = filter.sweep {
            let ids =
                self.sweep_summary(sweep)?.map_or(0..0, |it| it.first.0..it.first.0 + it.members);
            let id = |number| Ok(JobId(number));
            return Ok(match is_forward {
                true => Box::new((ids.start.max(after.0.saturating_add(1))..ids.end).map(id)),
                false => Box::new((ids.start..ids.end.min(after.0)).rev().map(id)),
            });
        }
        if let Some(wanted) = filter.state.filter(|wanted| !wanted.has_ended()) {
            let open = self.open_jobs().filter(|job| {
                state(job) == wanted
                    && (if is_forward { job.id > after } else { job.id < after })
                    && filter.owner.as_ref().is_none_or(|owner| **owner == *job.demand.owner)
            });
            let mut ids: Vec<_> = open.map(|job| job.id).collect();
            ids.sort_unstable_by_key(|id| if is_forward { id.0 } else { !id.0 });
            return Ok(Box::new(ids.into_iter().map(Ok)));
        }
        let prefix = owner_prefix(filter.owner.as_deref().unwrap_or(""));
        Ok(match is_forward {
            true => Box::new(self.store.scan(Table::Owned, &prefix, &job_key(after))),
            false => Box::new(self.store.scan_back(Table::Owned, &prefix, &job_key(after))),
        })
    }
}
