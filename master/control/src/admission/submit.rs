//! Accepting jobs and arrays within their owner's limit.

use std::sync::Arc;

use topcluster_api::{Accepted, Preparation, Problem};
use topcluster_engine::{Demand, Purpose};
use topcluster_jsdl::{Application, JobDescription, Located};
use topcluster_model::{JobId, Name};

use super::Admitted;
use crate::arrays::{ArrayState, Handle, OpenArray};
use crate::error::refused;
use crate::jobs::Blockers;
use crate::{
    Archive, Array, CommandError, Control, Job, JobState, Receipt, RecordKey, Submission, Submit,
    Submitter,
};

impl Control {
    pub(crate) fn submit(&mut self, submit: Submit) -> Result<Accepted, CommandError> {
        let Submit {
            submitter,
            source,
            document,
            held,
            max_running,
            mut dependencies,
            size,
            receipt,
        } = submit;
        self.check_limit(&submitter.name)?;
        let mut warnings =
            Vec::from_iter(document.warnings.iter().map(|it| Problem::at(it.line, &it.value)));
        let mut job = document.first().clone();
        warnings.extend(self.adapt_to_run(&mut job));
        let forecast = size.map(|size| Box::new(size.apply(&mut job, &mut warnings)));
        let (offer, is_member) = (self.offer(), document.is_array() || document.array().is_some());
        let Admitted { name, demand, submission } =
            self.admit(&submitter, &offer, Purpose::Payload, &job, is_member)?;
        warnings.extend(self.dropped_directives(&job));
        warnings.extend(self.deprecations_in_document(&document, &job, &demand.needs.stack));
        let (awaits, indices) = (dependencies.in_scheduler.take(), document.array().cloned());
        let submission = Arc::new(Submission { awaits, indices, ..submission });
        let counterparts =
            if document.is_array() { dependencies.take_counterparts() } else { Vec::new() };
        let blockers = dependencies.into_blockers(held || job.held);
        let demand = Arc::new(demand);
        if !document.is_array() {
            let id = self.archive_submission(1, &demand, submission, receipt);
            let state = JobState::Blocked(Box::new(blockers));
            self.open_job(Job { forecast, state, ..Job::new(id, name, demand, self.now) });
            return Ok(Accepted { id, warnings });
        }

        let needs_handle = self.needs_handle(&submission);
        let may_have_passwords = !submission.payload.setup.staging.is_empty();
        let id = self.archive_submission(1 + document.job_count(), &demand, submission, receipt);
        self.archive(Archive::Source { id, owner: submitter.name, source, may_have_passwords });
        let asked = max_running.or(document.max_running()).map_or(usize::MAX, |most| most as usize);
        let record = Array {
            max_running: asked.min(self.config.max_open_members).max(1),
            handle: needs_handle.then_some(Handle {
                attempt: 1,
                is_submitted: false,
                unpadded: Default::default(),
            }),
            ..self.new_array(id, name, demand, document.job_count(), blockers)
        };
        self.add_array(OpenArray::new(record, Some(document), offer, counterparts));
        self.changed(RecordKey::ArrayTerms(id));
        self.await_dependencies(id);
        Ok(Accepted { id, warnings })
    }

    fn new_array(
        &self,
        id: JobId,
        name: Name,
        demand: Arc<Demand>,
        count: u64,
        blockers: Blockers,
    ) -> Array {
        Array {
            id,
            name,
            demand,
            count,
            max_running: 1,
            submitted: self.now,
            started: None,
            state: ArrayState::Open,
            blockers,
            made: 0,
            invalid: 0,
            completed: 0,
            failed: 0,
            cancelled: 0,
            handle: None,
            scheduler_id: None,
            images: Vec::new(),
            other_applications: Vec::new(),
            cancelled_by: None,
        }
    }

    pub(crate) fn enqueue(
        &mut self,
        name: Name,
        demand: Demand,
        submission: Arc<Submission>,
    ) -> Result<Accepted, CommandError> {
        self.check_limit(&demand.owner)?;
        self.engine.admit(&demand).map_err(|refusal| refused(0, refusal.to_string()))?;
        let id = self.archive_submission(1, &demand, submission, None);
        self.open_job(Job::new(id, name, Arc::new(demand), self.now));
        Ok(Accepted { id, warnings: Vec::new() })
    }

    pub(crate) fn prepare(
        &mut self,
        owner: Name,
        wanted: Preparation,
    ) -> Result<Accepted, CommandError> {
        // Only admins prepare nodes, and they may with any image.
        let submitter =
            Submitter { name: owner, groups: self.engine.image_groups().iter().cloned().collect() };
        let offer = self.offer();
        let admitted = self.admit(&submitter, &offer, Purpose::Prepare, &wanted.into(), false)?;
        let warnings = self.deprecations(&admitted.demand.needs.stack);
        let id = self.enqueue(admitted.name, admitted.demand, Arc::new(admitted.submission))?.id;
        Ok(Accepted { id, warnings: warnings.into_iter().map(|it| Problem::at(0, it)).collect() })
    }

    fn check_limit(&self, owner: &Name) -> Result<(), CommandError> {
        let most = self.config.max_jobs_per_user;
        match self.owned.get(owner).map_or(0, |owned| owned.len()) < most {
            true => Ok(()),
            false => Err(CommandError::TooManyJobs(most)),
        }
    }

    /// Reserves this many ids, and has the submission stored under the first.
    fn archive_submission(
        &mut self,
        ids: u64,
        demand: &Demand,
        submission: Arc<Submission>,
        receipt: Option<Receipt>,
    ) -> JobId {
        let id = self.reserve_ids(ids);
        self.archive(Archive::Accepted { id, owner: demand.owner.clone(), receipt });
        self.archive(Archive::Submission { id, owner: demand.owner.clone(), submission });
        id
    }

    /// Under `run` a job runs in the caller's directory, and an application without a template is
    /// the caller's business. Returns warnings of the latter.
    pub(crate) fn adapt_to_run(&self, job: &mut JobDescription) -> Vec<Problem> {
        let Some(here) = &self.config.run_in else { return Vec::new() };
        // Staging would otherwise replace or delete the very files that were sent along.
        if job.setup.staging.is_empty() {
            let directory = here.join(job.command.working_directory.as_deref().unwrap_or("."));
            let directory = std::path::PathBuf::from_iter(directory.components());
            job.command.working_directory = Some(directory.to_string_lossy().into());
        }
        let needs_no_template =
            job.command.executable.is_some() && self.applications.offer.hashes.is_empty();
        let warning = |Located { value: Application { name, .. }, line }| {
            let message =
                format!("no template was given for `{name}`, so it is taken to be installed");
            Problem::at(line, message)
        };
        job.applications.extract_if(.., |_| needs_no_template).map(warning).collect()
    }
}
