//! Pages of jobs. The state task does the looking, so one page looks at a bounded number.

use topcluster_model::JobId;

use super::State;
use super::jobs::owner_prefix;
use super::status::state;
use crate::store::{StoreError, Table};
use crate::submission::job_key;
use crate::views::{JobFilter, JobPage, JobState, MAX_PAGE, Order};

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

    /// The members that were never made are all alike, so either all of them match or none is looked at.
    fn members(&self, sweep: JobId, filter: &JobFilter, after: JobId) -> Result<Ids, StoreError> {
        let (Some(summary), Some(job)) = (self.sweep_summary(sweep)?, self.job(sweep)?) else {
            return Ok(Box::new(std::iter::empty()));
        };
        let whole = self.status(&job)?;
        let unmade = if summary.queued == 0 { JobState::Cancelled } else { JobState::Queued };
        let all_match = !filter.made
            && filter.state.is_none_or(|wanted| wanted == unmade)
            && filter.name.as_ref().is_none_or(|part| whole.name.contains(part))
            && filter.owner.as_ref().is_none_or(|owner| *owner == whole.owner);
        let (first, end) = (summary.first.0, summary.first.0 + summary.members);
        let border = if all_match { end } else { first + summary.made };
        let (from, to) = match filter.order {
            Order::Oldest => (after.0.saturating_add(1), end),
            Order::Newest => (first, after.0),
        };
        let made = (first.max(from)..border.min(to)).map(|id| Ok(JobId(id)));
        // One that was cancelled before its turn has a record of its own.
        let rest = border.max(from).min(end)..end.min(to);
        let ids = made.chain(self.store.job_ids(Table::Ended, rest.start.min(rest.end)..rest.end));
        Ok(if filter.order == Order::Oldest { Box::new(ids) } else { Box::new(ids.rev()) })
    }

    fn candidates(&self, filter: &JobFilter) -> Result<Ids, StoreError> {
        let is_forward = filter.order == Order::Oldest;
        let after = filter.after.unwrap_or(JobId(if is_forward { 0 } else { u64::MAX }));
        if let Some(wanted) = &filter.scheduler_id {
            let found = self.job_with_scheduler_id(&self.open_scheduler_ids(), wanted)?;
            return Ok(Box::new(found.into_iter().map(Ok)));
        }
        if let Some(sweep) = filter.sweep {
            return self.members(sweep, filter, after);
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
