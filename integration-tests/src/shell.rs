//! One user's commands on one node of a sandbox, and the jobs that they submit.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::document::Jsdl;
use crate::mpi::mpi_program;
use crate::process::{Output, run, sandbox_command};
use crate::wait::{eventually, wait_until};

#[derive(Clone)]
pub struct Shell<'a> {
    sandbox: &'a Path,
    user: String,
    host: Option<String>,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(sandbox: &'a Path, user: &str) -> Self {
        Self { sandbox, user: user.into(), host: None }
    }

    /// The same user on a host, instead of the front node.
    pub fn on(&self, host: &str) -> Self {
        Self { host: Some(host.into()), ..self.clone() }
    }

    /// The command starts in the user's home.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = sandbox_command("exec", self.sandbox);
        command.args(["--user", &self.user]);
        command.args(self.host.iter().flat_map(|host| ["--host", host]));
        command.args(["--", "sh", "-c", r#"cd && exec "$@""#, "sh"]).args(words);
        command
    }

    pub fn run(&self, words: &[&str]) -> Output {
        run(&mut self.command(words), b"")
    }

    /// The output of a script, which must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(&["sh", "-ec", script]).text()
    }

    #[track_caller]
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let script = r#"mkdir -p "$(dirname "$1")" && cat >"$1""#;
        run(&mut self.command(&["sh", "-c", script, "sh", path]), contents.as_ref()).assert_code(0);
    }

    /// Puts a C file of the checkout, compiled, into the home under the file's stem.
    #[track_caller]
    pub fn install_mpi_program(&self, source: &str) {
        let name = Path::new(source).file_stem().unwrap().to_str().unwrap();
        self.write(name, mpi_program(source));
        self.run(&["chmod", "+x", name]).assert_code(0);
    }

    pub fn topcluster(&self, arguments: &[&str]) -> Output {
        self.run(&[&["topcluster"], arguments].concat())
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        self.topcluster(&[&["--json"], arguments].concat()).json()
    }

    /// Saves the document as `job.jsdl`, and submits that.
    #[track_caller]
    pub fn try_submit(&self, document: &Jsdl) -> Output {
        self.try_submit_with(document, &[])
    }

    #[track_caller]
    pub fn try_submit_with(&self, document: &Jsdl, options: &[&str]) -> Output {
        self.write("job.jsdl", document.to_string());
        self.topcluster(&[&["submit", "job.jsdl", "--json"], options].concat())
    }

    #[track_caller]
    pub fn submit_with(&self, document: &Jsdl, options: &[&str]) -> Job<'a> {
        self.job(&self.try_submit_with(document, options).json()["id"])
    }

    #[track_caller]
    pub fn submit(&self, document: &Jsdl) -> Job<'a> {
        self.submit_with(document, &[])
    }

    /// Saves the lines as `job.sh`, and submits that.
    #[track_caller]
    pub fn submit_script(&self, lines: &str, options: &[&str]) -> Job<'a> {
        self.write("job.sh", format!("#!/bin/bash\n{lines}\n"));
        self.job(&self.json(&[&["submit", "job.sh"], options].concat())["id"])
    }

    /// The job with this id, as this user sees it.
    pub fn job(&self, id: &Value) -> Job<'a> {
        Job { shell: self.clone(), id: id.to_string() }
    }
}

/// A submitted job, as its owner follows it.
pub struct Job<'a> {
    shell: Shell<'a>,
    pub id: String,
}

impl Job<'_> {
    #[track_caller]
    pub fn status(&self) -> Value {
        self.shell.json(&["status", &self.id])
    }

    /// Waits for the first status for which `holds` is true. The job must not end before that.
    #[track_caller]
    pub fn reach(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let status = eventually(what, || {
            Some(self.status()).filter(|status| holds(status) || has_ended(status))
        });
        assert!(holds(&status), "the job ended before {what}: {status:#}\n{}", self.all_output());
        status
    }

    #[track_caller]
    pub fn running(&self) -> Value {
        self.reach("its start", |status| status["state"] == "running")
    }

    #[track_caller]
    pub fn ended(&self) -> Value {
        self.shell.topcluster(&["wait", &self.id]);
        self.reach("its end", has_ended)
    }

    #[track_caller]
    pub fn completed(&self) -> Value {
        let status = self.ended();
        assert_eq!(status["state"], "completed", "{status:#}\n{}", self.all_output());
        status
    }

    /// Standard output so far.
    #[track_caller]
    pub fn output(&self) -> String {
        self.shell.topcluster(&["logs", &self.id]).text()
    }

    /// Standard output, once the job has completed.
    #[track_caller]
    pub fn result(&self) -> String {
        self.completed();
        self.output()
    }

    #[track_caller]
    pub fn await_output(&self, text: &str) {
        wait_until(text, || self.output().contains(text));
    }

    #[track_caller]
    pub fn cancel(&self) -> Value {
        self.shell.json(&["cancel", &self.id])
    }

    #[track_caller]
    pub fn explanation(&self) -> String {
        self.shell.topcluster(&["explain", &self.id]).text()
    }

    fn all_output(&self) -> String {
        self.shell.topcluster(&["logs", &self.id, "--json"]).stdout
    }
}

fn has_ended(status: &Value) -> bool {
    ["completed", "failed", "cancelled"].iter().any(|state| status["state"] == *state)
}
