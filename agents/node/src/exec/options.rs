//! The options of `exec`, from a command line or from a script's first line.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use topcluster_model::Software;
use topcluster_protocol::adoption::DEFAULT_HOST_SOCKET;

/// As much of a script's first line as Linux reads.
const INTERPRETER_LINE_BYTES: u64 = 256;

#[derive(Clone, clap::Args)]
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

    /// A script whose first line names no interpreter after `exec` is its own command, and would
    /// start `exec` again for ever.
    pub(super) fn with_interpreter(mut self) -> Self {
        if self.words.first().is_some_and(|program| is_script_of_exec(program)) {
            self.words.insert(0, "/bin/bash".into());
        }
        self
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
    let line = script.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    let words = Vec::from_iter(line.unwrap_or_default().split(u8::is_ascii_whitespace));
    let is_ours = |word: &[u8]| word.ends_with(b"topcluster") || word.ends_with(b"topcluster-node");
    words.iter().any(|word| is_ours(word)) && words.contains(&&b"exec"[..])
}

pub(super) fn is_script_of_exec(program: &OsStr) -> bool {
    let mut start = Vec::new();
    let is_file = std::path::Path::new(program).is_file();
    let file = is_file.then(|| std::fs::File::open(program).ok()).flatten();
    file.is_some_and(|it| it.take(INTERPRETER_LINE_BYTES).read_to_end(&mut start).is_ok())
        && starts_with_exec(&start)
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
}
