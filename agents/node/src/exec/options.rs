//! The options of `exec`, from a command line or from a script's first line.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Args, Command, FromArgMatches};
use topcluster_model::Software;
use topcluster_protocol::adoption::DEFAULT_HOST_SOCKET;

/// As much of a script's first line as Linux reads.
const INTERPRETER_LINE_BYTES: u64 = 256;

#[derive(Clone, Args)]
pub struct Exec {
    /// The operating system, such as debian-13
    #[arg(long, env = Software::OS_VARIABLE)]
    os: Option<String>,
    /// An application, such as blast/2.12; may be repeated
    #[arg(long, env = Software::APP_VARIABLE, value_name = "NAME[/VERSION]")]
    app: Vec<String>,
    /// How long to wait while the master or this host's agent is away
    #[arg(long, env = "TOPCLUSTER_WAIT", default_value = "2m", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub(super) wait: Duration,
    /// The socket of this host's agent
    #[arg(long, env = "TOPCLUSTER_HOST_SOCKET", default_value = DEFAULT_HOST_SOCKET, value_name = "PATH")]
    pub host_socket: PathBuf,
    /// Only check that the site has the software
    #[arg(long, hide = true)]
    pub check: bool,
    /// The name at which the job's keeper listens
    #[arg(long, hide = true)]
    pub(super) keeper: Option<String>,
    /// A working directory that only guests have
    #[arg(long, hide = true)]
    pub(super) guest_directory: Option<OsString>,
    #[arg(required_unless_present = "check", trailing_var_arg = true, value_name = "COMMAND")]
    pub(super) words: Vec<OsString>,
}

impl Exec {
    pub fn software(&self) -> Software {
        Software::new(self.os.as_deref(), self.app.iter().map(String::as_str))
    }

    /// Takes on the first line of a script that would start `exec` again. Its options come last,
    /// and bash runs it unless it names an interpreter.
    pub(super) fn with_first_line(mut self) -> Result<Self, clap::Error> {
        let Some(line) = self.words.first().and_then(|script| options_in_file(script)) else {
            return Ok(self);
        };
        let parser = Self::augment_args(Command::new("exec")).mut_args(|it| it.env(None));
        let words = ["exec".into()].into_iter().chain(line).chain(self.words.drain(..1));
        let matches = parser.try_get_matches_from(words)?;
        let line = Self::from_arg_matches(&matches)?;
        if matches.value_source("wait") == Some(ValueSource::CommandLine) {
            self.wait = line.wait;
        }
        self.os = line.os.or(self.os);
        self.app.extend(line.app);
        let shell = (line.words.len() == 1).then(|| "/bin/bash".into());
        self.words.splice(..0, shell.into_iter().chain(line.words));
        Ok(self)
    }
}

/// Linux gives an interpreter the rest of the `#!` line as one argument.
pub fn split_interpreter_line(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = Vec::from_iter(arguments);
    let line = arguments.get(1).map(|line| line.as_bytes().to_vec()).unwrap_or_default();
    let words = Vec::from_iter(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
    if let [b"exec", ..] | [b"node", b"exec", ..] = words[..] {
        arguments.splice(1..2, words.into_iter().map(|word| OsStr::from_bytes(word).into()));
    }
    arguments
}

pub(crate) fn starts_with_exec(script: &[u8]) -> bool {
    options_in(script).is_some()
}

/// The words after `topcluster exec` in a script's `#!` line.
fn options_in(script: &[u8]) -> Option<Vec<OsString>> {
    let line = script.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.find(|word| word.ends_with(b"topcluster") || word.ends_with(b"topcluster-node"))?;
    words.find(|word| word == b"exec")?;
    Some(words.map(|word| OsStr::from_bytes(word).into()).collect())
}

fn options_in_file(program: &OsStr) -> Option<Vec<OsString>> {
    let (mut start, path) = (Vec::new(), Some(Path::new(program)).filter(|it| it.is_file())?);
    std::fs::File::open(path).ok()?.take(INTERPRETER_LINE_BYTES).read_to_end(&mut start).ok()?;
    options_in(&start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_begins_with_exec_is_split() {
        let split =
            |line: &str| split_interpreter_line(["topcluster", line, "my job"].map(Into::into));
        assert_eq!(
            split("exec  --os=x\t-- bash\r"),
            ["topcluster", "exec", "--os=x", "--", "bash", "my job"]
        );
        assert_eq!(split("executable file"), ["topcluster", "executable file", "my job"]);
        assert!(starts_with_exec(b"#!/usr/bin/env -S topcluster exec --os x\n"));
        assert!(!starts_with_exec(b"#!/bin/sh\ntopcluster exec true"));
    }

    #[test]
    fn a_script_that_exec_starts_keeps_what_its_first_line_says() {
        let script = tempfile::NamedTempFile::new().unwrap();
        let path = script.path().to_str().unwrap();
        for (line, software, interpreter) in [
            ("", "--os=a --app=x", "/bin/bash"),
            ("--os b --app y -- python3 -u\r", "--os=b --app=x,y", "python3 -u"),
        ] {
            std::fs::write(path, format!("#!/usr/bin/topcluster exec {line}\nbody\n")).unwrap();
            let words = ["exec", "--os=a", "--app=x", "--", path, "--flag"];
            let matches = Exec::augment_args(Command::new("exec")).get_matches_from(words);
            let exec = Exec::from_arg_matches(&matches).unwrap().with_first_line().unwrap();
            assert_eq!(exec.software().options().join(" "), software);
            assert_eq!(exec.words.join(OsStr::new(" ")), *format!("{interpreter} {path} --flag"));
        }
    }
}
