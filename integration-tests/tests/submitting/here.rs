//! A directory of this machine in which a user types `topcluster run`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use topcluster_integration_tests::{Output, run, topcluster};

pub(crate) struct Here(TempDir);

impl Here {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// With no proxy or scheduler in its environment.
    pub(crate) fn command(&self, job: &impl ToString) -> Command {
        let mut command = topcluster();
        self.write("job", job.to_string());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.0.path());
        command.current_dir(&self.0).args(["run", "job"]);
        command
    }

    pub(crate) fn run(&self, job: &impl ToString) -> Output {
        run(&mut self.command(job), b"")
    }
}

/// A `DataStaging` element.
pub(crate) fn staged(name: &str, from: &str, to: &str, more: &str) -> String {
    let end = |(end, uri): (&str, &str)| format!("<{end}><URI>{uri}</URI></{end}>");
    let ends = [("Source", from), ("Target", to)].into_iter().filter(|(_, uri)| !uri.is_empty());
    let ends: String = ends.map(end).collect();
    format!("<DataStaging><FileName>{name}</FileName>{ends}{more}</DataStaging>")
}
