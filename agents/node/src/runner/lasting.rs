//! The script of a resumable job that the scheduler started, which outlives the `exec` that
//! brought it.
//!
//! It writes to the job's files itself, through the shared directories, so no output is ever on
//! its way when the VM is saved. Each allocation's `exec` only waits for it and passes on signals.

use std::fs::File;
use std::process::Command;
use std::sync::Arc;

use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::sync::watch;
use topcluster_model::Exit;
use topcluster_protocol::node::{Call, ShareReply, SharedPath};

use super::error::JobError;
use super::node::Node;
use super::signals::{TERM, await_launchers, signal_launchers};
use crate::error::Doing;
use crate::processes::{self, LINGER, Spared};
use crate::remote::StreamFiles;

#[derive(Clone)]
pub(super) struct Lasting {
    pub(super) pid: Pid,
    exit: watch::Receiver<Option<Exit>>,
}

impl Lasting {
    pub(super) async fn start(
        node: &Arc<Node>,
        (mut command, script): (Command, Option<TempDir>),
        files: &StreamFiles,
    ) -> Result<Self, JobError> {
        let paths = files.iter().map(|path| SharedPath { path: path.clone(), is_file: true });
        let refusals = node.uplink.ask::<ShareReply>(Call::Share(paths.collect())).await;
        let mut refusals = files.iter().zip(refusals.doing("get the job's files")?);
        if let Some((path, refusal)) = refusals.find_map(|(path, it)| Some((path, it?))) {
            return Err(JobError::NotShared(path.into(), refusal));
        }
        let [input, output, error] = files;
        let append = |path| File::options().append(true).open(path);
        let spawn = || {
            command.stdin(File::open(input)?).stdout(append(output)?).stderr(append(error)?);
            node.processes.spawn(command)
        };
        let (child, ended) = spawn().doing("start the job's script").map_err(JobError::JobFault)?;
        let (pid, (tell, exit)) = (Pid::from_raw(child.id().cast_signed()), watch::channel(None));
        let (node, mut step_signals) = (node.clone(), node.step_signals.subscribe());
        tokio::spawn(async move {
            let (mut ended, nobody) = (std::pin::pin!(ended), Spared::default());
            let mut was_ended = false;
            let exit = loop {
                let signal = tokio::select! {
                    exit = &mut ended => break exit,
                    Ok(signal) = step_signals.recv() => signal,
                    () = node.signalled(), if !was_ended => {
                        was_ended = true;
                        TERM
                    }
                };
                signal_launchers(signal, &nobody, true);
            };
            // As under Slurm, the steps of a job that is being ended have their time.
            if !was_ended && exit == Exit::Signal(TERM) {
                was_ended = true;
                signal_launchers(TERM, &nobody, true);
            }
            if was_ended {
                await_launchers(pid, node.kill_wait()).await;
            }
            node.processes.gone_within(LINGER, &nobody).await;
            processes::kill_session(pid);
            drop(script);
            tell.send_replace(Some(exit));
        });
        Ok(Self { pid, exit })
    }

    pub(super) async fn exit(mut self) -> Exit {
        let exit = self.exit.wait_for(Option::is_some).await;
        exit.ok().and_then(|exit| *exit).unwrap_or(Exit::Code(1))
    }
}
