//! One launch, from making its directory to removing it.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::stat::{Mode, umask};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use topcluster_addl::Plan;
use topcluster_model::{Exit, Stream};
use topcluster_protocol::node::{Call, Launch, NodeReport};
use topcluster_protocol::router::ENTRANCE_PORT;
use topcluster_protocol::staging::GuestEntrance;

use super::directory::JobDirectory;
use super::entrance::{Entrance, Offers};
use super::error::JobError;
use super::layout::Layout;
use super::node::{Node, Ready};
use super::signals::Execution;
use super::staging::Staging;
use super::streams::Streams;
use super::transfers::Transfers;
use super::{environment, file_names, file_systems, payload, program, script, shared_paths};
use crate::error::Doing;
use crate::limits::Limits;
use crate::log::Log;
use crate::overflow::{Destination, Overflow};
use crate::own_image::systemd;
use crate::processes::{self, GRACE, Spared};
use crate::remote::{self, Key, RshFiles};
use crate::steps::{Arrival, ExecContext, Surroundings};
use crate::{own_image, stand_in, visit};

/// A `stop` action that hangs must not keep the node for ever.
const STOP_LIMIT: Duration = Duration::from_secs(300);
const KILL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) async fn carry_out(node: Arc<Node>, mut launch: Launch) -> u8 {
    let mut directory = None;
    loop {
        let mut job = match Job::prepare(&node, launch, directory).await {
            Ok(job) => job,
            Err(error) => return conclude(&node, Err(error)).await,
        };
        let outcome = job.run().await;
        let next: Option<Launch> = match outcome {
            Ok(Some(exit)) if job.launch.has_siblings => {
                let next = node.uplink.ask(Call::NextMember { ended: job.launch.job, exit });
                node.unless_ended(next).await.ok().flatten()
            }
            _ => None,
        };
        let Some(next) = next else {
            let status = conclude(&node, outcome).await;
            job.clean_up().await;
            return status;
        };
        // The host agent fills this in only for the first member.
        let entrance = job.launch.entrance;
        directory = job.clean_up().await.pass_to(next.job).ok();
        launch = Launch { entrance, ..next };
    }
}

async fn conclude(node: &Node, outcome: Result<Option<Exit>, JobError>) -> u8 {
    let status = match outcome {
        Ok(None) => 0,
        Ok(Some(exit)) => {
            node.advance(NodeReport::Exited(exit));
            exit.code()
        }
        Err(error) => {
            let site_fault = matches!(error, JobError::SiteFault(_) | JobError::NoSuchRank(_));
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
    context: Arc<ExecContext>,
    entrance: Arc<Entrance>,
    rsh_files: RshFiles,
    staging: Staging,
    staged_out: bool,
    /// The remote-start server and its port, which is 0 for a job of one host.
    server: JoinSet<()>,
    port: u16,
    barriers_reached: u32,
    daemons: Spared,
    directory: JobDirectory,
}

impl<'a> Job<'a> {
    async fn prepare(
        node: &'a Arc<Node>,
        mut launch: Launch,
        directory: Option<JobDirectory>,
    ) -> Result<Self, JobError> {
        let rank = launch.rank;
        let peer = launch.peers.get(rank as usize).ok_or(JobError::NoSuchRank(rank))?.clone();
        let key = Key::new(&launch.secret);
        if node.is_guest() {
            // This comes first, since the job's directory may lie in one of the shared paths.
            shared_paths::obtain(&node.uplink, &launch).await?;
        }
        let directory = directory.map_or_else(|| JobDirectory::create(&launch, &key), Ok)?;
        let mounts = file_systems::resolve(&mut launch.payload, &directory)?;
        let working =
            file_systems::working_directory(&launch.payload, &directory.work, node.is_guest())?;
        let (setup, allocation) = (&launch.payload.setup, node.allocation());
        let (slots, tasks) = (program::slots(&launch), Layout::of(&launch, allocation).tasks);
        if setup.disk_bytes > 0 {
            let action = format!("work in {}", working.display());
            file_systems::check_room(&working, setup.disk_bytes, action)?;
        }
        let rsh_files = RshFiles::write(&directory.private, &node.agent, &key, &slots, &tasks)
            .doing("write the job's host file and remote-start command")?;
        if let Some(mask) = setup.script.as_ref().and_then(|script| script.umask) {
            umask(Mode::from_bits_truncate(mask & 0o077));
        }
        let of_image = match launch.software.image {
            Some(_) => {
                own_image::changes(&node.processes).await.doing("read the image's variables")?
            }
            None => Vec::new(),
        };
        let additions =
            environment::additions(&launch, allocation, &rsh_files, &directory.private, of_image)
                .doing("write the job's modulefiles")?;
        let mut environment =
            environment::of_job(&launch, allocation, &additions, &rsh_files, &working);
        if let Some(threads) = setup.spmd.and_then(|spmd| spmd.threads) {
            environment.entry("OMP_NUM_THREADS".into()).or_insert(threads.to_string().into());
        }
        let limits = Limits::of(allocation, setup.script.as_ref());
        let release = allocation.rules.slurm_release;
        file_names::expand_all(&mut launch.payload, &peer.name, &environment, release);
        let launch = Arc::new(launch);
        let transfers = Transfers { node: node.clone(), runtime: Handle::current() };
        let staging =
            Staging { transfers, launch: launch.clone(), working: working.clone(), mounts };
        let mut context = ExecContext { directory: working, environment, limits };
        let has_script = !node.is_guest() && rank == 0 && launch.payload.setup.script.is_some();
        if let Some(prolog) = allocation.rules.task_prolog.as_ref().filter(|_| has_script) {
            let applied = script::apply_task_prolog(prolog, &mut context, &node.processes).await;
            applied.doing(format_args!("run {}", prolog.display()))?;
        }
        let context = Arc::new(context);
        let entrance = Arc::new(Entrance {
            node: node.clone(),
            context: context.clone(),
            additions,
            private: directory.private.clone(),
            memory_advice: launch.memory_advice.clone(),
            oom_kills_told: 0.into(),
            address: peer.address,
            is_first: rank == 0,
            offers: Offers::default(),
            lasting: Default::default(),
        });
        let (mut server, mut port) = (JoinSet::new(), 0);
        if launch.peers.len() > 1 || node.is_guest() {
            let address = (peer.address, launch.entrance.map_or(0, |_| ENTRANCE_PORT)).into();
            let (listener, entrance) =
                (remote::Server::bind(address, key, rank).await?, entrance.clone());
            port = listener.port;
            server.spawn(listener.serve(move |connection| entrance.receive(connection)));
        }
        Ok(Self {
            node,
            launch,
            context,
            entrance,
            rsh_files,
            staging,
            staged_out: false,
            server,
            port,
            barriers_reached: 0,
            daemons: Spared::default(),
            directory,
        })
    }

    /// Only rank 0 runs the payload, so only rank 0 returns an exit.
    async fn run(&mut self) -> Result<Option<Exit>, JobError> {
        let (node, launch) = (self.node, &*self.launch.clone());
        let claims = self.staging.stage_in(Key::new(&launch.secret).directory_tag()).await?;
        if launch.software.root {
            tokio::select! {
                booted = systemd::boot_if_command(&node.processes) => booted?,
                () = node.ended() => return Err(JobError::Ended),
            }
        }
        if !launch.start.is_empty() {
            let started = self.run_plans(Action::Start, &launch.start, node.ended()).await;
            self.daemons = Spared::all_running();
            started?;
        }
        if launch.peers.len() > 1 {
            self.wait_at_barrier().await?;
        }
        drop(claims);
        if node.ending.borrow().is_some() {
            return Err(JobError::Ended);
        }
        self.entrance.publish(launch, self.guest_entrance()).await?;
        self.open_entrance()?;
        if launch.job.is_adopted() {
            return Ok(self.await_conclusion().await);
        }
        if launch.rank != 0 {
            return Ok(None);
        }
        let private = &self.directory.private;
        let words = program::words(launch, self.staging.staged_executable(), private)?;
        let streams = Streams::open(node, launch, &self.context, private)?;
        let loss = streams.loss.clone();
        let (payload, context, daemons) = (&launch.payload, &*self.context, &self.daemons);
        let (has_inner_job, has_own_steps) = (launch.awaits_inner_job, launch.is_resumable);
        let execution = Execution { node, payload, context, daemons, has_inner_job, has_own_steps };
        let exit = payload::run(&execution, &words, streams).await;
        self.staging.stage_out(exit).await?;
        self.staged_out = true;
        if let Some(loss) = loss.get() {
            return Err(JobError::Results { code: exit.code(), failures: loss.clone() });
        }
        Ok(Some(exit))
    }

    /// Lets `exec` on this node's host, and a guest's stand-ins, reach the job.
    fn open_entrance(&mut self) -> Result<(), JobError> {
        let (node, launch, rank) = (self.node, &self.launch, self.launch.rank);
        let (software, peers) = (launch.software.clone(), launch.peers.clone());
        if !node.is_guest() {
            let entrances = vec![(rank, visit::Entrance::Host(self.entrance.additions.clone()))];
            node.ready.send_replace(Some(Ready { entrances, software, peers }));
        } else if node.allocation().job.is_some() {
            let listener =
                visit::listen(stand_in::SOCKET).doing("listen for the scheduler's commands")?;
            if launch.is_resumable {
                stand_in::keep_steps_inside(&self.directory.private)
                    .doing("prepare for the job's steps")?;
            }
            let cores = peers.iter().map(|peer| peer.cores as usize).sum();
            self.server.spawn(stand_in::serve_turns(cores).doing("listen for the job's steps")?);
            let here = self.guest_entrance();
            self.server.spawn(self.entrance.clone().attend(listener, here));
        }
        Ok(())
    }

    fn guest_entrance(&self) -> GuestEntrance {
        let Launch { job, rank, secret, software, peers, entrance, .. } = &*self.launch;
        GuestEntrance {
            job: Some(*job),
            rank: *rank,
            address: entrance.unwrap_or((self.entrance.address, self.port).into()),
            secret: secret.clone(),
            software: software.clone(),
            peers: peers.clone(),
        }
    }

    /// An adopted job's commands come through the entrance, until a keeper says that it is over.
    async fn await_conclusion(&self) -> Option<Exit> {
        if self.launch.rank == 0 {
            self.node.advance(NodeReport::Started);
        }
        let mut concluded = self.node.concluded.subscribe();
        tokio::select! {
            exit = concluded.wait_for(Option::is_some) => *exit.ok()?,
            () = self.node.ended() => None,
        }
    }

    async fn wait_at_barrier(&mut self) -> Result<(), JobError> {
        self.barriers_reached += 1;
        let barrier = self.barriers_reached;
        self.node.advance(NodeReport::Reached { barrier, port: self.port });
        let mut passed = self.node.passed.subscribe();
        tokio::select! {
            _ = passed.wait_for(|(passed, _)| *passed >= barrier) => {}
            () = self.node.ended() => return Err(JobError::Ended),
        }
        let written = self.rsh_files.write_peers(&passed.borrow().1);
        written.doing("write the list of the job's nodes").map_err(JobError::SiteFault)
    }

    async fn clean_up(mut self) -> JobDirectory {
        let (node, launch) = (self.node, &*self.launch.clone());
        // On other ranks, the payload's remote commands still run, and get the scheduler's wait.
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
        node.processes.end_within(GRACE, &Spared::default()).await;
        self.staging.delete(self.staged_out);
        self.directory
    }

    async fn run_plans(
        &mut self,
        action: Action,
        plans: &[Plan],
        interruption: impl Future<Output = ()>,
    ) -> Result<(), JobError> {
        let (node, name) = (self.node, if action == Action::Start { "start" } else { "stop" });
        let destination = Destination::new(&node.uplink, Stream::Deploy, name, Overflow::Dropped);
        let (log, spool) = Log::spooled(destination, &self.directory.private)
            .doing("make a spool for the deploy log")?;
        let (barriers, mut arrivals) = mpsc::channel::<Arrival>(1);
        // Nodes finish at different times, and some may be gone, so `stop` has no barriers.
        let barriers = (action == Action::Start).then_some(barriers);
        let (mut surroundings, permit) = Surroundings::new(node.uplink.clone(), spool, barriers);
        let (plans, context) = (plans.to_vec(), self.context.clone());
        let earlier = Spared::all_running();
        node.processes.set_shared(true);
        let mut thread = tokio::task::spawn_blocking(move || {
            let mut results = plans.iter().map(|plan| surroundings.run(plan, &context));
            match action {
                Action::Start => results.try_for_each(|result| result),
                // One application's failure is no reason to leave the others running.
                Action::Stop => results.fold(Ok(()), Result::and),
            }
        });
        let barriers = async {
            while let Some(arrival) = arrivals.recv().await {
                self.wait_at_barrier().await?;
                let _ = arrival.send(());
            }
            Ok(())
        };
        let result = tokio::select! {
            result = &mut thread => result
                .unwrap_or_else(|panic| Err(panic.into()))
                .map_err(|cause| JobError::Plan { action: name, cause }),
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
