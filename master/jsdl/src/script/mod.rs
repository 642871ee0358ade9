//! Batch scripts: their `#SBATCH` or `#PBS` lines, and what the scheduler would do around them.

mod batch;
mod in_vm;
mod pbs;
mod slurm;
mod slurm_options;
mod values;

use topcluster_model::Dependency;
use topcluster_model::setup::{Dialect, Script};

pub(crate) use self::batch::Batch;
pub(crate) use self::in_vm::differences_in_a_vm;
pub use self::values::{memory_mib, wall_time};
use crate::error::{Cause, ReadError, Result};
use crate::limits::{MAX_DIRECTIVES, MAX_VALUE_BYTES};
use crate::settings::Settings;
use crate::{Directive, Located};

const DEFAULT_SHELL: &str = "/bin/bash";

/// A directive's option with its value, which is empty if there is none.
#[derive(Clone, Copy)]
struct Given<'a> {
    line: u32,
    /// With its dashes.
    option: &'a str,
    value: &'a str,
}

struct Reader {
    settings: Settings,
    batch: Batch,
}

pub(crate) fn is_script(text: &str) -> bool {
    text.starts_with("#!")
        || (!text.starts_with('<') && text.lines().any(|l| directive(l).is_some()))
}

fn directive(line: &str) -> Option<(Dialect, &str)> {
    let after =
        |prefix| line.strip_prefix(prefix).filter(|rest| rest.starts_with(char::is_whitespace));
    let slurm = after("#SBATCH").map(|rest| (Dialect::Slurm, rest));
    slurm.or_else(|| after("#PBS").map(|rest| (Dialect::Pbs, rest)))
}

pub(crate) fn read(text: &str) -> Result<Settings> {
    // A shell cannot run a file with another system's line ends, so they cannot have been meant.
    let has_foreign_ends = text.find(['\r', '\n']).is_some_and(|at| text[at..].starts_with('\r'));
    let text = match has_foreign_ends {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.to_owned(),
    };
    let mut reader = Reader { settings: Settings::default(), batch: Batch::default() };
    let named = text.trim_start().strip_prefix("#!").and_then(|rest| rest.lines().next());
    let named = named.map(str::trim).filter(|named| !named.is_empty()).unwrap_or(DEFAULT_SHELL);
    let (interpreter, option) = named.split_once([' ', '\t']).unzip();
    reader.settings.command.executable = Some(interpreter.unwrap_or(named).into());
    reader.batch.script.interpreter_option = option.map(|option| option.trim().into());

    let directives = reader.directives(&text)?;
    let has_slurms = directives.iter().any(|(_, dialect, _)| *dialect == Dialect::Slurm);
    let chosen = if has_slurms || directives.is_empty() { Dialect::Slurm } else { Dialect::Pbs };
    for (line, dialect, rest) in directives {
        match dialect {
            _ if dialect != chosen => reader.warn(line, "#PBS is ignored in a script with #SBATCH"),
            Dialect::Slurm => reader.slurm_line(line, words(line, rest)?)?,
            Dialect::Pbs => reader.pbs_line(line, words(line, rest)?)?,
        }
    }
    let Reader { mut settings, mut batch } = reader;
    batch.script = Script { text, dialect: chosen, ..batch.script };
    // `--nodelist` means all of its hosts.
    let listed = settings.hosts.as_ref().map(|hosts| hosts.value.len() as u32);
    settings.counts.nodes = settings.counts.nodes.or(listed);
    settings.batch = Some(batch);
    Ok(settings)
}

fn words(line: u32, text: &str) -> Result<std::vec::IntoIter<String>> {
    let pasted =
        |word: &str| word.starts_with(['–', '—', '−']) || word.contains(['“', '”', '‘', '’']);
    let text = text.replace('\u{a0}', " ");
    let words = shlex::split(&text);
    let words = words.ok_or_else(|| ReadError::unusable(line, "a quote is never closed"))?;
    if words.iter().any(|word| pasted(word) && !word.contains(' ')) {
        let sentence = "this line has a typographic dash or quote; type - and \" instead";
        return Err(ReadError::unusable(line, sentence));
    }
    Ok(words.into_iter())
}

impl Reader {
    /// As for the schedulers, they end at the first command.
    fn directives<'a>(&mut self, text: &'a str) -> Result<Vec<(u32, Dialect, &'a str)>> {
        let (mut found, mut first_command) = (Vec::new(), None);
        for (line, text) in (1..).zip(text.lines()) {
            let trimmed = text.trim_start();
            match (directive(trimmed), first_command) {
                (None, None) if !trimmed.is_empty() && !trimmed.starts_with('#') => {
                    first_command = Some(line);
                }
                (None, _) => {}
                (Some(_), Some(command)) => {
                    self.warn(
                        line,
                        format!("a directive after the command of line {command} is ignored"),
                    );
                }
                (Some((Dialect::Slurm, _)), None) if trimmed != text => {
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

    fn warn(&mut self, line: u32, sentence: impl Into<String>) {
        self.settings.notes.warn_on(line, sentence.into());
    }

    fn refuse(&mut self, Given { line, option, .. }: Given, reason: &str) {
        self.settings.notes.cannot_honour_on(line, format!("{option} is not supported: {reason}"));
    }

    fn pass(&mut self, line: u32, dialect: Dialect, words: Vec<String>, optional: bool) {
        self.settings
            .directives
            .push(Located { value: Directive { dialect, words, optional }, line });
    }

    /// `afterok:1:2,afterany:3`, which both schedulers write alike.
    fn depend(&mut self, given: Given) -> Result<()> {
        self.settings.dependencies.clear();
        for condition in given.value.split(',') {
            let (kind, jobs) = condition.split_once(':').unwrap_or(("afterany", condition));
            if !["afterok", "afterany"].contains(&kind) || jobs == "singleton" || jobs.contains('?')
            {
                self.refuse(given, "a job can wait for afterok and afterany, and for all of them");
                break;
            }
            for job in jobs.split(':') {
                let job = job.parse().map_err(|_| given.bad("job numbers, as in afterok:12:13"))?;
                let wait = Dependency { job, needs_success: kind == "afterok" };
                self.settings.dependencies.push(given.locate(wait));
            }
        }
        Ok(())
    }
}

impl Given<'_> {
    fn bad(self, expected: &'static str) -> ReadError {
        ReadError::bad_option(self.line, self.option, self.value, expected)
    }

    fn locate<T>(self, value: T) -> Located<T> {
        Located { value, line: self.line }
    }

    fn text(self) -> Option<Located<String>> {
        Some(self.locate(self.value.into()))
    }

    fn count(self) -> Result<u32> {
        let count = self.value.parse().ok().filter(|count| *count > 0);
        count.ok_or_else(|| self.bad("a positive whole number"))
    }
}

fn lacks_value(line: u32, option: &str) -> ReadError {
    Cause::Unusable(format!("{} needs a value", crate::error::excerpt(option))).on_line(line)
}
