//! Taking on a job that the scheduler is running already.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use topcluster_api::Preparation;
use topcluster_engine::{Adopted, AllocationId, Demand, Event, HostId, Purpose, Time};
use topcluster_jsdl::{JobDescription, Located};
use topcluster_model::{AttemptId, JobId, NodeKind, OpenShape, Per, RunningJob, Shape, Software};
use topcluster_protocol::adoption::{Adoption, Answer, ResumableScript, keeper_socket};

use super::Admitted;
use super::resumable::check_baseline;
use crate::error::refused;
use crate::jobs::Allocated;
use crate::{Adopt, Archive, CommandError, Control, Job, JobState, Submission, Submitter};

impl Control {
    /// Refuses software that no host or image could offer to this user.
    pub(crate) fn admit_software(
        &mut self,
        submitter: &Submitter,
        software: &Software,
        job: Option<&RunningJob>,
    ) -> Result<Admitted, CommandError> {
        let has_devices = job.is_some_and(|job| job.has_devices);
        let mut description = JobDescription::from(Preparation {
            os: software.os.clone(),
            application: Some(software.applications.join(",")).filter(|list| !list.is_empty()),
            kind: has_devices.then_some(NodeKind::Physical),
            ..Preparation::default()
        });
        description.resources.bare_metal_for = has_devices.then(|| "a job with a GPU".into());
        description.resources.image = software.image.clone().map(Located::nowhere);
        description.resources.root = software.root.then(|| Located::nowhere(true));
        // Before the job starts, it may be for any queue.
        let all = Vec::from_iter(self.engine.queues().iter().map(|queue| &*queue.name)).join(",");
        let queue = job.map_or(all, |job| job.queue.clone());
        description.queue = Some(queue).filter(|queue| !queue.is_empty()).map(Located::nowhere);
        let offer = self.offer();
        let admitted = self.admit(submitter, &offer, Purpose::Prepare, &description, false)?;
        let Some((job, all)) = job.zip(offer.without_deprecations()) else { return Ok(admitted) };
        // The scheduler has chosen the hosts already, and perhaps only a deprecated version suits them.
        let hosts = self.hosts_of(job)?;
        match self.engine.check_hosts(&sized(admitted.demand.clone(), job), &hosts) {
            Err(unfit) if !unfit.may_pass() => Ok(self
                .admit(submitter, &all, Purpose::Prepare, &description, false)
                .unwrap_or(admitted)),
            _ => Ok(admitted),
        }
    }

    pub(crate) fn adopt(&mut self, adopt: Adopt) -> Result<Answer, CommandError> {
        let Adopt { link, submitter, software, job, caller, resumable } = adopt;
        let hosts = self.hosts_of(&job)?;
        let is_here = |here| hosts.iter().any(|(host, _)| *host == here);
        if job.owner != *submitter.name || !self.links.host(link).is_some_and(is_here) {
            return Err(refused(0, format!("job {} is not one of yours on this host", job.id)));
        }
        if let Some(answer) = self.answer_if_known(&job, &hosts, caller) {
            return Ok(answer);
        }
        let Admitted { demand, submission, .. } =
            self.admit_software(&submitter, &software, Some(&job))?;
        let mut demand = sized(demand, &job);
        if let Some(ResumableScript { asked, outputs }) = resumable {
            // We steer its later starts, and must not undo what its owner has ruled out.
            let others = self
                .engine
                .hosts()
                .map(|(_, host)| host.name.clone())
                .filter(|name| job.excluded.iter().all(|it| **it != **name));
            Arc::make_mut(&mut demand.needs).hosts =
                (!job.excluded.is_empty()).then(|| others.collect());
            self.make_resumable(
                &mut demand,
                asked,
                &Vec::from_iter(hosts.iter().map(|(host, _)| *host)),
                0,
            )?;
            demand
                .resumable
                .iter_mut()
                .for_each(|it| Arc::make_mut(it).outputs.clone_from(&outputs));
            self.engine
                .admit(&Demand { wall_time: None, ..demand.clone() })
                .map_err(|refusal| refused(0, refusal.to_string()))?;
            check_baseline(&demand, 0)?;
        }
        match self.engine.check_hosts(&demand, &hosts) {
            Err(unfit) if unfit.may_pass() => return Ok(Answer::Later(unfit.to_string())),
            checked => checked.map_err(|unfit| refused(0, unfit.to_string()))?,
        }
        let id = JobId::adopted(self.reserve_ids(1).0);
        let attempt = AttemptId { job: id, number: job.restarts.saturating_add(1) };
        let submission = Arc::new(Submission { project: job.project, ..submission });
        self.archive(Archive::Accepted { id, owner: submitter.name.clone(), receipt: None });
        self.archive(Archive::Submission { id, owner: submitter.name, submission });
        let submitted = job.submitted.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let submitted = submitted.map_or(self.now, Time::after_epoch).min(self.now);
        let (demand, name) = (Arc::new(demand), job.name.replace(char::is_control, " "));
        self.engine.count_demand(&demand);
        self.engine.adopt(
            attempt,
            demand.clone(),
            job.id.into(),
            Adopted { hosts, caller, ..Adopted::default() },
        );
        self.add_job(Box::new(Job {
            state: JobState::Allocated(Allocated::new(attempt)),
            attempt: attempt.number,
            ..Job::new(id, name.into(), demand, submitted)
        }));
        Ok(self.answer_for(attempt, caller))
    }

    fn hosts_of(&self, job: &RunningJob) -> Result<Vec<(HostId, u32)>, CommandError> {
        let known = |(name, cores): &(String, u32)| match self.engine.host_named(name) {
            Some(host) => Ok((host, *cores)),
            None => Err(refused(0, format!("the job's host {name} is not one of TopCluster's"))),
        };
        job.hosts.iter().map(known).collect()
    }

    /// A job has one allocation at a time, since each takes all of its cores and memory.
    fn answer_if_known(
        &mut self,
        job: &RunningJob,
        hosts: &[(HostId, u32)],
        caller: u64,
    ) -> Option<Answer> {
        let id = self.engine.allocation_with_scheduler_id(&job.id)?;
        let alloc = self.engine.allocation(id).filter(|it| *it.demand.owner == job.owner)?;
        let was_requeued = alloc.is_older_than(job.restarts);
        let is_current = alloc.ending().is_none() && !was_requeued;
        if is_current && alloc.adopted.as_ref().is_some_and(|it| it.hosts.is_empty()) {
            return Some(self.adopt_again(id, hosts, caller));
        }
        if alloc.adopted.is_none() || is_current {
            return Some(self.answer_for(id, caller));
        }
        // A job with a checkpoint must never pass for a new one.
        let may_go_on = alloc.saves.is_some()
            && (alloc.checkpoint().is_some() || alloc.demand.checkpoint().is_some());
        if was_requeued || !alloc.has_keepers() && !may_go_on {
            self.engine.give_up_adopted(id, was_requeued);
        }
        let releasing = || Answer::Later("the job's earlier nodes are being released".into());
        (may_go_on || self.engine.allocation(id).is_some()).then(releasing)
    }

    /// A job that waits for `resume` starts only if somebody has released it in the scheduler. That
    /// is as good as `resume`, but not as `resume --rewind`.
    fn adopt_again(&mut self, id: AllocationId, hosts: &[(HostId, u32)], caller: u64) -> Answer {
        let history = self.job(id.job).and_then(|job| job.checkpoints.as_ref());
        if let Some(reason) =
            history.filter(|it| it.latest.is_outdated).and_then(|it| it.held.clone())
        {
            self.engine.handle(Event::Fail { allocation: id, reason: reason.clone() });
            return Answer::Later(reason);
        }
        self.job_mut(id.job)
            .and_then(|job| job.checkpoints.as_mut())
            .into_iter()
            .for_each(|it| it.held = None);
        match self.engine.adopt_again(id, hosts.to_vec(), caller) {
            Ok(()) => self.answer_for(id, caller),
            Err(unfit) => Answer::Later(unfit.to_string()),
        }
    }

    fn answer_for(&self, attempt: AllocationId, caller: u64) -> Answer {
        let alloc = self.engine.allocation(attempt);
        let secret = self.config.secret.as_ref().zip(alloc);
        let token = secret.map(|(it, alloc)| it.keeper_token(alloc.submitted_as()));
        let token = token.unwrap_or_default();
        match alloc.and_then(|alloc| alloc.adopted.as_ref().filter(|_| !alloc.had_hosts())) {
            Some(adopted) if adopted.caller == caller => {
                let hosts = adopted.hosts.len() as u32;
                // A job that goes on from a checkpoint has been warned, and its output must stay as saved.
                let fresh = alloc
                    .filter(|it| it.checkpoint().is_none() && it.demand.checkpoint().is_none());
                let warnings = self.deprecations(fresh.map_or(&[], |it| &it.demand.needs.stack));
                let keeper_options = Vec::new();
                Answer::Adopted(Adoption { attempt, token, hosts, keeper_options, warnings })
            }
            _ => Answer::Starting { socket: keeper_socket(attempt, &token) },
        }
    }
}

/// The job uses all that the scheduler has given it, and the scheduler times it.
fn sized(demand: Demand, job: &RunningJob) -> Demand {
    let cores = job.hosts.iter().fold(0_u32, |sum, (_, cores)| sum.saturating_add(*cores));
    let memory_per = job.memory_mib.map_or(Per::Cores(1), |(_, per)| per);
    Demand {
        purpose: Purpose::Payload,
        shape: Shape::Cores(cores),
        open_shape: Some(OpenShape { least_per_host: 1, memory_per }),
        memory_mib: job.memory_mib.map(|(mib, _)| mib),
        wall_time: job.time_limit,
        rerunnable: false,
        ..demand
    }
}
