//! Finds a script's directives, and hands each to the reader of its scheduler.

use topcluster_model::SchedulerKind;
use topcluster_model::setup::Script;

use super::command_line::CommandLine;
use super::reader::{Given, Reader};
use super::sbatch_arguments;
use crate::error::{ReadError, Result};
use crate::limits::{MAX_DIRECTIVES, MAX_VALUE_BYTES};
use crate::settings::Settings;
use crate::submitter::Environment;

const DEFAULT_SHELL: &str = "/bin/bash";
/// `sbatch` looks for other schedulers' directives until it has passed this many other lines.
const FOREIGN_WINDOW: usize = 100;
/// Slurm reads these lines from the script that it is given, which is the placeholder's.
const BURST_BUFFERS: [&str; 3] = ["#BB ", "#BB_LUA", "#DW "];

pub(crate) fn is_script(text: &str) -> bool {
    text.starts_with("#!")
        || (!text.starts_with(['<', '{', '[']) && text.lines().any(|l| directive(l).is_some()))
}

fn begins_with_option(text: &str) -> bool {
    text.trim_start().starts_with('-')
}

/// No space need follow the prefix, and `sbatch` still accepts the old `#SLURM`.
fn directive(line: &str) -> Option<(SchedulerKind, &str)> {
    let old = || line.strip_prefix("#SLURM").filter(|rest| begins_with_option(rest));
    let slurm = line.strip_prefix("#SBATCH").or_else(old).map(|rest| (SchedulerKind::Slurm, rest));
    let is_apart = |rest: &&str| rest.starts_with(|c: char| c == '-' || c.is_whitespace());
    slurm.or_else(|| Some((SchedulerKind::Pbs, line.strip_prefix("#PBS").filter(is_apart)?)))
}

pub(crate) fn read(
    text: &str,
    environment: &Environment,
    mut options: CommandLine,
) -> Result<Settings> {
    // A shell cannot run a file with another system's line ends, so they cannot have been meant.
    let has_foreign_ends = text.find(['\r', '\n']).is_some_and(|at| text[at..].starts_with('\r'));
    let text = match has_foreign_ends {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.to_owned(),
    };
    if let Some((before, _)) = text.split_once('\0') {
        let line = before.matches('\n').count() as u32 + 1;
        return Err(ReadError::unusable(line, "a script cannot have a NUL"));
    }
    let mut reader = Reader::default();
    let named = text.trim_start().strip_prefix("#!").and_then(|rest| rest.lines().next());
    let named = named.map(str::trim).filter(|named| !named.is_empty()).unwrap_or(DEFAULT_SHELL);
    let (interpreter, option) = named.split_once([' ', '\t']).unzip();
    reader.settings.command.executable = Some(interpreter.unwrap_or(named).into());
    reader.batch.script.interpreter_option = option.map(|option| option.trim().into());

    let directives = reader.directives(&text)?;
    let (slurms, others): (Vec<_>, Vec<_>) =
        directives.into_iter().partition(|(_, dialect, _)| *dialect == SchedulerKind::Slurm);
    let mut slurm_words = Vec::new();
    for (line, _, rest) in &slurms {
        let words = words(*line, rest, sbatch_arguments::split)?;
        let is_separator = |word: &&String| ["hetjob", "packjob"].contains(&&*word.to_lowercase());
        if let Some(option) = words.first().filter(is_separator) {
            reader.refuse(Given { line: *line, option, value: "" }, "a job has one part");
            break;
        }
        slurm_words.extend(words.into_iter().map(|word| (*line, word)));
    }
    let mut arguments = sbatch_arguments::parse(slurm_words)?;
    sbatch_arguments::add_variables(&mut arguments, environment)?;
    let ignores_pbs =
        arguments.iter().chain(&options.arguments).any(|it| it.name() == "ignore-pbs");
    let is_pbs = slurms.is_empty() && !others.is_empty() && !ignores_pbs;
    if is_pbs {
        for (line, _, rest) in others {
            reader.pbs_line(line, words(line, rest, shlex::split)?.into_iter())?;
        }
    } else {
        if !ignores_pbs {
            reader.refuse_foreign_directives(&text);
        }
        arguments.retain(|it| options.gpus_per_node.is_none() || it.name() != "gpus-per-node");
        arguments.append(&mut options.arguments);
    }
    sbatch_arguments::settle_conflicts(&mut arguments)?;
    reader.slurm_options(&arguments)?;
    reader.default_software(environment)?;
    if environment.contains_key("SLURM_HOSTFILE") && reader.settings.hosts.is_none() {
        let given = Given { line: 0, option: "SLURM_HOSTFILE", value: "" };
        reader.refuse(given, "the master cannot read your files");
    }

    let Reader { mut settings, mut batch } = reader;
    let dialect = if is_pbs { SchedulerKind::Pbs } else { SchedulerKind::Slurm };
    batch.script = Script { text, dialect, ..batch.script };
    settings.batch = Some(batch);
    options.lay_over(settings)
}

fn words(line: u32, text: &str, split: fn(&str) -> Option<Vec<String>>) -> Result<Vec<String>> {
    let pasted =
        |word: &str| word.starts_with(['–', '—', '−']) || word.contains(['“', '”', '‘', '’']);
    let words = split(&text.replace('\u{a0}', " "));
    let words = words.ok_or_else(|| ReadError::unusable(line, "a quote is never closed"))?;
    if words.iter().any(|word| pasted(word) && !word.contains(' ')) {
        let sentence = "this line has a typographic dash or quote; type - and \" instead";
        return Err(ReadError::unusable(line, sentence));
    }
    Ok(words)
}

impl Reader {
    /// `sbatch` would also obey `#PBS` and `#BSUB` lines, by rules of its own.
    fn refuse_foreign_directives(&mut self, text: &str) {
        let mut others = 0;
        let mut lines = (1..).zip(text.lines()).take_while(|(_, text)| {
            others += usize::from(!text.starts_with('#'));
            others <= FOREIGN_WINDOW
        });
        let found = lines.find_map(|(line, text)| {
            let starts = |word: &&str| text.strip_prefix(*word).is_some_and(begins_with_option);
            Some((line, ["#PBS", "#BSUB"].into_iter().find(starts)?))
        });
        if let Some((line, word)) = found {
            let given =
                Given { line, option: &format!("{word} in a script for sbatch"), value: "" };
            self.refuse(given, "sbatch would obey it too; remove it, or add #SBATCH --ignore-pbs");
        }
    }

    /// Collects the directives. As in the schedulers, they end at the first command.
    fn directives<'a>(&mut self, text: &'a str) -> Result<Vec<(u32, SchedulerKind, &'a str)>> {
        let (mut found, mut first_command) = (Vec::new(), None);
        for (line, text) in (1..).zip(text.lines()) {
            let trimmed = text.trim_start();
            match (directive(trimmed), first_command) {
                (None, None) if !trimmed.is_empty() && !trimmed.starts_with('#') => {
                    first_command = Some(line);
                }
                (None, None) if BURST_BUFFERS.iter().any(|start| text.starts_with(start)) => {
                    let given = Given { line, option: "a burst buffer's directive", value: "" };
                    self.refuse(given, "give it with --bb");
                }
                (None, _) => {}
                (Some(_), Some(command)) => {
                    let note =
                        format!("a directive after the command of line {command} is ignored");
                    self.warn(line, note);
                }
                (Some((SchedulerKind::Slurm, _)), None) if trimmed != text => {
                    self.warn(line, "an indented #SBATCH is ignored, as it is by sbatch");
                }
                (Some(_), None)
                    if found.len() == MAX_DIRECTIVES || text.len() > MAX_VALUE_BYTES =>
                {
                    let sentence = format!(
                        "a script may have {MAX_DIRECTIVES} directives of {MAX_VALUE_BYTES} bytes"
                    );
                    return Err(ReadError::unusable(line, sentence));
                }
                (Some((dialect, rest)), None) => found.push((line, dialect, rest)),
            }
        }
        Ok(found)
    }
}
