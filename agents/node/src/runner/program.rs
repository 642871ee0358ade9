//! The words that start a payload: `[mpiexec -n N] [prlimit LIMITS --] PROGRAM [SCRIPT] ARGUMENTS`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use topcluster_model::escaping::unescape;
use topcluster_model::setup::Spmd;
use topcluster_protocol::node::{Launch, Peer};

use crate::error::{Cannot, Doing};

/// Returns the job's nodes, with `cores` set to the number of processes on each.
pub(super) fn slots(launch: &Launch) -> Vec<Peer> {
    let Spmd { per_host, threads, .. } = launch.payload.setup.spmd.unwrap_or_default();
    let processes = |peer: &Peer| per_host.unwrap_or(peer.cores / threads.unwrap_or(1).max(1));
    launch.peers.iter().map(|it| Peer { cores: processes(it).max(1), ..it.clone() }).collect()
}

pub(super) fn words(
    launch: &Launch,
    staged_executable: Option<PathBuf>,
    private: &Path,
) -> Result<Vec<OsString>, Cannot> {
    let (payload, setup) = (&launch.payload, &launch.payload.setup);
    let mut words: Vec<OsString> = Vec::new();
    if let Some(spmd) = setup.spmd {
        let all = spmd.processes.unwrap_or_else(|| slots(launch).iter().map(|it| it.cores).sum());
        words.extend(["mpiexec".into(), "-n".into(), all.to_string().into()]);
    }
    if !setup.limits.is_empty() {
        let limits = setup.limits.iter().map(|(option, most)| format!("--{option}={most}").into());
        words.extend(["prlimit".into()].into_iter().chain(limits).chain(["--".into()]));
    }
    words.push(staged_executable.map_or_else(|| (&payload.executable).into(), Into::into));
    if let Some(script) = setup.script.as_ref().filter(|_| setup.terminal.is_none()) {
        let path = private.join("script");
        fs::write(&path, unescape(&script.text).as_encoded_bytes())
            .doing("write the job's script")?;
        words.extend(script.interpreter_option.iter().map(Into::into).chain([path.into()]));
    }
    words.extend(payload.arguments.iter().map(Into::into));
    Ok(words)
}
