//! What one run of a case leaves behind, as lines that can be compared.

use std::collections::BTreeSet;
use std::sync::RwLock;

use serde_json::Value;
use topcluster_integration_tests::{Sandbox, Shell, eventually, wait_until};

use super::case::{Case, Way};

/// Variables whose values differ from one job to the next, so that only their presence counts.
const OF_ONE_JOB: &str = "SLURM_JOB_ID SLURM_JOBID SLURM_ARRAY_JOB_ID SLURM_JOB_NODELIST \
    SLURM_NODELIST SLURMD_NODENAME SLURM_TOPOLOGY_ADDR SLURM_TASK_PID SLURM_JOB_START_TIME \
    SLURM_JOB_END_TIME SLURM_NODE_ALIASES SLURM_JOB_GPUS";
/// Of `scontrol show job`.
const ALLOCATION: &str = "JobName Account QOS Partition Nice JobState ExitCode NumNodes NumCPUs \
    NumTasks CPUs/Task NtasksPerN:B:S:C ReqB:S:C:T MinCPUsNode MinTmpDiskNode Features Licenses \
    OverSubscribe Contiguous CoreSpec Reservation MailUser MailType TresPerJob TresPerNode";
/// A VM's placeholder has more of these, for the VM itself.
const PADDED: &str = "TimeLimit MinMemoryNode MinMemoryCPU";
const ACCOUNTING: &str = "JobName,User,Account,QOS,Partition,AllocCPUS,NNodes,State";

pub(super) enum Observation {
    Skipped,
    /// With the message. Nothing has run.
    Refused(String),
    Ran(BTreeSet<String>),
}

struct Run<'a> {
    alice: Shell<'a>,
    case: &'a Case,
    way: Way,
    directory: String,
}

impl Observation {
    pub(super) fn of(site: &Sandbox, case: &Case, way: Way) -> Self {
        if !case.runs(way) {
            return Self::Skipped;
        }
        static HOSTS: RwLock<()> = RwLock::new(());
        let _alone = case.needs_idle_hosts.then(|| HOSTS.write());
        let _together = (!case.needs_idle_hosts).then(|| HOSTS.read());
        let directory = format!("/home/alice/{}/{way:?}", case.name);
        Run { alice: site.alice(), case, way, directory }.observe()
    }

    /// What the case expects of `sbatch`, and did not get.
    pub(super) fn lacks(&self, case: &Case) -> Vec<String> {
        let all = self.to_text();
        let missing = case.shows.iter().filter(|text| !all.contains(**text));
        missing.map(|text| format!("there is no {text:?} in\n{all}")).collect()
    }

    pub(super) fn differences(&self, plain: &Self, case: &Case, way: Way) -> Vec<String> {
        match (plain, self, case.refusal(way)) {
            (_, Self::Skipped, _) | (Self::Refused(_), Self::Refused(_), _) => Vec::new(),
            (_, Self::Refused(message), Some(words)) if message.contains(words) => Vec::new(),
            (Self::Ran(plain), Self::Ran(ours), None) => {
                let is_padded = |line: &&String| {
                    PADDED.split(' ').any(|key| line.starts_with(&format!("allocation {key}=")))
                };
                let only = |sign, one: &BTreeSet<String>, other| {
                    let lines = one
                        .difference(other)
                        .filter(|it| !way.is_vm() || way.is_sbatch() || !is_padded(it));
                    Vec::from_iter(lines.map(|line| format!("{sign} {line}")))
                };
                [only('-', plain, ours), only('+', ours, plain)].concat()
            }
            _ => vec![format!("- {}", plain.to_text()), format!("+ {}", self.to_text())],
        }
    }

    fn to_text(&self) -> String {
        match self {
            Self::Skipped => String::new(),
            Self::Refused(message) => format!("refused: {message}"),
            Self::Ran(lines) => Vec::from_iter(lines.iter().cloned()).join("\n"),
        }
    }
}

impl Run<'_> {
    fn observe(&self) -> Observation {
        let Self { alice, case, way, directory } = self;
        alice.write(&format!("{directory}.d/job.sh"), case.text());
        let (before, submit) = (case.before, way.submit_command());
        let script =
            format!("mkdir {directory}; cd {directory}\n{before}\n{submit} {directory}.d/job.sh");
        let submitted = alice.run(&["bash", "-ec", &script]);
        if submitted.code != Some(0) {
            return Observation::Refused(submitted.stderr);
        }
        let answer: Value = serde_json::from_str(&submitted.stdout).unwrap();
        let job = (!way.is_sbatch()).then(|| alice.job(&answer["id"]));
        let slurms_id = || match &job {
            Some(job) => job.status()["placeholder"].as_str().map(String::from),
            None => Some(answer.to_string()),
        };
        if case.is_held {
            self.release(&answer, job.is_some());
        }
        if !case.meanwhile.is_empty() {
            let ready = format!("{directory}/ready");
            wait_until(&ready, || alice.run(&["test", "-e", &ready]).code == Some(0));
            let cancel = job.as_ref().map_or("scancel $id".into(), |job| {
                format!("topcluster cancel --no-wait {}", job.id)
            });
            let (id, meanwhile) = (slurms_id().unwrap(), case.meanwhile);
            alice.sh(&format!("cd {directory}; id={id}; cancel() {{ {cancel}; }}\n{meanwhile}"));
        }
        let status = job.as_ref().map(|job| job.ended());
        let id = slurms_id();
        if let Some(id) = &id {
            let listed = || alice.run(&["squeue", "--noheader", "--jobs", id]).stdout;
            wait_until(case.name, || listed().is_empty());
        }
        let mut lines = self.files();
        if !lines.iter().any(|line| line.contains(".variables")) {
            let detail = status.map(|status| status["detail"].to_string());
            return Observation::Refused(detail.unwrap_or(Vec::from_iter(lines).join("\n")));
        }
        // An array's members have no allocation in common.
        if let Some(id) = id.filter(|_| !lines.iter().any(|it| it.contains("SLURM_ARRAY_TASK_ID")))
        {
            let allocation = self.allocation(&id);
            lines.insert(format!("ended {}", outcome(&allocation, status.as_ref())));
            lines.extend(allocation.into_iter().chain([self.accounting(&id)]));
        }
        Observation::Ran(lines)
    }

    fn release(&self, answer: &Value, is_ours: bool) {
        let (id, show, release) = match is_ours {
            true => (&answer["id"], "topcluster status", "topcluster release"),
            false => (answer, "squeue --jobs", "scontrol release"),
        };
        self.alice.sh(&format!("{show} {id} | grep -i held; {release} {id}"));
    }

    fn files(&self) -> BTreeSet<String> {
        // Of Slurm's remarks in the output, only the cause of a job's end is compared.
        let listing = self.alice.sh(&format!(
            r#"cd {}; export LC_ALL=C; {{
            find . -mindepth 1 -printf 'file %P %y %m\n'
            find . -name .variables -exec sed 's/^/.variables /' {{}} +
            find . -type f ! -name .variables | while read -r file; do
                grep -av '^\(\[.*\] error: \*\*\*\|slurmstepd.*: error: \|topcluster: \*\*\*\)' "$file" | grep -aHn --label="$file" '' || :
                grep -aoH 'DUE [tT][oO] [A-Z ]*\*\*\*' "$file" || :
            done; }} | sed -E 's/slurm-[0-9]+/slurm-ID/' | cat -v"#,
            self.directory
        ));
        let general = |line: &str| {
            let variable = line.strip_prefix(".variables ").and_then(|it| it.split_once('='));
            match variable.filter(|(name, _)| OF_ONE_JOB.split(' ').any(|it| it == *name)) {
                Some((name, _)) => format!(".variables {name}"),
                // It follows the list of nodes, and Slurm lists registered guests in an order of its own.
                None if line.contains(" SLURM_JOB_CPUS_PER_NODE=") => {
                    let mut parts = Vec::from_iter(line.split(['=', ',']));
                    parts[1..].sort_unstable();
                    format!("{}={}", parts[0], parts[1..].join(","))
                }
                None => line.replace(&self.directory, "DIRECTORY"),
            }
        };
        listing.lines().map(general).collect()
    }

    fn allocation(&self, id: &str) -> Vec<String> {
        let shown = self.alice.run(&["scontrol", "--oneliner", "show", "job", id]).text();
        let is_compared = |pair: &&str| {
            let key = pair.split_once('=').map(|(key, _)| key);
            [ALLOCATION, PADDED, self.case.compares]
                .iter()
                .flat_map(|it| it.split(' '))
                .any(|it| Some(it) == key)
        };
        let pairs = Vec::from_iter(shown.split_whitespace().filter(is_compared));
        // How the script died when Slurm ended it depends on a race between its processes.
        let has_exited =
            ["JobState=COMPLETED", "JobState=FAILED"].iter().any(|it| pairs.contains(it));
        let pairs = pairs.iter().filter(|pair| has_exited || !pair.starts_with("ExitCode="));
        // The backfill scheduler writes a year in place of no limit.
        pairs
            .map(|pair| format!("allocation {pair}").replace("365-00:00:00", "UNLIMITED"))
            .collect()
    }

    fn accounting(&self, id: &str) -> String {
        eventually("the job's record", || {
            let record = self.alice.sh(&format!("sacct -nXP -j {id} -o {ACCOUNTING}"));
            // If a job's end reaches slurmdbd before its start, the record is first a stub.
            let is_final = !record.is_empty()
                && !["PENDING", "RUNNING", "|Unknown|"].iter().any(|it| record.contains(it));
            is_final.then(|| format!("accounting {}", record.trim()))
        })
    }
}

/// What the user is told: by our `status`, or else by Slurm.
fn outcome(allocation: &[String], status: Option<&Value>) -> String {
    let field =
        |key| allocation.iter().find_map(|it| it.strip_prefix(&format!("allocation {key}=")));
    let Some(status) = status else {
        let code = field("ExitCode").and_then(|it| it.split_once(':')).map(|pair| match pair {
            (code, "0") => code.parse().unwrap(),
            (_, signal) => 128 + signal.parse::<u8>().unwrap(),
        });
        return match field("JobState").unwrap() {
            "COMPLETED" => "completed 0".into(),
            "CANCELLED" => "cancelled".into(),
            _ => format!("failed {}", code.unwrap_or(124)),
        };
    };
    match status["state"].as_str().unwrap() {
        "cancelled" => "cancelled".into(),
        state => format!("{state} {}", status["exit_code"]),
    }
}
