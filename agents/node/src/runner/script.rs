//! The variables that a scheduler would give a batch script. Each layer overrides the one before:
//!
//! 1. the allocation's own, which may be those of a login,
//! 2. the submitter's,
//! 3. the scheduler's, or ours in their forms if the site has another scheduler,
//! 4. in a guest, those that name the job's nodes and its inner job; on a host, the
//!    `TaskProlog`'s.

use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::Stdio;
use std::time::UNIX_EPOCH;

use nix::unistd::{AccessFlags, access};
use topcluster_model::escaping::unescape;
use topcluster_model::setup::Script;
use topcluster_model::{NodeKind, SchedulerKind};
use topcluster_protocol::allocation::Allocation;
use topcluster_protocol::node::{Launch, Peer};

use super::layout::{self, Layout};
use crate::processes::Processes;
use crate::remote::RshFiles;
use crate::steps::{Environment, ExecContext};

/// These describe the node or its share of the allocation, so the submitter's values are dropped.
const NOT_INHERITED: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ENVIRONMENT",
    "HOSTNAME",
];
/// By these, the commands in a registered guest find the inner job and its nodes.
const SLURMS_INNER_JOB: [&str; 9] = [
    "SLURM_JOB_ID",
    "SLURM_JOBID",
    "SLURM_JOB_NODELIST",
    "SLURM_NODELIST",
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_NODE_ALIASES",
    "SLURM_WORKING_CLUSTER",
    "SLURM_STEPMGR",
    "SLURM_CONF",
];

fn is_schedulers(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b"SLURM") || name.starts_with(b"PBS_") || name == b"ENVIRONMENT"
}

/// `environment` starts as the runner's own. Returns whether the script's scheduler is absent from
/// this node, so that we imitate it.
pub(super) fn add_variables(
    launch: &Launch,
    allocation: &Allocation,
    rsh_files: &RshFiles,
    environment: &mut Environment,
) -> bool {
    let Some(script) = &launch.payload.setup.script else { return false };
    let Some(here) = launch.peers.get(launch.rank as usize) else { return false };
    let id = OsStr::new(script.dialect.id_variable());
    let is_imitated = !environment.contains_key(id);
    let inner_job = environment.clone();
    environment.retain(|name, _| !is_schedulers(name));
    let (mut schedulers, own): (Environment, Environment) =
        allocation.variables.iter().cloned().partition(|(name, _)| is_schedulers(name));
    if here.kind == NodeKind::Virtual && launch.rank > 0 {
        // They describe the keepers' step, which a guest's processes are no part of.
        schedulers.clear();
    }
    // This value is the placeholder's. The script's own comes with the payload.
    schedulers.remove(OsStr::new("SLURM_EXPORT_ENV"));

    let inherited = script.inherited.iter().filter(|(name, _)| !NOT_INHERITED.contains(&&**name));
    let inherited = inherited.map(|(name, value)| (unescape(name), unescape(value)));
    let is_valid_here =
        |(name, value): &(OsString, OsString)| is_valid_here(script, here, name, value);
    environment.extend(own.into_iter().chain(inherited).filter(is_valid_here));

    let layout = Layout::of(launch, allocation);
    let mut ours = Vec::new();
    let is_native = schedulers.contains_key(id);
    if !is_native {
        ours.extend(script.fallbacks.iter().map(|(name, value)| (name.as_str(), value.clone())));
    }
    if !is_native || here.kind == NodeKind::Virtual {
        match script.dialect {
            SchedulerKind::Slurm => ours.extend(slurms_nodes(launch, here, &layout, is_native)),
            SchedulerKind::Pbs if !is_imitated && is_native => {}
            SchedulerKind::Pbs => ours.extend([
                ("PBS_NODEFILE", rsh_files.task_file.to_string_lossy().into()),
                ("PBS_NODENUM", launch.rank.to_string()),
                ("PBS_ENVIRONMENT", "PBS_BATCH".into()),
            ]),
        }
    }
    environment.extend(schedulers);
    environment.extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
    if launch.awaits_inner_job {
        for name in SLURMS_INNER_JOB {
            environment.remove(OsStr::new(name));
        }
        environment.extend(inner_job.into_iter().filter(|(name, _)| {
            SLURMS_INNER_JOB.iter().any(|it| name == it)
                || name.as_encoded_bytes().starts_with(b"PBS_")
        }));
    }
    discount_padding(script, environment);
    environment.entry("TMPDIR".into()).or_insert("/tmp".into());
    is_imitated
}

/// Takes the time that a placeholder was given for preparing out of `SLURM_JOB_END_TIME`.
fn discount_padding(script: &Script, environment: &mut Environment) {
    let Some(end) = environment.get_mut(OsStr::new("SLURM_JOB_END_TIME")) else { return };
    let own = script.wall_time.zip(UNIX_EPOCH.elapsed().ok()).map(|(time, now)| time + now);
    let slurms = end.to_str().and_then(|seconds| seconds.parse::<u64>().ok());
    if let Some((own, slurms)) = own.zip(slurms) {
        *end = slurms.min(own.as_secs()).to_string().into();
    }
}

fn is_valid_here(script: &Script, here: &Peer, name: &OsStr, value: &OsStr) -> bool {
    match name.to_str() {
        Some("TMPDIR") => {
            script.dialect == SchedulerKind::Slurm && is_usable_as_tmpdir(value.as_ref())
        }
        Some("SHELL") => here.kind == NodeKind::Physical || Path::new(value).exists(),
        _ => true,
    }
}

/// Like Slurm, this makes the directory, but not its parents.
pub(super) fn is_usable_as_tmpdir(path: &Path) -> bool {
    let _ = DirBuilder::new().mode(0o700).create(path);
    path.is_dir() && access(path, AccessFlags::W_OK | AccessFlags::X_OK).is_ok()
}

/// `is_native` means that Slurm has set the other variables, for the hosts under the job's nodes.
fn slurms_nodes(
    launch: &Launch,
    here: &Peer,
    layout: &Layout,
    is_native: bool,
) -> Vec<(&'static str, String)> {
    let names = Vec::from_iter(launch.peers.iter().map(|peer| &*peer.name)).join(",");
    let nodes = launch.peers.len().to_string();
    let mut variables = vec![
        ("SLURM_JOB_NODELIST", names.clone()),
        ("SLURM_NODELIST", names),
        ("SLURM_JOB_NUM_NODES", nodes.clone()),
        ("SLURM_NNODES", nodes),
        ("SLURM_TASKS_PER_NODE", layout::compress(&layout.tasks)),
        ("SLURMD_NODENAME", here.name.clone()),
        ("SLURM_TOPOLOGY_ADDR", here.name.clone()),
        ("SLURM_TOPOLOGY_ADDR_PATTERN", "node".into()),
        ("HOSTNAME", here.name.clone()),
        ("SLURM_NODEID", launch.rank.to_string()),
        // The runner passes signals on to the script.
        ("SLURM_TASK_PID", std::process::id().to_string()),
    ];
    if !layout.is_slurms {
        let cores = Vec::from_iter(launch.peers.iter().map(|peer| peer.cores));
        variables.push(("SLURM_JOB_CPUS_PER_NODE", layout::compress(&cores)));
        variables.push(("SLURM_CPUS_ON_NODE", here.cores.to_string()));
    }
    if !is_native {
        variables
            .extend(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"].map(|it| (it, "0".into())));
        variables.extend([
            ("SLURM_JOB_UID", nix::unistd::getuid().to_string()),
            ("SLURM_JOB_GID", nix::unistd::getgid().to_string()),
            ("ENVIRONMENT", "BATCH".into()),
        ]);
    }
    variables
}

/// Runs Slurm's `TaskProlog` once more for a script on a host. Slurm ran it for the placeholder,
/// which lacks the submitter's variables. It runs before every task, so sites write it to be
/// repeated. Its status is ignored, since Slurm has already acted on that for the placeholder.
pub(super) async fn apply_task_prolog(
    prolog: &Path,
    context: &mut ExecContext,
    processes: &Processes,
) -> io::Result<()> {
    let (mut output, mut command) = (tempfile::tempfile()?, context.command(prolog));
    command.env("SLURM_SCRIPT_CONTEXT", "prolog_task");
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null());
    processes.spawn(command)?.1.await;
    let mut lines = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut lines)?;
    lines.split(|byte| *byte == b'\n').for_each(|line| obey_prolog(line, &mut context.environment));
    Ok(())
}

fn obey_prolog(line: &[u8], environment: &mut Environment) {
    let word = |bytes: &[u8]| OsStr::from_bytes(bytes.trim_ascii()).to_owned();
    let line = line.trim_ascii_start();
    if let Some(name) = line.strip_prefix(b"unset ") {
        environment.remove(&word(name));
    } else if let Some(pair) = line.strip_prefix(b"export ")
        && let Some(at) = pair.iter().position(|byte| *byte == b'=')
    {
        environment.insert(word(&pair[..at]), OsStr::from_bytes(&pair[at + 1..]).into());
    }
}
