//! Slurm's `TaskProlog`, run once more for a script on a host.
//!
//! Slurm ran it for the placeholder, which lacks the submitter's variables. It runs before every
//! task, so sites write it to be repeated.

use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;

use crate::processes::Processes;
use crate::steps::{Environment, Setting};

/// Whether it may fail the job, Slurm has judged already.
pub(super) async fn apply(
    prolog: &Path,
    setting: &mut Setting,
    processes: &Processes,
) -> io::Result<()> {
    let (mut output, mut command) = (tempfile::tempfile()?, setting.command(prolog));
    command.env("SLURM_SCRIPT_CONTEXT", "prolog_task");
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null());
    processes.spawn(command)?.1.await;
    let mut lines = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut lines)?;
    lines.split(|byte| *byte == b'\n').for_each(|line| obey(line, &mut setting.environment));
    Ok(())
}

fn obey(line: &[u8], environment: &mut Environment) {
    let word = |bytes: &[u8]| OsStr::from_bytes(bytes.trim_ascii()).to_owned();
    let line = line.trim_ascii_start();
    if let Some(name) = line.strip_prefix(b"unset ") {
        environment.remove(&word(name));
    } else if let Some(pair) = line.strip_prefix(b"export ")
        && let Some(at) = pair.iter().position(|byte| *byte == b'=')
    {
        environment.insert(word(&pair[..at]), OsStr::from_bytes(&pair[at + 1..]).into());
    }
}
