//! One step, from its options to its exit code.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Parser;
use tokio::io::duplex;
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use topcluster_model::Exit;
use topcluster_protocol::allocation::Limit;
use topcluster_protocol::router::ENTRANCE_PORT;

use super::cores::{self, beside_rsh};
use super::layout::JobNode;
use super::options::{BadOption, Options, PbsOptions};
use super::pmi::Pmi;
use super::streams::{self, BUFFER_BYTES, Sinks};
use crate::error::{Cannot, Doing};
use crate::limits::{own_limits, raise_file_limit};
use crate::relayed_signals::RelayedSignals;
use crate::remote::{
    self, Caller, HOST_FILE, HandshakeError, Key, PEERS_FILE, Run, Session, TASK_FILE, TaskEnds,
};
use crate::runner::{compress, expand_pattern};
use crate::share::is_shared;
use crate::steps::Environment;

const KILL: u8 = libc::SIGKILL as u8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StepError {
    #[error(transparent)]
    Option(#[from] BadOption),
    #[error("the step asks for nodes or cores that its job does not have")]
    TooLarge,
    #[error("cannot reach {0}: {1}")]
    Unreachable(String, HandshakeError),
    #[error(transparent)]
    System(#[from] Cannot),
}

struct Step {
    command: String,
    options: Options,
    environment: Environment,
    key: Key,
    nodes: Vec<JobNode>,
    addresses: Vec<SocketAddr>,
    /// For the tasks, as they were before this process raised its own.
    limits: Vec<Limit>,
}

pub(in crate::stand_in) async fn run(
    command: &str,
    words: Vec<OsString>,
    environment: Environment,
) -> Result<u8, StepError> {
    let reading = "read the list of the job's nodes";
    let (key, peers) = remote::read_peers(&beside_rsh(&environment, PEERS_FILE)).doing(reading)?;
    // Both files have a node's address on a line for each of its cores or tasks.
    let ranks_in = |name| {
        let lines = std::fs::read_to_string(beside_rsh(&environment, name)).doing(reading)?;
        let rank = |line: &str| peers.iter().position(|it| line.parse() == Ok(it.address.ip()));
        Ok::<_, Cannot>(Vec::from_iter(lines.lines().filter_map(rank)))
    };
    let (cores, slots) = (ranks_in(HOST_FILE)?, ranks_in(TASK_FILE)?);
    let node = |(rank, peer): (usize, &remote::Endpoint)| JobNode {
        names: peer.names.clone(),
        cores: cores.iter().filter(|it| **it == rank).count() as u32,
    };
    let nodes = peers.iter().enumerate().map(node).collect();
    let addresses = peers.iter().map(|peer| (peer.address.ip(), ENTRANCE_PORT).into()).collect();
    let mut step = Step {
        command: command.into(),
        options: Options::default(),
        environment,
        key,
        nodes,
        addresses,
        limits: own_limits(),
    };
    // It has a file for each core, and a connection for each task.
    raise_file_limit()?;
    let mut signals = RelayedSignals::listen().doing("watch for signals")?;
    if command == "pbsdsh" {
        let PbsOptions { copies, node, words, .. } =
            PbsOptions::try_parse_from(words).map_err(BadOption::from)?;
        let count = node.map_or(copies.unwrap_or(slots.len()), |_| 1);
        let first = node.unwrap_or(0) % slots.len().max(1);
        let layout = Vec::from_iter(
            slots.iter().copied().cycle().skip(first).take(count.min(u16::MAX.into())),
        );
        step.options = Options::for_pbsdsh(words);
        return step.run(0, &layout, signals).await;
    }
    step.options = Options::read(words, &step.environment)?;
    // Slurm signals only the steps that have begun.
    let is_last = |signal: u8| {
        [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].contains(&signal.into())
    };
    let ended = async {
        loop {
            if let (signal, _) = signals.next().await
                && is_last(signal)
            {
                break Exit::Signal(signal);
            }
        }
    };
    let grant = tokio::select! {
        grant = cores::wait_for(&step.options, &step.nodes, &step.environment) => grant,
        exit = ended => return Ok(exit.code()),
    };
    let grant = grant.doing("wait for the job's cores")?.ok_or(StepError::TooLarge)?;
    step.run(grant.step, &grant.layout, signals).await
}

impl Step {
    fn name(&self, node: usize) -> &str {
        self.nodes[node].names.first().map_or("", String::as_str)
    }

    /// `used` are the step's nodes, in their order.
    fn variables(&self, step: u64, layout: &[usize], used: &[usize], rank: usize) -> Environment {
        let (node, mut environment) =
            (layout[rank], self.options.exported(self.environment.clone()));
        let on =
            |node: usize| layout.iter().enumerate().filter(move |it| *it.1 == node).map(|it| it.0);
        let per_node = compress(&Vec::from_iter(used.iter().map(|node| on(*node).count() as u32)));
        let index = used.partition_point(|it| *it < node);
        let mut given: Vec<(&[&str], String)> = vec![
            (&["SLURM_PROCID"], rank.to_string()),
            (&["SLURM_LOCALID"], on(node).take_while(|it| *it < rank).count().to_string()),
            (&["SLURM_NODEID"], index.to_string()),
            (&["SLURM_GTIDS"], Vec::from_iter(on(node).map(|it| it.to_string())).join(",")),
            (&["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"], layout.len().to_string()),
            (&["SLURM_NNODES", "SLURM_STEP_NUM_NODES"], used.len().to_string()),
            (&["SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"], per_node),
            (&["SLURM_STEP_ID", "SLURM_STEPID"], step.to_string()),
            (
                &["SLURM_STEP_NODELIST"],
                Vec::from_iter(used.iter().map(|it| self.name(*it))).join(","),
            ),
            (&["SLURMD_NODENAME"], self.name(node).into()),
        ];
        given.extend(
            self.options.cpus_per_task.map(|it| (&["SLURM_CPUS_PER_TASK"][..], it.to_string())),
        );
        if self.command == "pbsdsh" {
            given = vec![
                (&["PBS_NODENUM"], node.to_string()),
                (&["PBS_TASKNUM"], (rank + 2).to_string()),
            ];
        }
        environment.retain(|name, _| !name.as_encoded_bytes().starts_with(b"PMI"));
        if self.options.mpi.as_deref() != Some("none") {
            // The node's runner puts the descriptor's true number in.
            given.push((&["PMI_RANK", "PMI_FD"], rank.to_string()));
            given.push((&["PMI_SIZE"], layout.len().to_string()));
        }
        for (names, value) in given {
            environment.extend(names.iter().map(|name| (name.into(), (&value).into())));
        }
        environment
    }

    async fn run(
        &self,
        step: u64,
        layout: &[usize],
        mut relayed: RelayedSignals,
    ) -> Result<u8, StepError> {
        let options = &self.options;
        let used = Vec::from_iter(std::collections::BTreeSet::from_iter(layout.iter().copied()));
        let pmi = Arc::new(Pmi::new(
            layout.iter().map(|node| used.partition_point(|it| it < node)).collect(),
        ));
        let directory = std::env::current_dir().doing("find the working directory")?;
        let directory = directory.join(options.chdir.clone().unwrap_or_default());
        let signals = broadcast::Sender::new(16);
        let (mut tasks, mut writers, mut servers) =
            (JoinSet::new(), JoinSet::new(), JoinSet::new());
        let (mut sinks, mut inputs) = (Sinks::default(), Vec::new());
        for (rank, &node) in layout.iter().enumerate() {
            let environment = self.variables(step, layout, &used, rank);
            let width = (layout.len() - 1).to_string().len();
            let label = if options.label { format!("{rank:width$}: ") } else { String::new() };
            let mut gathered = |pattern: Option<&String>, usual: std::os::fd::BorrowedFd| {
                let path = pattern.map(|it| file_of(it, &environment, &directory));
                let sink = sinks.open(path, options.appends(), usual);
                let (ours, theirs) = duplex(BUFFER_BYTES);
                writers.spawn(streams::gather(
                    ours,
                    label.clone(),
                    sink.doing("open the step's output")?,
                ));
                Ok::<_, Cannot>(theirs)
            };
            let output = gathered(options.output.as_ref(), io::stdout().as_fd())?;
            let error =
                gathered(options.error.as_ref().or(options.output.as_ref()), io::stderr().as_fd())?;
            let ((typed, input), (served, to_pmi)) = (duplex(BUFFER_BYTES), duplex(BUFFER_BYTES));
            inputs.extend(Some(typed).filter(|_| options.input.as_deref() != Some("none")));
            let pmi = pmi.clone();
            servers.spawn(async move { drop(pmi.serve(rank, served).await) });

            let mut caller = Caller::this_process(&environment, directory.clone().into());
            (caller.is_task, caller.is_hosts_directory) = (true, is_shared(&directory));
            caller.limits.clone_from(&self.limits);
            let run = Run { words: options.words.clone(), caller: Some(caller), ..Run::default() };
            let connection = remote::connect(self.addresses[node], &self.key, node as u32).await;
            let connection =
                connection.map_err(|it| StepError::Unreachable(self.name(node).into(), it))?;
            let ends = TaskEnds { input, output, error, pmi: to_pmi, signals: signals.subscribe() };
            tasks.spawn(async move {
                (rank, remote::run_task(Session::new(connection), run, ends).await)
            });
        }
        if !inputs.is_empty() {
            servers.spawn(streams::spread(inputs));
        }

        let mut code = 0;
        loop {
            let signal = tokio::select! {
                ended = tasks.join_next() => {
                    let Some(Ok((rank, exit))) = ended else { break };
                    let exit = exit.unwrap_or(Exit::Signal(KILL));
                    code = code.max(exit.code());
                    self.tell_of(rank, layout[rank], exit);
                    if exit.code() == 0 || !options.kills_on_bad_exit() {
                        continue;
                    }
                    KILL
                }
                (number, _) = relayed.next() => number,
                () = pmi.aborted.notified() => KILL,
            };
            let _ = signals.send(signal);
        }
        for written in writers.join_all().await {
            // A reader such as `head` may have had enough.
            if written.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
                written.doing("write the step's output")?;
            }
        }
        Ok(code)
    }

    fn tell_of(&self, rank: usize, node: usize, exit: Exit) {
        let how = match exit {
            Exit::Code(0) => return,
            Exit::Signal(signal) => format!("Killed by signal {signal}"),
            _ => format!("Exited with exit code {}", exit.code()),
        };
        let line = format!("{}: error: {}: task {rank}: {how}\n", self.command, self.name(node));
        let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
    }
}

/// Under Slurm, a file that is named for a task or a node is opened in the task's directory.
fn file_of(pattern: &str, environment: &Environment, directory: &Path) -> PathBuf {
    let is_tasks = Cell::new(false);
    let variable =
        |name: &str| Some(environment.get(OsStr::new(name))?.to_string_lossy().into_owned());
    let value = |letter| match letter {
        'A' => variable("SLURM_ARRAY_JOB_ID").or(variable("SLURM_JOB_ID")),
        'a' => variable("SLURM_ARRAY_TASK_ID"),
        'J' => Some(format!("{}.{}", variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?)),
        'j' => variable("SLURM_JOB_ID"),
        'N' => variable("SLURMD_NODENAME"),
        'n' => variable("SLURM_NODEID"),
        's' => variable("SLURM_STEP_ID"),
        't' => variable("SLURM_PROCID"),
        'u' => variable("USER"),
        'x' => variable("SLURM_JOB_NAME"),
        _ => None,
    };
    let name = expand_pattern(pattern, |letter| {
        is_tasks.set(is_tasks.get() || "Nnt".contains(letter));
        value(letter)
    });
    if is_tasks.get() { directory.join(name) } else { name.into() }
}
