//! The options of `sbatch` on a command line, and what they mean for a job in any form.

use super::reader::{Given, Reader};
use super::sbatch_arguments::{self, Argument};
use super::slurm_options;
use crate::counts::Counts;
use crate::description::Located;
use crate::error::{Cause, ReadError, Result, excerpt};
use crate::limits::MAX_DIRECTIVES;
use crate::settings::Settings;

/// These set what only a batch script has.
const FOR_SCRIPTS: [&str; 6] =
    ["export", "get-user-env", "open-mode", "overcommit", "propagate", "signal"];
const FILES: [&str; 3] = ["input", "output", "error"];

#[derive(Default)]
pub(crate) struct CommandLine {
    pub(super) arguments: Vec<Argument>,
    /// A plain count of GPUs is one that either scheduler can be told.
    pub(super) gpus_per_node: Option<Located<u32>>,
}

type NameAndValue = (&'static str, Option<String>);

/// The long names and the values of the options in `word`. A value may be taken from `rest`.
/// Returns `None` for a long option that is not like any of `sbatch`'s.
pub fn sbatch_options(
    word: &str,
    rest: &mut impl Iterator<Item = String>,
) -> Result<Option<Vec<NameAndValue>>> {
    let found = sbatch_arguments::parse_word(0, word, rest)?;
    let Some(Argument { label, .. }) = found.iter().find(|it| it.known.is_none()) else {
        return Ok(Some(found.into_iter().map(|it| (it.name(), it.value)).collect()));
    };
    slurm_options::nearest(&label[2..]).map_or(Ok(None), |near| {
        let sentence = format!("there is no option {}; did you mean --{near}?", excerpt(label));
        Err(ReadError::unusable(0, sentence))
    })
}

impl CommandLine {
    pub(crate) fn parse(words: &[String], line: u32) -> Result<Self> {
        if words.len() > MAX_DIRECTIVES {
            let what = "the number of options".into();
            return Err(Cause::OverLimit { what, limit: MAX_DIRECTIVES as u64 }.on_line(line));
        }
        let mut arguments =
            sbatch_arguments::parse(words.iter().map(|word| (line, word.clone())).collect())?;
        let gpus = arguments.iter().rfind(|it| it.name() == "gpus-per-node");
        let count = gpus.and_then(|it| it.value.as_ref()?.parse().ok());
        arguments.retain(|it| count.is_none() || it.name() != "gpus-per-node");
        Ok(Self { arguments, gpus_per_node: count.map(|value| Located { value, line }) })
    }

    /// For a job that `sbatch` could not read itself: JSDL, JSON or a script for PBS.
    pub(crate) fn lay_over(mut self, mut settings: Settings) -> Result<Settings> {
        sbatch_arguments::settle_conflicts(&mut self.arguments)?;
        let (batch, counts) = (settings.batch.take(), std::mem::take(&mut settings.counts));
        let (is_script, applications) = (batch.is_some(), settings.applications.take());
        let mut reader = Reader { settings, batch: batch.unwrap_or_default() };
        if !is_script {
            self.arguments.iter().for_each(|argument| reader.refuse_without_script(argument));
        }
        let times: Vec<_> = self.arguments.extract_if(.., |it| it.name() == "time").collect();
        reader.slurm_options(&self.arguments)?;

        let Reader { mut settings, batch } = reader;
        settings.batch = is_script.then_some(batch);
        settings.applications = settings.applications.or(applications);
        settings.counts = counts_over(counts, settings.counts);
        settings.gpus_per_node = self.gpus_per_node.or(settings.gpus_per_node);
        // Such a job's time is kept by its node, and so need not be whole minutes.
        if let Some(given) = times.last().map(Argument::given) {
            let time =
                topcluster_model::clock::slurm_time(given.value).filter(|time| !time.is_zero());
            let time = time.ok_or(given.bad("minutes, H:MM:SS or D-HH:MM:SS, above 0"))?;
            settings.wall_time = Some(given.locate(time));
        }
        Ok(settings)
    }
}

/// A file's cores are not counted in tasks, so any count of tasks or their cores replaces them all.
fn counts_over(mut counts: Counts, newer: Counts) -> Counts {
    let one_task = newer.cores_per_task.filter(|_| newer.tasks.is_none()).map(|_| 1);
    counts.replace(newer.nodes, [newer.tasks, newer.tasks_per_node.or(one_task)], newer.line);
    counts.cores_per_task = newer.cores_per_task.or(counts.cores_per_task);
    counts.node_range = newer.node_range.or(counts.node_range);
    counts.node_list = newer.node_list.or(counts.node_list);
    counts.memory = newer.memory.or(counts.memory);
    counts.overcommits |= newer.overcommits;
    counts
}

impl Reader {
    fn refuse_without_script(&mut self, argument: &Argument) {
        let given @ Given { value, .. } = argument.given();
        if FOR_SCRIPTS.contains(&argument.name()) {
            self.refuse(given, "it applies only to a batch script");
        } else if FILES.contains(&argument.name()) && value.contains('%') {
            self.refuse(given, "patterns such as %j are filled in only for a batch script");
        }
    }
}
