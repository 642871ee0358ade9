//! What the scheduler would do around a batch script: its variables, the names of its files, and
//! the signal before its time is up.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;
use topcluster_model::NodeKind;
use topcluster_model::setup::{Dialect, TimeWarning};
use topcluster_protocol::node::{Launch, Payload};

use crate::processes::{Spared, descendants};
use crate::remote::Toolkit;
use crate::steps::Environment;

/// They describe the node or what the scheduler gave on it, not the submitter.
const NOT_INHERITED: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ENVIRONMENT",
    "HOSTNAME",
];
/// The programs that start parallel steps, and pass a signal on to them.
const LAUNCHERS: [&str; 4] = ["srun", "mpiexec", "mpirun", "prterun"];
/// What Slurm writes for `%a` outside an array.
const NO_INDEX: &str = "4294967294";

fn id_variable(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Slurm => "SLURM_JOB_ID",
        Dialect::Pbs => "PBS_JOBID",
    }
}

/// Returns whether the script's scheduler is absent from this node, so that we speak for it.
pub(super) fn add_variables(
    launch: &Launch,
    toolkit: &Toolkit,
    environment: &mut Environment,
) -> bool {
    let Some(script) = &launch.payload.setup.script else { return false };
    let Some(here) = launch.members.get(launch.rank as usize) else { return false };
    let is_imitated = !environment.contains_key(std::ffi::OsStr::new(id_variable(script.dialect)));
    let holds_here = |(name, value): &&(String, String)| match name.as_str() {
        "TMPDIR" => script.dialect == Dialect::Slurm && Path::new(value).is_dir(),
        "SHELL" => here.kind == NodeKind::Physical || Path::new(value).exists(),
        name => !NOT_INHERITED.contains(&name),
    };
    environment.extend(
        script.inherited.iter().filter(holds_here).map(|(name, value)| (name.into(), value.into())),
    );
    let list = |each: fn(&topcluster_protocol::node::Member) -> String| {
        launch.members.iter().map(each).collect::<Vec<_>>().join(",")
    };
    let (nodes, names) = (launch.members.len().to_string(), list(|member| member.name.clone()));
    let layout = match script.dialect {
        Dialect::Slurm => vec![
            ("SLURM_JOB_NODELIST", names.clone()),
            ("SLURM_NODELIST", names),
            ("SLURM_JOB_NUM_NODES", nodes.clone()),
            ("SLURM_NNODES", nodes),
            ("SLURM_JOB_CPUS_PER_NODE", list(|member| member.cores.to_string())),
            ("SLURM_CPUS_ON_NODE", here.cores.to_string()),
            ("SLURMD_NODENAME", here.name.clone()),
            ("SLURM_NODEID", launch.rank.to_string()),
            ("SLURM_PROCID", "0".into()),
            ("SLURM_LOCALID", "0".into()),
        ],
        Dialect::Pbs => vec![
            ("PBS_NODEFILE", toolkit.host_file.to_string_lossy().into()),
            ("PBS_NODENUM", launch.rank.to_string()),
            ("PBS_ENVIRONMENT", "PBS_BATCH".into()),
        ],
    };
    let fallbacks = script.fallbacks.iter().map(|(name, value)| (name.as_str(), value.clone()));
    for (name, value) in fallbacks.chain(layout) {
        environment.entry(name.into()).or_insert(value.into());
    }
    environment.entry("TMPDIR".into()).or_insert("/tmp".into());
    is_imitated
}

/// Replaces the patterns in the names of a script's input and output.
pub(super) fn name_files(payload: &mut Payload, node_name: &str, environment: &Environment) {
    let Some(dialect) = payload.setup.script.as_ref().map(|script| script.dialect) else { return };
    let variable = |name: &str| environment.get(std::ffi::OsStr::new(name))?.to_str();
    let id = variable(id_variable(dialect)).and_then(|id| id.split('.').next());
    let value = |letter| match letter {
        '%' => Some("%"),
        'A' => variable("SLURM_ARRAY_JOB_ID").or(variable("PBS_ARRAY_ID")).or(id),
        'a' => variable("TOPCLUSTER_ARRAY_INDEX").or(Some(NO_INDEX)),
        'j' | 'J' => id,
        'N' => Some(node_name),
        'n' | 't' => Some("0"),
        's' => Some("batch"),
        'u' => variable("USER"),
        'x' if dialect == Dialect::Pbs => variable("PBS_JOBNAME"),
        'x' => variable("SLURM_JOB_NAME"),
        _ => None,
    };
    for path in [&mut payload.input, &mut payload.output, &mut payload.error].into_iter().flatten()
    {
        let pattern = path.to_string_lossy();
        *path = PathBuf::from(match dialect == Dialect::Slurm && pattern.contains('\\') {
            true => pattern.replace('\\', ""),
            false => expand(&pattern, value),
        });
    }
}

/// `%4j` pads a number with zeros.
fn expand<'a>(mut pattern: &str, value: impl Fn(char) -> Option<&'a str>) -> String {
    let mut name = String::new();
    while let Some((before, rest)) = pattern.split_once('%') {
        let (digits, after) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        name += before;
        match after.chars().next().and_then(|letter| Some((letter, value(letter)?))) {
            Some((letter, text)) => {
                let width =
                    if "AaJjnt".contains(letter) { digits.parse().unwrap_or(0).min(10) } else { 0 };
                name += &format!("{text:0>width$}");
                pattern = &after[1..];
            }
            None => {
                name.push('%');
                pattern = rest;
            }
        }
    }
    name + pattern
}

/// Sends the signal that the script asked for, when it is due.
pub(super) async fn warn_in_time(
    warning: TimeWarning,
    wall_time: Duration,
    script: Pid,
    daemons: &Spared,
) {
    tokio::time::sleep(wall_time.saturating_sub(warning.ahead)).await;
    let is_launcher = |pid: &Pid| {
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        LAUNCHERS.iter().any(|launcher| name.starts_with(launcher))
    };
    let receivers = match warning.to_script {
        true => vec![script],
        false => {
            // srun has a helper of its own name, and Hydra starts one.
            let all = descendants(daemons).into_iter();
            let outermost = all.filter(|it| is_launcher(&it.pid) && !is_launcher(&it.parent));
            outermost.map(|process| process.pid).collect()
        }
    };
    for pid in receivers {
        // SAFETY: no memory is involved. nix has no name for a real-time signal.
        unsafe { libc::kill(pid.as_raw(), warning.signal.into()) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_are_expanded_once_and_as_sbatch_does() {
        let value = |letter| {
            [('%', "%"), ('j', "12"), ('x', "50%j")].iter().find(|it| it.0 == letter).map(|it| it.1)
        };
        assert_eq!(super::expand("%x-%4j.%%j %é%", value), "50%j-0012.%j %é%");
    }
}
