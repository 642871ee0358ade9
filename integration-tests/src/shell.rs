//! One user's commands on one node of a sandbox.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{Job, Jsdl, Output, Sandbox, mpi_program, run};

#[derive(Clone)]
pub struct Shell<'a> {
    sandbox: &'a Sandbox,
    user: String,
    host: Option<String>,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(sandbox: &'a Sandbox, user: &str) -> Self {
        Self { sandbox, user: user.into(), host: None }
    }

    /// Instead of the front node.
    pub fn on(&self, host: &str) -> Self {
        Self { host: Some(host.into()), ..self.clone() }
    }

    /// It starts in the user's home.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = self.sandbox.command("exec");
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
        Job::new(self.clone(), id.to_string())
    }
}
