//! A submitted job, as its owner follows it.

use serde_json::Value;

use crate::{Shell, eventually, wait_until};

pub struct Job<'a> {
    shell: Shell<'a>,
    pub id: String,
}

impl<'a> Job<'a> {
    pub(crate) fn new(shell: Shell<'a>, id: String) -> Self {
        Self { shell, id }
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.shell.json(&["status", &self.id])
    }

    /// The first status that `holds`. The job must not end before that.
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
