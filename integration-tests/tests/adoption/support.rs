use serde_json::Value;
use topcluster_integration_tests::{Sandbox, Shell, eventually, other_os, wait_until};

/// Prints the node's system in the form of `--os`.
pub(super) const SYSTEM: &str = "(. /etc/os-release; echo $ID-$VERSION_ID)";

pub(super) fn in_vm() -> String {
    format!("--os={}", other_os())
}

/// A job that its owner has given to `sbatch`.
pub(super) struct Batch<'a> {
    shell: Shell<'a>,
    pub(super) id: String,
}

impl<'a> Batch<'a> {
    /// `script` is for bash, unless it has a first line of its own.
    #[track_caller]
    pub(super) fn submit(shell: &Shell<'a>, options: &str, script: &str) -> Self {
        let first_line = if script.starts_with("#!") { "" } else { "#!/bin/bash\n" };
        shell.write("job.sh", format!("{first_line}{script}\n"));
        let id = shell.sh(&format!("sbatch --parsable {options} job.sh")).trim().into();
        Self { shell: shell.clone(), id }
    }

    pub(super) fn output(&self) -> String {
        self.shell.run(&["cat", &format!("slurm-{}.out", self.id)]).stdout
    }

    #[track_caller]
    pub(super) fn await_output(&self, text: &str) {
        wait_until(text, || {
            let has_ended = self.has_ended();
            let output = self.output();
            assert!(output.contains(text) || !has_ended, "there is no {text:?} in\n{output}");
            output.contains(text)
        });
    }

    fn has_ended(&self) -> bool {
        self.shell.run(&["squeue", "--noheader", "--jobs", &self.id]).stdout.is_empty()
    }

    /// Slurm's state and exit code, once the job has ended.
    #[track_caller]
    pub(super) fn end(&self) -> String {
        wait_until("the job's end", || self.has_ended());
        let shown = self.shell.sh(&format!("scontrol show job {}", self.id));
        let field = |key| shown.split_whitespace().find_map(|pair| pair.strip_prefix(key)).unwrap();
        format!("{} {}", field("JobState="), field("ExitCode="))
    }

    #[track_caller]
    pub(super) fn result(&self) -> String {
        assert_eq!(self.end(), "COMPLETED 0:0", "{}", self.output());
        self.output()
    }

    /// Our own record, once it has ended.
    #[track_caller]
    pub(super) fn status(&self) -> Value {
        eventually("our record's end", || {
            let status = self.shell.json(&["status", &format!("scheduler={}", self.id)]);
            ["completed", "failed", "cancelled"]
                .iter()
                .any(|it| status["state"] == *it)
                .then_some(status)
        })
    }
}

pub(super) fn remove_plugin(site: &Sandbox) {
    site.root().sh(": >/etc/slurm/plugstack.conf");
}

#[track_caller]
pub(super) fn assert_no_host_is_drained(site: &Sandbox) {
    assert_eq!(site.root().sh("sinfo --noheader --list-reasons"), "");
}
