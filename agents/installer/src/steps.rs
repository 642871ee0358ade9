//! Runs a plan's steps in order.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{io, thread};

use topcluster_addl::{CORES_VARIABLE, Operation, Package, Plan, Step};
use topcluster_fetch::verify_checksum;
use topcluster_machine::OnFile;

use crate::environment::{Environment, apply_changes, loaded};
use crate::error::{InstallError, StepError, naming};
use crate::{archive, files, process};

/// How much of a step's output its error repeats.
const TAIL_BYTES: usize = 4096;
const TAIL_LINES: usize = 20;
const SUMMARY_CHARS: usize = 100;
/// The log gives the duration of a step that takes at least this long.
const NOTABLE_SECONDS: f64 = 1.0;

/// What the steps need from beyond the node.
pub trait Surroundings {
    /// Writes the package to an empty file. The installer verifies its checksum.
    fn fetch(&mut self, package: &Package, into: &mut File) -> io::Result<()>;
    /// Returns when all of the job's nodes have reached this step.
    fn barrier(&mut self) -> io::Result<()>;
    fn log(&mut self, text: &[u8]);
}

/// Runs `plan` in `directory`, with `environment` and nothing of the caller's own.
pub fn run(
    plan: &Plan,
    directory: &Path,
    environment: &[(OsString, OsString)],
    surroundings: &mut dyn Surroundings,
) -> Result<(), InstallError> {
    let directory = std::path::absolute(directory).on("use", directory)?;
    let mut environment: Environment = environment.iter().cloned().collect();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    environment.entry(CORES_VARIABLE.into()).or_insert_with(|| cores.to_string().into());
    Runner { directory: &directory, environment, preamble: "", surroundings }.run(plan, |_| true)
}

pub(crate) struct Runner<'a> {
    pub directory: &'a Path,
    pub environment: Environment,
    /// Shell text for the start of each script's first line.
    pub preamble: &'static str,
    pub surroundings: &'a mut dyn Surroundings,
}

impl Runner<'_> {
    pub(crate) fn run(
        mut self,
        plan: &Plan,
        wanted: impl Fn(&Step) -> bool,
    ) -> Result<(), InstallError> {
        for note in &plan.notes {
            self.surroundings.log(format!("note: {note}\n").as_bytes());
        }
        apply_changes(&mut self.environment, &plan.environment);
        for step in plan.steps.iter().filter(|step| wanted(step)) {
            let summary = summary(&step.operation);
            self.surroundings.log(format!("==> {}: {summary}\n", step.origin).as_bytes());
            let (mut tail, start) = (Vec::new(), Instant::now());
            self.perform(&step.operation, &mut tail).map_err(|cause| InstallError::Step {
                plan: plan.title.clone(),
                origin: step.origin.clone(),
                step: summary,
                cause: Box::new(cause),
                log: last_lines(&tail),
            })?;
            let seconds = start.elapsed().as_secs_f64();
            if seconds >= NOTABLE_SECONDS {
                self.surroundings.log(format!("    took {seconds:.1} s\n").as_bytes());
            }
        }
        Ok(())
    }

    fn perform(&mut self, operation: &Operation, tail: &mut Vec<u8>) -> Result<(), StepError> {
        let base = self.directory;
        match operation {
            Operation::Run { script, values, directory } => {
                let directory = base.join(directory);
                fs::metadata(&directory).map_err(naming(&directory))?;
                let mut command = Command::new("/bin/sh");
                command.args(["-e", "-c", "--", &format!("{}{script}", self.preamble), "sh"]);
                command.current_dir(directory);
                command.env_clear().envs(&self.environment).envs(values.clone());
                let status = process::run(command, &mut |output| {
                    self.surroundings.log(output);
                    tail.extend(output);
                    tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
                })?;
                if status.success() { Ok(()) } else { Err(StepError::Exited(status)) }
            }
            Operation::Fetch { package, to, executable } => {
                Ok(self.fetch(package, &base.join(to), if *executable { 0o755 } else { 0o644 })?)
            }
            Operation::FetchList { list, to, optional } => {
                self.fetch_list(&base.join(list), &base.join(to), *optional)
            }
            Operation::Unpack { from, to, .. } if base.join(from).is_dir() => {
                files::copy(&base.join(from), &base.join(to))
            }
            Operation::Unpack { from, to, strip } => {
                archive::unpack(&base.join(from), &base.join(to), *strip)
            }
            Operation::Copy { from, to } => files::copy(&base.join(from), &base.join(to)),
            Operation::Write { to, text, mode } => {
                Ok(files::write(&base.join(to), *mode, text.as_bytes())?)
            }
            Operation::MakeDirectory(path) => Ok(files::make_directories(&base.join(path))?),
            Operation::Env(change) => {
                apply_changes(&mut self.environment, &loaded(change)?);
                Ok(())
            }
            Operation::Barrier => Ok(self.surroundings.barrier()?),
        }
    }

    fn fetch(&mut self, package: &Package, to: &Path, mode: u32) -> io::Result<()> {
        files::replace(to, mode, |file| {
            self.surroundings.fetch(package, file)?;
            verify_checksum(file, package.sha256.as_deref())
        })
    }

    fn fetch_list(&mut self, list: &Path, to: &Path, optional: bool) -> Result<(), StepError> {
        for line in fs::read_to_string(list).map_err(naming(list))?.lines() {
            let (url, name, sha256) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                [] => continue,
                [url, name] => (url, name, None),
                [url, name, sha256] => (url, name, Some(sha256.to_owned())),
                _ => return Err(StepError::BadListLine(line.into())),
            };
            let path: PathBuf = archive::confined(Path::new(name))?.into_iter().collect();
            match self.fetch(&Package { urls: vec![url.to_owned()], sha256 }, &to.join(path), 0o644)
            {
                Err(cause) if optional => {
                    self.surroundings.log(format!("skipped: {cause}\n").as_bytes())
                }
                fetched => fetched.map_err(naming(Path::new(name)))?,
            }
        }
        Ok(())
    }
}

fn summary(operation: &Operation) -> String {
    let text = match operation {
        Operation::Run { script, .. } => script.clone(),
        other => other.to_string().lines().take(1).collect(),
    };
    let line: String = text.lines().take(1).flat_map(str::chars).take(SUMMARY_CHARS).collect();
    if line.len() < text.len() { line + " ..." } else { line }
}

fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
}
