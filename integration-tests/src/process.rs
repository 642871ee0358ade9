//! Running a program to its end.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::wait::PATIENCE;

#[derive(Debug)]
pub struct Output {
    command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A path from the top of the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The directory of this build's programs.
pub fn programs() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// The `topcluster` of this build, under a timeout.
pub fn topcluster() -> Command {
    let program = programs().join("topcluster");
    assert!(program.exists(), "{} is missing: run scripts/build", program.display());
    let mut command = Command::new("timeout");
    // Building the images and compiling in a guest are single commands.
    command.arg("--foreground").arg((PATIENCE * 4).as_secs().to_string()).arg(program);
    command
}

/// Whether a benchmark's arguments name this section, or none.
pub fn wants_section(name: &str) -> bool {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    named.is_empty() || named.iter().any(|word| word == name)
}

/// `topcluster sandbox VERB --dir DIR`.
pub(crate) fn sandbox_command(verb: &str, dir: &Path) -> Command {
    let mut command = topcluster();
    command.args(["sandbox", verb, "--dir"]).arg(dir);
    command
}

pub fn run(command: &mut Command, input: &[u8]) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    Output {
        command: format!("{command:?}"),
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Output {
    /// The standard output of a success.
    #[track_caller]
    pub fn text(self) -> String {
        self.assert_code(0);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// The message with which bad input was refused.
    #[track_caller]
    pub fn refusal(self) -> String {
        self.assert_code(2);
        self.stderr
    }

    #[track_caller]
    pub fn assert_code(&self, expected: i32) {
        let Self { command, code, stdout, stderr } = self;
        assert_eq!(*code, Some(expected), "{command}\nstdout: {stdout}\nstderr: {stderr}");
    }
}
