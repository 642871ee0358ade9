use serde_json::Value;
use topcluster_integration_tests::{Job, Sandbox, Shell, eventually, wait_until};

/// Appends a chain of digests to the file `$LOG`, and prints it too. Each link depends on the last,
/// so a lost or repeated step shows in all later ones. It ends after `$STEPS`, or once `end` exists.
const CHAIN: &str = r#"exec 3>>"$LOG"; flock -n 3 || exit
until ((++step > STEPS)) || [ -e end ]; do
    link=$(md5sum <<<"$link"); echo $step $link >&3; echo $step $link; sleep $PAUSE
done"#;

#[derive(Clone, Copy, Debug)]
pub(super) enum Door {
    Submit,
    Sbatch,
}

impl Door {
    /// The job prints to `NAME.out`, and has `NAME.log` in `$LOG`.
    #[track_caller]
    pub(super) fn submit<'a>(
        self,
        user: &Shell<'a>,
        name: &str,
        options: &str,
        script: &str,
    ) -> Job<'a> {
        let directives = format!("#SBATCH --resumable --output={name}.out {options}");
        user.write(name, format!("#!/bin/bash\n{directives}\nLOG={name}.log\n{script}\n"));
        let status = match self {
            Self::Submit => user.json(&["submit", name]),
            Self::Sbatch => {
                let id =
                    format!("scheduler={}", user.sh(&format!("sbatch --parsable {name}")).trim());
                eventually("its adoption", || {
                    let status = user.topcluster(&["status", "--json", &id]);
                    let complaints = user.run(&["cat", &format!("{name}.out")]).stdout;
                    assert!(
                        status.code == Some(0) || !complaints.contains("topcluster: "),
                        "{complaints}"
                    );
                    (status.code == Some(0)).then(|| status.json())
                })
            }
        };
        user.job(&status["id"])
    }
}

pub(super) fn chain(steps: usize, pause: f32) -> String {
    format!("STEPS={steps} PAUSE={pause}\n{CHAIN}")
}

/// What the chain is when nothing interrupts it.
pub(super) fn uninterrupted(user: &Shell, steps: usize) -> String {
    user.run(&["bash", "-c", &format!("cd $(mktemp -d); LOG=log {}", chain(steps, 0.0))]).text()
}

#[track_caller]
pub(super) fn await_line(user: &Shell, file: &str, line: &str) {
    wait_until(line, || user.run(&["cat", file]).stdout.contains(line));
}

/// Waits until the job runs after so many checkpoints, and gives its hosts.
#[track_caller]
pub(super) fn hosts_after(job: &Job, checkpoints: u64) -> Vec<String> {
    let status = job.reach("its next allocation", |status| {
        assert_ne!(status["state"], "checkpointed", "{status:#}");
        status["state"] == "running" && status["checkpoints"] == checkpoints
    });
    hosts_in(&status)
}

pub(super) fn hosts_in(status: &Value) -> Vec<String> {
    status["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["host"].as_str().unwrap().into())
        .collect()
}

#[track_caller]
pub(super) fn assert_no_checkpoint_is_left(site: &Sandbox) {
    wait_until("the checkpoints to go", || {
        site.root().sh("find /home -path '*/.topcluster/checkpoints/*'").is_empty()
    });
    site.assert_nothing_is_left();
}
