//! One launch, from making its directory to removing it.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use topcluster_addl::Plan;
use topcluster_model::{Exit, JobId, Stream};
use topcluster_protocol::node::{Call, Launch, NodeReport};
use topcluster_protocol::unpack;

use super::directory::JobDirectory;
use super::layout::Layout;
use super::staging::Staging;
use super::streams::Streams;
use super::{Node, Place, environment, file_names, file_systems};
use super::{payload, program, task_prolog, working_directory};
use crate::limits::Limits;
use crate::log::Log;
use crate::overflow::{Destination, Overflow};
use crate::processes::{self, GRACE, Spared};
use crate::remote::{self, Key, Toolkit};
use crate::steps::{Arrival, Setting, Surroundings};
use crate::{Cannot, Doing};

/// A `stop` action that hangs must not keep the node for ever.
const STOP_LIMIT: Duration = Duration::from_secs(300);
const KILL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub(super) enum JobError {
    /// Another node or another attempt might do better.
    #[error(transparent)]
    Site(Cannot),
    #[error(transparent)]
    Job(Cannot),
    #[error("the job has no node of rank {0}")]
    NoSuchRank(u32),
    #[error("an application's `{action}` action failed: {reason}")]
    Plan { action: &'static str, reason: String },
    #[error("the payload ended with the code {code}, but: {failures}")]
    Results { code: u8, failures: String },
    #[error("the job was ended")]
    Ended,
}

/// Returns the payload's status, after the job has been ended and cleaned up.
pub(super) async fn carry_out(node: Arc<Node>, mut launch: Launch) -> u8 {
    loop {
        let mut job = match Job::prepare(&node, launch).await {
            Ok(job) => job,
            Err(error) => return conclude(&node, Err(error)).await,
        };
        let outcome = job.run().await;
        let next = match outcome {
            Ok(Some(exit)) if job.launch.has_siblings => {
                next_member(&node, job.launch.job, exit).await
            }
            _ => None,
        };
        let Some(next) = next else {
            let status = conclude(&node, outcome).await;
            job.wind_up().await;
            return status;
        };
        job.wind_up().await;
        launch = next;
    }
}

async fn next_member(node: &Node, ended: JobId, exit: Exit) -> Option<Launch> {
    tokio::select! {
        biased;
        () = node.ended() => None,
        reply = node.uplink.call(Call::NextMember { ended, exit }) => unpack(&reply.ok()?).ok()?,
    }
}

/// Reports the outcome, and waits to be told to end.
async fn conclude(node: &Node, outcome: Result<Option<Exit>, JobError>) -> u8 {
    let status = match outcome {
        Ok(None) => 0,
        Ok(Some(exit)) => {
            node.advance(NodeReport::Exited(exit));
            exit.code()
        }
        Err(error) => {
            let site_fault = matches!(error, JobError::Site(_) | JobError::NoSuchRank(_));
            node.advance(NodeReport::Failed { reason: error.to_string(), site_fault });
            1
        }
    };
    node.ended().await;
    status
}

struct Job<'a> {
    node: &'a Node,
    launch: Arc<Launch>,
    setting: Arc<Setting>,
    toolkit: Toolkit,
    staging: Staging,
    staged_out: bool,
    /// The remote-start server and its port, which is 0 for a job of one node.
    server: JoinSet<()>,
    port: u16,
    barriers_reached: u32,
    /// What the `start` plans left running, for the `stop` plans to find.
    daemons: Spared,
    directory: JobDirectory,
}

impl<'a> Job<'a> {
    async fn prepare(node: &'a Arc<Node>, mut launch: Launch) -> Result<Self, JobError> {
        let rank = launch.rank;
        let member = launch.members.get(rank as usize).ok_or(JobError::NoSuchRank(rank))?.clone();
        let key = Key::new(&launch.secret);
        if let Place::Guest(_) = node.place {
            // First, since the job's directory may come to lie in one of them.
            let shared = super::shared_paths::obtain(&node.uplink, &launch).await;
            shared.map_err(JobError::Site)?.map_err(JobError::Job)?;
        }
        let directory = JobDirectory::create(&launch, &key).map_err(JobError::Site)?;
        let mounts =
            file_systems::resolve(&mut launch.payload, &directory).map_err(JobError::Job)?;
        let in_guest = matches!(node.place, Place::Guest(_));
        let working = working_directory::find(&launch.payload, &directory.work, in_guest)
            .map_err(JobError::Job)?;
        let (setup, allocation) = (&launch.payload.setup, node.allocation());
        let (slots, tasks) = (program::slots(&launch), Layout::of(&launch, allocation).tasks);
        if setup.disk_bytes > 0 {
            let room = file_systems::has_room(&working, setup.disk_bytes);
            room.doing(format_args!("work in {}", working.display())).map_err(JobError::Job)?;
        }
        let toolkit = Toolkit::write(&directory.private, &node.agent, &key, &slots, &tasks)
            .doing("write the job's host file and remote-start command")
            .map_err(JobError::Site)?;
        if let Some(mask) = setup.script.as_ref().and_then(|script| script.umask) {
            umask(Mode::from_bits_truncate(mask & 0o077));
        }
        let mut environment = environment::of_job(&launch, allocation, &toolkit, &working);
        if let Some(threads) = setup.spmd.and_then(|spmd| spmd.threads) {
            environment.entry("OMP_NUM_THREADS".into()).or_insert(threads.to_string().into());
        }
        let limits = Limits::of(allocation, setup.script.as_ref());
        let release = allocation.rules.slurm_release;
        file_names::expand_all(&mut launch.payload, &member.name, &environment, release);
        let launch = Arc::new(launch);
        let staging = Staging::new(node.clone(), launch.clone(), working.clone(), mounts);
        let mut setting = Setting { directory: working, environment, limits };
        let has_script = !in_guest && rank == 0 && launch.payload.setup.script.is_some();
        if let Some(prolog) = allocation.rules.task_prolog.as_ref().filter(|_| has_script) {
            let applied = task_prolog::apply(prolog, &mut setting, &node.processes).await;
            applied.doing(format_args!("run {}", prolog.display())).map_err(JobError::Site)?;
        }
        let setting = Arc::new(setting);
        let (mut server, mut port) = (JoinSet::new(), 0);
        if launch.members.len() > 1 {
            let listener = remote::Server::bind(member.address, key, rank).await;
            let listener = listener.map_err(JobError::Site)?;
            port = listener.port;
            server.spawn(listener.serve(setting.clone(), node.processes.clone()));
        }
        let daemons = Spared::default();
        let barriers_reached = 0;
        Ok(Self {
            node,
            launch,
            setting,
            toolkit,
            staging,
            staged_out: false,
            server,
            port,
            barriers_reached,
            daemons,
            directory,
        })
    }

    /// Only rank 0 has a payload, and so an exit.
    async fn run(&mut self) -> Result<Option<Exit>, JobError> {
        let (node, launch) = (self.node, &*self.launch.clone());
        let claims = self.staging.bring_in(Key::new(&launch.secret).directory_tag()).await?;
        if !launch.start.is_empty() {
            let started = self.run_plans(Action::Start, &launch.start, node.ended()).await;
            self.daemons = Spared::all_running();
            started?;
        }
        if launch.members.len() > 1 {
            self.meet_the_others().await?;
        }
        drop(claims);
        if node.ending.borrow().is_some() {
            return Err(JobError::Ended);
        }
        if launch.rank != 0 {
            return Ok(None);
        }
        let private = &self.directory.private;
        let words = program::words(launch, self.staging.staged_executable(), private)
            .map_err(JobError::Site)?;
        let mut command = self.setting.command(&words[0]);
        command.args(&words[1..]);
        let rules = &node.allocation().rules;
        let streams = Streams::open(node, launch, rules, &self.setting, private)?;
        let loss = streams.loss.clone();
        let exit =
            payload::run(node, &launch.payload, &self.setting, command, streams, &self.daemons)
                .await;
        self.staging.take_out(exit).await?;
        self.staged_out = true;
        if let Some(loss) = loss.get() {
            return Err(JobError::Results { code: exit.code(), failures: loss.clone() });
        }
        Ok(Some(exit))
    }

    async fn meet_the_others(&mut self) -> Result<(), JobError> {
        self.barriers_reached += 1;
        let barrier = self.barriers_reached;
        self.node.advance(NodeReport::Reached { barrier, port: self.port });
        let mut passed = self.node.passed.subscribe();
        tokio::select! {
            _ = passed.wait_for(|(passed, _)| *passed >= barrier) => {}
            () = self.node.ended() => return Err(JobError::Ended),
        }
        let written = self.toolkit.write_peers(&passed.borrow().1);
        written.doing("write the list of the job's nodes").map_err(JobError::Site)
    }

    async fn wind_up(mut self) {
        let (node, launch) = (self.node, &*self.launch.clone());
        // On the other nodes, what the payload started there has not been ended with it.
        let grace = if launch.rank == 0 { GRACE } else { node.kill_wait() };
        node.processes.end_within(grace, &self.daemons).await;
        if !launch.stop.is_empty() && !node.is_signalled() {
            let interruption = async {
                let _ = timeout(STOP_LIMIT, node.signalled()).await;
            };
            // The job's result stands, and the deploy log tells of the failure.
            let _ = self.run_plans(Action::Stop, &launch.stop, interruption).await;
        }
        self.server.shutdown().await;
        node.processes.end(&Spared::default()).await;
        self.staging.delete(self.staged_out);
    }

    async fn run_plans(
        &mut self,
        action: Action,
        plans: &[Plan],
        interruption: impl Future<Output = ()>,
    ) -> Result<(), JobError> {
        let node = self.node;
        let destination =
            Destination::new(&node.uplink, Stream::Deploy, action.name(), Overflow::Dropped);
        let (log, spool) = Log::spooled(destination, &self.directory.private)
            .doing("make a spool for the deploy log")
            .map_err(JobError::Site)?;
        let (barriers, mut arrivals) = mpsc::channel::<Arrival>(1);
        // Nodes finish at their own pace, and some may be gone, so `stop` has no barriers.
        let barriers = (action == Action::Start).then_some(barriers);
        let (mut surroundings, permit) = Surroundings::new(node.uplink.clone(), spool, barriers);
        let (plans, setting) = (plans.to_vec(), self.setting.clone());
        let earlier = Spared::all_running();
        node.processes.set_shared(true);
        let mut thread = tokio::task::spawn_blocking(move || {
            let mut results = plans.iter().map(|plan| surroundings.run(plan, &setting));
            match action {
                Action::Start => results.try_for_each(|result| result),
                // One application's failure is no reason to leave the others running.
                Action::Stop => results.fold(Ok(()), Result::and),
            }
        });
        let barriers = async {
            while let Some(arrival) = arrivals.recv().await {
                self.meet_the_others().await?;
                let _ = arrival.send(());
            }
            Ok(())
        };
        let result = tokio::select! {
            result = &mut thread => result
                .unwrap_or_else(|panic| Err(panic.to_string()))
                .map_err(|reason| JobError::Plan { action: action.name(), reason }),
            Err(error) = barriers => Err(error),
            () = interruption => Err(JobError::Ended),
        };
        drop((permit, arrivals));
        while !thread.is_finished() {
            processes::kill_descendants(&earlier);
            sleep(KILL_INTERVAL).await;
        }
        node.processes.set_shared(false);
        log.finish().await;
        result
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Start,
    Stop,
}

impl Action {
    fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Stop => "stop",
        }
    }
}
