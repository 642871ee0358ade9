//! An array's mail under Slurm: one when it begins and one when it has ended, however many
//! placeholders it takes. Only Slurm can send them, so the second comes from a job that just exits.

use topcluster_engine::Job;
use topcluster_model::JobId;
use topcluster_schedulers::EndMail;

use crate::scheduling::Task;
use crate::state::State;
use crate::store::StoreError;

const TYPE_OPTION: &str = "--mail-type=";
/// What a site may need to accept a job. The others could keep it waiting.
const KEPT_OPTIONS: [&str; 5] =
    ["--mail-user=", "--qos=", "--reservation=", "--wckey=", "--comment="];

/// sbatch adds up all that it is given.
fn asks_for(arguments: &[String], event: &str) -> bool {
    let lists = arguments.iter().filter_map(|it| it.strip_prefix(TYPE_OPTION));
    let is_it = |word: &str| {
        word.eq_ignore_ascii_case(event)
            || word.eq_ignore_ascii_case("ALL") && event != "ARRAY_TASKS"
    };
    lists.flat_map(|list| list.split(',')).any(is_it)
}

impl State {
    /// For a placeholder of the engine's job.
    pub(in crate::state) fn limit_mail(&self, job: &Job, arguments: &mut Vec<String>) {
        let array = self.sweeps.carried_for(job.id).filter(|_| !asks_for(arguments, "ARRAY_TASKS"));
        if array.is_some() || self.sweeps.is_handle(job.id) {
            let is_first = array.is_some_and(|array| job.id == JobId(array.0 + 1));
            let begins = is_first && !job.was_started && asks_for(arguments, "BEGIN");
            arguments.retain(|argument| !argument.starts_with(TYPE_OPTION));
            arguments.extend(begins.then(|| format!("{TYPE_OPTION}BEGIN")));
        }
    }

    pub(super) fn mail_end(&mut self, array: &Job) -> Result<(), StoreError> {
        let submission = self.description(array.id)?;
        let mut arguments = submission.hold.arguments;
        let exit_code = array.attempt.ending.as_ref().map_or(1, |it| it.exit().code().min(1));
        let is_wanted =
            asks_for(&arguments, "END") || exit_code != 0 && asks_for(&arguments, "FAIL");
        if is_wanted && !asks_for(&arguments, "ARRAY_TASKS") {
            arguments.retain(|argument| KEPT_OPTIONS.iter().any(|it| argument.starts_with(it)));
            self.ask_scheduler(Task::Mail(EndMail {
                owner: array.demand.owner.to_string(),
                name: submission.name,
                project: submission.project,
                queue: array.demand.needs.queue.as_deref().map(Into::into),
                arguments,
                exit_code,
            }));
        }
        Ok(())
    }
}
