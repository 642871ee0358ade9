//! Finding jobs and arrays, and saying what state they are in.

use std::time::SystemTime;

use topcluster_api::{
    self as api, Installed, JobNode, JobRef, JobStatus, SweepSummary, without_server,
};
use topcluster_engine::{Allocation, AllocationState, Node, OWN_IMAGE, Wait};
use topcluster_model::{Exit, InstallMethod, JobId, Name, Obtained, SchedulerKind};

use crate::arrays::ArrayState;
use crate::jobs::Run;
use crate::{Array, Control, Entry, Job, JobState, Outcome};

impl Control {
    /// Whatever is not found here has ended, and is in the driver's archive.
    pub fn find(&self, id: JobId) -> Option<Entry> {
        match (self.job(id), self.array_with(id)) {
            (Some(job), _) => Some(Entry::Job(job.clone())),
            (_, Some(array)) if array.record.id == id => Some(Entry::Array(array.record.clone())),
            (_, array) => array?.unmade_member(id).map(Entry::Job),
        }
    }

    /// The open job or array whose placeholder or inner job has this id in the scheduler.
    pub fn job_with_scheduler_id(&self, id: &str) -> Option<JobId> {
        let allocation = self.engine.allocation_with_scheduler_id(id)?;
        Some(self.job_in(allocation).map_or(allocation.job, |job| job.id))
    }

    /// The open adopted job that has this id in the scheduler, which may leave out PBS's server.
    pub fn adopted_job(&self, id: &str) -> Option<JobId> {
        let exact = self.job_with_scheduler_id(id).filter(|job| job.is_adopted());
        if exact.is_some() || self.config.scheduler != Some(SchedulerKind::Pbs) {
            return exact;
        }
        let allocations = self.engine.allocations().filter(|alloc| {
            alloc.id.job.is_adopted()
                && alloc.placeholder.id.as_deref().is_some_and(|it| without_server(it) == id)
        });
        allocations.map(|alloc| alloc.id.job).max()
    }

    /// An adopted job goes by the scheduler's id, which is marked if it could be one of ours.
    fn label(&self, id: JobId, run: &Run) -> String {
        let Some(name) = run.placeholder.as_deref().filter(|_| id.is_adopted()) else {
            return id.to_string();
        };
        match name.parse() {
            Ok(JobRef::Either { id, .. }) if id.0 <= self.totals.last_job => {
                JobRef::Scheduler(name.into()).to_string()
            }
            _ => name.into(),
        }
    }

    /// The entry must be fresh from [`Control::find`], or have ended. The driver adds a member's
    /// index, since it has the array's submission.
    pub fn status(&self, entry: &Entry) -> JobStatus {
        let (run, outcome) = (self.run_of(entry), entry.outcome());
        let (name, submitted, job, array) = match entry {
            Entry::Job(job) => (&job.name, job.submitted, Some(job), None),
            Entry::Array(array) => (&array.name, array.submitted, None, Some(array)),
        };
        let seconds = run.seconds(submitted, self.now);
        let (id, needs) = (entry.attempt().job, &entry.demand().needs);
        let applications = Vec::from_iter(needs.applications().map(|app| app.label.to_string()));
        let others = array.map_or(&[][..], |array| &array.other_applications);
        let used = needs.stack.iter().map(|app| &app.label).chain(others).map(ToString::to_string);
        let mut warnings = self.deprecations(&needs.stack);
        warnings.extend(others.iter().filter_map(|label| self.deprecation(label, None)));
        JobStatus {
            id,
            label: self.label(id, &run),
            adopted: id.is_adopted(),
            name: name.to_string(),
            owner: entry.demand().owner.to_string(),
            also_uses: used.filter(|label| !applications.contains(label)).collect(),
            applications,
            warnings,
            image: job
                .and_then(|job| Some(&job.image.as_ref()?.source))
                .or(entry.demand().needs.image.as_ref())
                .map(ToString::to_string),
            root: entry.demand().needs.root,
            state: match outcome {
                Some(outcome) => outcome.state(),
                None if job.is_some_and(Job::is_checkpointed) => api::JobState::Checkpointed,
                None => open_state(run.marks),
            },
            checkpoints: job.map_or(0, Job::checkpoints),
            resumable: job.and_then(|job| self.resumable_status(job, &run)),
            detail: self.detail(entry),
            held: entry.is_held(),
            cancelled_by: entry.cancelled_by().map(ToString::to_string),
            exit_code: match outcome {
                Some(Outcome::Exited(exit)) => Some(exit.code()),
                Some(Outcome::Prepared) => Some(0),
                _ => None,
            },
            killed: matches!(outcome, Some(Outcome::Exited(Exit::Signal(_) | Exit::TimedOut))),
            attempts: job.map_or(1, Job::attempts),
            submitted: SystemTime::UNIX_EPOCH + submitted.since_epoch(),
            placeholder: run.placeholder.as_deref().map(Into::into),
            inner_job: run.inner_job.as_deref().map(Into::into),
            nodes: run
                .nodes
                .iter()
                .map(|node| self.job_node(node, entry.demand().needs.image.is_some()))
                .collect(),
            seconds,
            prediction: job.and_then(|job| Some(job.forecast.as_ref()?.beside(seconds.run))),
            sweep: array.map(|array| self.summary(array)),
            member_of: entry.member_of(),
            index: None,
        }
    }

    pub(super) fn run_of(&self, entry: &Entry) -> Run {
        let (mut run, ended) = match entry {
            Entry::Job(job) => match job.end() {
                Some(end) => (end.run.clone(), Some(end.at)),
                None => (
                    self.allocation_of(job).map(|it| job.run_in(it.clone())).unwrap_or_default(),
                    None,
                ),
            },
            Entry::Array(array) => (Run::started_at(array.started), array.end().map(|(_, at)| at)),
        };
        run.marks.stopped = run.marks.stopped.or(ended);
        run
    }

    pub(crate) fn summary(&self, array: &Array) -> SweepSummary {
        let members = self.arrays.get(&array.id).into_iter().flat_map(|open| &open.members);
        let open = members.filter_map(|id| self.job(*id));
        let running = open.clone().filter(|job| self.has_nodes(job)).count() as u64;
        let Array { count, made, completed, failed, .. } = *array;
        let reruns = self.arrays.get(&array.id).map_or(0, |open| open.reruns.len());
        let cancelled = match array.state {
            ArrayState::Open => array.cancelled,
            _ => count.saturating_sub(completed + failed + (open.count() + reruns) as u64),
        };
        let queued = count.saturating_sub(running + completed + failed + cancelled);
        SweepSummary {
            members: count,
            first: array.member(0),
            made,
            queued,
            running,
            completed,
            failed,
            cancelled,
        }
    }

    fn job_node(&self, node: &Node, has_own_image: bool) -> JobNode {
        let installed = |(label, method): &(Name, InstallMethod)| Installed {
            application: label.to_string(),
            built: *method != InstallMethod::Unpack,
        };
        JobNode {
            name: self.node_name(node),
            host: self.engine.host(node.host).name.to_string(),
            kind: node.kind(),
            cores: node.cores,
            image: node
                .image
                .as_deref()
                .map(|image| if has_own_image { OWN_IMAGE } else { image }.into()),
            obtained: node.obtained,
            cloned: node.is_clone,
            installed: node.installed.iter().map(installed).collect(),
            usage: node.usage,
        }
    }

    /// What the job is doing or waiting for, or why it ended as it did.
    pub(super) fn detail(&self, entry: &Entry) -> String {
        let job = match (entry, entry.cancelled_by()) {
            (Entry::Job(job), None) => job,
            (Entry::Job(job), Some(by)) if job.end().is_some() => {
                return format!("cancelled by {by}");
            }
            (Entry::Job(_), Some(by)) => return format!("being cancelled by {by}"),
            (Entry::Array(array), None) => return self.array_detail(array),
            (Entry::Array(array), Some(by)) => {
                return format!("cancelled by {by}; {}", self.array_detail(array));
            }
        };
        if let Some(reason) = job.checkpoints.as_ref().and_then(|history| history.held.as_ref()) {
            return format!("{reason}; it waits for `resume`");
        }
        match (&job.state, self.engine.wait_of(job.attempt())) {
            (JobState::Ended(end), _)
                if end.run.in_doubt && matches!(end.outcome, Outcome::Exited(_)) =>
            {
                format!(
                    "{}, by the scheduler's record: the site was restored from a backup",
                    end.outcome
                )
            }
            (JobState::Ended(end), _)
                if job.demand.resumable.is_some()
                    && end.outcome == Outcome::Exited(Exit::TimedOut) =>
            {
                "it ran past its total time".into()
            }
            (JobState::Ended(end), _) => end.outcome.to_string(),
            (JobState::Blocked(blockers), _) => blockers.to_string(),
            (JobState::Allocated(_), _) => {
                self.allocation_of(job).map(allocation_detail).unwrap_or_default()
            }
            _ if self.has_lent_allocation(job.id) => {
                "waiting for the member that took over its earlier placeholder to end".into()
            }
            _ if self.engine.is_paused() => "an admin has paused all starts".into(),
            (_, Some(Wait::Hosts)) => "too few of the hosts that could run it are up".into(),
            (_, Some(Wait::QueueFull(reason))) => format!(
                "the scheduler takes no more of its owner's jobs in this account and queue for now: {reason}"
            ),
            (_, None) => "waiting for its turn to be sent to the scheduler".into(),
        }
    }

    fn array_detail(&self, array: &Array) -> String {
        match &array.state {
            ArrayState::Ended { outcome: Outcome::Failed(reason), .. } => return reason.clone(),
            ArrayState::Open if !array.blockers.is_empty() => return array.blockers.to_string(),
            ArrayState::Stopped { .. } if array.blockers.held || array.blockers.restored => {
                return array.blockers.to_string();
            }
            _ => {}
        }
        let SweepSummary { members, queued, running, completed, failed, cancelled, .. } =
            self.summary(array);
        let mut detail = format!("{completed} of {members} members completed");
        for (count, word) in
            [(running, "running"), (queued, "queued"), (failed, "failed"), (cancelled, "cancelled")]
        {
            detail.extend((count > 0).then(|| format!(", {count} {word}")));
        }
        if array.is_open()
            && array.made < array.count
            && self.over_share.contains(&array.demand.owner)
        {
            detail += "; the others wait, since your files take as much of the master's disk as is left for everyone else";
        }
        detail
    }
}

/// A job ends only when all that it had is given back, and until then keeps the state that it had.
pub(super) fn open_state(marks: topcluster_engine::StepTimes) -> api::JobState {
    match (marks.bound, marks.started) {
        (_, Some(_)) => api::JobState::Running,
        (Some(_), _) => api::JobState::Preparing,
        _ => api::JobState::Queued,
    }
}

fn allocation_detail(alloc: &Allocation) -> String {
    match &alloc.state {
        AllocationState::Pending(pending) => match &pending.reason {
            Some(reason) => format!("waiting in the scheduler: {reason}"),
            None => "waiting in the scheduler".into(),
        },
        AllocationState::Preparing => preparation_detail(alloc),
        AllocationState::Joining => "its VMs are joining the scheduler".into(),
        AllocationState::Launching => "starting".into(),
        AllocationState::Running { .. } => {
            match alloc.saves.as_ref().map(|it| (it.is_under_way(), &it.failure)) {
                Some((true, _)) => "its VMs are being saved".into(),
                Some((_, Some(failure))) => {
                    format!("running on, since it could not be saved: {failure}")
                }
                _ => "running".into(),
            }
        }
        AllocationState::Releasing { ending, .. } => {
            format!("releasing its nodes: {}", Outcome::from(ending))
        }
    }
}

fn preparation_detail(Allocation { nodes, demand, progress, .. }: &Allocation) -> String {
    if nodes.iter().any(Node::lacks_its_image) {
        return format!(
            "getting its image{}",
            progress.as_ref().map(|it| format!(": {it}")).unwrap_or_default()
        );
    }
    let first = nodes.iter().filter_map(Node::installing).map(|order| order.index).min();
    match first.and_then(|index| demand.needs.stack.get(index)) {
        Some(app) => format!("installing {}", app.label),
        None if !nodes.iter().any(Node::is_being_obtained) => {
            "waiting for another node's build".into()
        }
        None if nodes.iter().any(|node| node.obtained == Some(Obtained::Cold)) => {
            "booting a VM".into()
        }
        None if demand.checkpoint().is_some() => "loading its checkpoint".into(),
        None => "resuming a VM".into(),
    }
}
