//! A keeper runs the scheduler's commands for its guest, as the job's owner.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use topcluster_model::{SchedulerKind, Software};
use topcluster_protocol::node::Peer;
use topcluster_protocol::staging::GuestEntrance;

use super::entrance::with_umask;
use super::node::Node;
use super::{
    environment,
    host_words::{name_hosts, translate_options},
};
use crate::additions::{hide_from_host, software_in};
use crate::error::{Cannot, Doing};
use crate::limits::Limits;
use crate::remote::{self, Caller, Frame, Key, Run, Session};
use crate::slurm::slurm_command;
use crate::stand_in::{HOST_COMMANDS, operand, wrapped_command};
use crate::steps::{Environment, ExecContext};

/// A guest may be paused, or its runner between two members of an array.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The guest has no say in these, which lead a command to its scheduler and to its job's daemons.
const KEEPERS_OWN: [&str; 8] = [
    "SLURM_CONF",
    "PBS_CONF_FILE",
    "PBS_EXEC",
    "PBS_JOBCOOKIE",
    "PBS_MOMPORT",
    "PBS_NODEFILE",
    "PBS_NODENUM",
    "PBS_TASKNUM",
];
const PROLOG_VARIABLES: [&str; 4] =
    ["SLURM_PROLOG", "SLURM_EPILOG", "SLURM_TASK_PROLOG", "SLURM_TASK_EPILOG"];
/// A script's own may name or count its VMs, of which Slurm knows nothing.
const OF_THE_NODES: [&str; 6] = [
    "SLURM_JOB_NODELIST",
    "SLURM_NODELIST",
    "SLURM_JOB_NUM_NODES",
    "SLURM_NNODES",
    "SLURM_TASKS_PER_NODE",
    "SLURM_JOB_CPUS_PER_NODE",
];

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("a VM may run only these commands on its host: {}", .0.join(", "))]
    NotListed(&'static [&'static str]),
    #[error("in a VM, srun cannot start several programs at once; run one srun for each")]
    SeveralPrograms,
    #[error("in a VM, srun takes no prolog or epilog, since that would run on the host's system")]
    Prolog,
    #[error(transparent)]
    System(#[from] Cannot),
}

pub(super) struct HostCommands {
    pub(super) node: Arc<Node>,
    pub(super) scheduler: SchedulerKind,
    /// Absent if the commands are on this process's `PATH`.
    pub(super) directory: Option<PathBuf>,
    /// The name at which every keeper of the job receives commands.
    pub(super) socket: String,
    pub(super) has_plugin: OnceCell<bool>,
}

impl HostCommands {
    /// Keeps one connection on offer, and serves each that the guest takes.
    pub(super) async fn serve(self: Arc<Self>, guest: GuestEntrance) {
        let (key, peers) = (Key::new(&guest.secret), Arc::<[Peer]>::from(guest.peers));
        let mut commands = JoinSet::new();
        loop {
            let taken = async {
                let mut connection = remote::connect(guest.address, &key, guest.rank).await.ok()?;
                connection.send(Frame::Offer).await.ok()?;
                Some((connection.next().await, connection))
            };
            match taken.await {
                Some((Some(Ok(Frame::Run(run))), connection)) => {
                    while commands.try_join_next().is_some() {}
                    commands.spawn(self.clone().run(Session::new(connection), *run, peers.clone()));
                }
                // A stand-in went before it had said what to run.
                Some(_) => tokio::time::sleep(RETRY_INTERVAL / 100).await,
                None => tokio::time::sleep(RETRY_INTERVAL).await,
            }
        }
    }

    async fn run(self: Arc<Self>, session: Session, mut run: Run, peers: Arc<[Peer]>) {
        let prepared = async {
            let listed = HOST_COMMANDS.iter().find(|(kind, _)| *kind == self.scheduler);
            let listed = listed.map_or(&[][..], |(_, names)| names);
            let name =
                listed.iter().find(|name| run.words.first().is_some_and(|word| word == *name));
            let (name, mut caller) =
                name.zip(run.caller.take()).ok_or(Refusal::NotListed(listed))?;
            let context = self.context(name, &caller, &peers);
            match *name {
                "srun" | "pbsdsh" => self.send_tasks_into_guests(&mut run.words, &caller)?,
                "sbatch" | "qsub" => self.pass_on_software(&mut run, &context).await?,
                _ => {}
            }
            translate_options(&mut run.words, &peers);
            let script = run.place_script(&std::env::temp_dir()).doing("write the script")?;
            let mut command = with_umask(context.command(self.path_of(name)), caller.umask);
            command.args(&run.words[1..]);
            caller.is_task = false;
            run.caller = Some(caller);
            Ok::<(Command, _), Refusal>((command, script))
        };
        match prepared.await {
            Ok((command, _script)) => {
                remote::serve(session, command, &run, &self.node.processes, async |_, _| None).await
            }
            Err(refusal) => remote::refuse(session, refusal, 1).await,
        }
    }

    /// The guest's `PATH` does not choose the program.
    fn path_of(&self, name: &str) -> PathBuf {
        let own = std::env::var_os("PATH").unwrap_or_default();
        let directories = self.directory.iter().cloned().chain(std::env::split_paths(&own));
        let mut programs = directories.filter(|it| it.is_absolute()).map(|it| it.join(name));
        programs
            .find(|program| program.is_file())
            .unwrap_or_else(|| Path::new("/usr/bin").join(name))
    }

    fn context(&self, name: &str, caller: &Caller, peers: &[Peer]) -> ExecContext {
        let mut environment: Environment = hide_from_host(caller.environment());
        let take_own = |environment: &mut Environment, name: &str| match std::env::var_os(name) {
            Some(value) => environment.insert(name.into(), value),
            None => environment.remove(OsStr::new(name)),
        };
        KEEPERS_OWN.into_iter().for_each(|name| _ = take_own(&mut environment, name));
        let nodes = environment.get(OsStr::new(OF_THE_NODES[0])).cloned().unwrap_or_default();
        let mut hosts = nodes.clone();
        name_hosts(&mut hosts, peers);
        if name == "srun" && hosts != nodes {
            OF_THE_NODES.into_iter().for_each(|name| _ = take_own(&mut environment, name));
        }
        let id = self.scheduler.id_variable();
        if matches!(name, "srun" | "pbsdsh") {
            // A payload that is no script has none of the scheduler's variables.
            take_own(&mut environment, id);
        }
        if matches!(name, "sbatch" | "qsub") {
            environment::forget_mpi_variables(&mut environment);
        }
        let fallbacks = std::env::home_dir().into_iter().chain(["/".into()]);
        let mut directories = [PathBuf::from(&caller.directory)].into_iter().chain(fallbacks);
        let directory = directories.find(|it| it.is_dir()).unwrap_or_default();
        ExecContext { directory, environment, limits: Limits::like(&caller.limits) }
    }

    /// Puts `exec` before the program, so that this needs no plug-in.
    fn send_tasks_into_guests(
        &self,
        words: &mut Vec<OsString>,
        caller: &Caller,
    ) -> Result<(), Refusal> {
        let Some(index) = operand(words) else { return Ok(()) };
        let has_option = |start: &str| {
            words[..index].iter().any(|it| it.as_bytes().starts_with(start.as_bytes()))
        };
        let is_srun = words[0] == "srun";
        if is_srun && (has_option("--multi") || words.iter().any(|word| word == ":")) {
            return Err(Refusal::SeveralPrograms);
        }
        let variables = caller.environment();
        let is_set = |name| {
            variables
                .get(OsStr::new(name))
                .is_some_and(|it| Some(it) != std::env::var_os(name).as_ref())
        };
        let has_prolog = ["--prol", "--ep", "--task-"].into_iter().any(has_option)
            || PROLOG_VARIABLES.into_iter().any(is_set);
        if is_srun && has_prolog {
            return Err(Refusal::Prolog);
        }
        let mut exec = self.node.agent.0.clone();
        exec.extend(["exec", "--keeper", &self.socket].map(Into::into));
        if is_srun && !caller.is_hosts_directory && !has_option("-D") && !has_option("--chdir") {
            exec.extend(["--guest-directory".into(), caller.directory.clone()]);
        }
        let step = Path::new(&words[index]).file_name().unwrap_or_default();
        let step = OsString::from_iter(["--job-name=".as_ref(), step]);
        let dashes = (words[index - 1] != "--").then(|| "--".into());
        words.splice(index..index, dashes.into_iter().chain(exec).chain(["--".into()]));
        if is_srun {
            words.insert(1, step);
        }
        Ok(())
    }

    /// The plug-in gives a new job the software that the variables name. Without it, the job's
    /// script is made to begin with `exec`.
    async fn pass_on_software(&self, run: &mut Run, context: &ExecContext) -> Result<(), Cannot> {
        let software = software_in(&context.environment);
        if software.is_empty() || self.has_plugin().await {
            return Ok(());
        }
        let exec = self.exec_line(&software);
        if let Some((index, start)) = wrapped_command(&run.words) {
            let (option, command) = run.words[index].as_bytes().split_at(start);
            let quoted = shlex::bytes::try_quote(command).unwrap_or_default();
            run.words[index] =
                OsString::from_vec([option, b"exec ", &exec, b"/bin/sh -c ", &quoted].concat());
            return Ok(());
        }
        let Some(index) = operand(&run.words) else { return Ok(()) };
        if run.words[0] == "qsub" && run.words[index - 1] == "--" {
            let words = exec
                .trim_ascii()
                .split(|byte| *byte == b' ')
                .map(|it| OsStr::from_bytes(it).into());
            run.words.splice(index..index, words);
            return Ok(());
        }
        let script = match run.script.take() {
            Some((_, script)) => script.into(),
            None => {
                std::fs::read(context.directory.join(&run.words[index])).doing("read the script")?
            }
        };
        let script = match script.strip_prefix(b"#!") {
            Some(_) if crate::exec::starts_with_exec(&script) => script,
            Some(rest) => [b"#!", &exec[..], rest].concat(),
            None => [b"#!", &exec[..], b"/bin/sh\n", &script].concat(),
        };
        run.script = Some((index, script.into()));
        Ok(())
    }

    fn exec_line(&self, software: &Software) -> Vec<u8> {
        let own = self.node.agent.0.iter().cloned().chain(["exec".into()]);
        // The line cannot quote a file's name, which the job's variables carry as well.
        let options = software.options().into_iter().filter(|it| !it.contains(char::is_whitespace));
        let words = own.chain(options.map(Into::into)).chain(["-- ".into()]);
        Vec::from_iter(words).join(OsStr::new(" ")).into_vec()
    }

    async fn has_plugin(&self) -> bool {
        let ask = async || {
            let mut sbatch = slurm_command(&self.path_of("sbatch"));
            let mut help =
                tempfile::tempfile().ok().filter(|_| self.scheduler == SchedulerKind::Slurm)?;
            sbatch.arg("--help").stdin(Stdio::null()).stdout(help.try_clone().ok()?);
            self.node.processes.spawn(sbatch).ok()?.1.await;
            std::io::Seek::rewind(&mut help).ok()?;
            Some(std::io::read_to_string(help).ok()?.contains("--os="))
        };
        *self.has_plugin.get_or_init(async || ask().await.unwrap_or(false)).await
    }
}
