//! What a placeholder tells the scheduler of its job, which may have been submitted long before.
//!
//! Under Slurm an array sends one mail when it begins and one when it has ended, however many
//! placeholders it takes. Only Slurm can send them, so the second comes from a job that just exits.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use topcluster_api::JobState;
use topcluster_engine::{AllocationId, Demand, Time};
use topcluster_model::setup::SchedulerOptions;
use topcluster_model::{JobId, SchedulerKind, Shape};

use super::start_times;
use crate::{Control, Submission};

const MAIL_TYPE: &str = "--mail-type=";
/// What a site may need in order to accept the job that sends a mail. Others could keep it waiting.
const KEPT_FOR_MAIL: [&str; 5] =
    ["--mail-user=", "--qos=", "--reservation=", "--wckey=", "--comment="];

/// All that the master knows of a placeholder. The driver adds the stored submission.
pub struct PlaceholderTerms {
    /// The job or the array whose submission applies.
    pub job: JobId,
    pub array: Option<JobId>,
    pub name: String,
    pub demand: Arc<Demand>,
    pub token: String,
    scheduler: Option<SchedulerKind>,
    submitted: Time,
    is_handle: bool,
    /// It is the first placeholder of an array's first member.
    begins_array: bool,
    /// The job or its array has started before.
    was_started: bool,
}

impl Control {
    pub fn placeholder_terms(&self, allocation: AllocationId) -> Option<PlaceholderTerms> {
        let job = self.job_in(allocation);
        let array = self.arrays.get(&job.and_then(|job| job.array).unwrap_or(allocation.job));
        let array = array.map(|array| &array.record);
        // Under the array's own name, a handle would keep members that are `singleton` waiting.
        let of_handle = || array.map(|array| (format!("{}.array", array.name), array.submitted));
        let (name, submitted) =
            job.map(|job| (job.name.to_string(), job.submitted)).or_else(of_handle)?;
        let was_started = job.is_some_and(|job| job.was_started);
        Some(PlaceholderTerms {
            job: job.map_or(allocation.job, |job| job.id),
            array: job.and_then(|job| job.array),
            name,
            demand: self.engine.allocation(allocation)?.demand.clone(),
            token: self
                .config
                .secret
                .as_ref()
                .map(|it| it.keeper_token(allocation))
                .unwrap_or_default(),
            scheduler: self.config.scheduler,
            submitted,
            is_handle: job.is_none(),
            begins_array: !was_started
                && array.is_some_and(|array| array.member(0) == allocation.job),
            was_started: was_started || array.is_some_and(|array| array.started.is_some()),
        })
    }
}

impl PlaceholderTerms {
    /// `zone` is the one in which the submitter meant times of day.
    pub fn options(
        &self,
        Submission { mut options, awaits, .. }: Submission,
        zone: TimeZone,
    ) -> SchedulerOptions {
        // The script's own options might lay the job out otherwise than its saved VMs are.
        if self.demand.checkpoint().is_some()
            && self.demand.open_shape.is_none()
            && matches!(self.demand.shape, Shape::Nodes { .. })
        {
            (options.own_shape, options.memory_per, options.cores_per_task) = (None, None, None);
        }
        let arguments = &mut options.arguments;
        if let Ok(time) = Timestamp::try_from(UNIX_EPOCH + self.submitted.since_epoch()) {
            start_times::fix(arguments, &time.to_zoned(zone));
        }
        let mut awaits = awaits.unwrap_or_default();
        // After a start, the scheduler may have forgotten the jobs that it waited for.
        if self.was_started {
            awaits = awaits.split([',', '?']).filter(|term| *term == "singleton").collect();
        }
        match self.scheduler.filter(|_| !awaits.is_empty()) {
            Some(SchedulerKind::Slurm) => arguments.push(format!("--dependency={awaits}")),
            Some(SchedulerKind::Pbs) => arguments.extend(["-W".into(), format!("depend={awaits}")]),
            None => {}
        }
        if self.is_handle || self.array.is_some() && !asks_for(arguments, "ARRAY_TASKS") {
            let begins = self.begins_array && asks_for(arguments, "BEGIN");
            arguments.retain(|argument| !argument.starts_with(MAIL_TYPE));
            arguments.extend(begins.then(|| format!("{MAIL_TYPE}BEGIN")));
        }
        match self.scheduler.filter(|_| self.is_handle) {
            Some(SchedulerKind::Slurm) => arguments.push("--hold".into()),
            Some(SchedulerKind::Pbs) => arguments.extend(["-h", "-m", "n"].map(String::from)),
            None => {}
        }
        options
    }
}

/// The arguments for the job that sends an array's last mail, if the array asks for one.
pub fn end_mail_arguments(mut arguments: Vec<String>, ended_in: JobState) -> Option<Vec<String>> {
    let is_wanted = asks_for(&arguments, "END")
        || ended_in != JobState::Completed && asks_for(&arguments, "FAIL");
    if !is_wanted || asks_for(&arguments, "ARRAY_TASKS") {
        return None;
    }
    arguments.retain(|argument| KEPT_FOR_MAIL.iter().any(|option| argument.starts_with(option)));
    Some(arguments)
}

/// sbatch adds up all the types of mail that it is given.
fn asks_for(arguments: &[String], event: &str) -> bool {
    let lists = arguments.iter().filter_map(|it| it.strip_prefix(MAIL_TYPE));
    let is_it = |word: &str| {
        word.eq_ignore_ascii_case(event)
            || word.eq_ignore_ascii_case("ALL") && event != "ARRAY_TASKS"
    };
    lists.flat_map(|list| list.split(',')).any(is_it)
}
