//! The runner: a process of the job's owner that carries out `Launch`, `Pass` and `Finish`.
//!
//! ```text
//! idle --Launch--> start plans --> payload --> exited --Finish--> stop plans --> finished
//!                       |             |                              ^
//!                       +---Finish----+------------------------------+
//!
//! from anywhere: Dismiss, a signal or a lost guest agent --> kill, clean up, exit
//! ```
//!
//! On a physical node the runner is the keeper, which stays until it is dismissed. In a guest it
//! exits once it has finished.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use topcluster_model::{AttemptId, Exit, Keeper};
use topcluster_protocol::adoption::keeper_socket;
use topcluster_protocol::allocation::Signalling;
use topcluster_protocol::guest::RUNNER_SOCKET;
use topcluster_protocol::node::{
    AgentToWorker, Failure, NodeOrder, NodeReport, TOKEN_VARIABLE, WorkerToAgent,
};
use topcluster_protocol::staging::HostTask;

use super::host_commands::HostCommands;
use super::host_tasks::HostTasks;
use super::job;
use super::listener::{FATAL, Listener, Meaning, Role};
use super::node::{Ending, Node, Place, TermTargets};
use super::options::Keep;
use super::reception::Reception;
use crate::error::{Doing, WorkerError};
use crate::own_command::OwnCommand;
use crate::processes::{self, Spared};
use crate::sync::lock;
use crate::uplink::{self, LinkDriver, Orders};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_CONTACT: Duration = Duration::from_secs(60);
/// How long a signalled runner tries to send the last of the output.
const FLUSH_TIME: Duration = Duration::from_secs(3);
/// This is longer than schedulers wait by default before they kill.
const LEAVING_LIMIT: Duration = Duration::from_secs(60);
const SIGNALLED: Exit = Exit::Code(143);

pub(crate) async fn keep(keep: Keep, agent: OwnCommand) -> Result<u8, WorkerError> {
    let Keep { ref socket, attempt, position, hosts, cores, .. } = keep;
    let is_scripts_host =
        keep.script_host.is_some() && keep.script_host == std::env::var_os("SLURMD_NODENAME");
    if is_scripts_host {
        return Ok(0);
    }
    let token = std::env::var(TOKEN_VARIABLE).map_err(|_| WorkerError::NoToken)?;
    let keeper = Keeper { attempt, token, position, hosts, cores };
    let (uplink, orders, driver) = uplink::new();
    let host_tasks = HostTasks::new(uplink.clone(), keeper.token.clone());
    let mut runner = Runner::new(Node::new(Place::Host, uplink, agent)?, Some(host_tasks));
    let allocation = runner.node.allocation.get_or_init(|| keep.allocation());
    if let Some(job) = &allocation.job {
        let commands = HostCommands {
            node: runner.node.clone(),
            scheduler: job.scheduler,
            directory: keep.squeue.as_deref().and_then(Path::parent).map(Into::into),
            socket: keeper_socket(attempt, &keeper.token),
            has_plugin: Default::default(),
        };
        let has_script = keep.beside_script || keep.script_host.is_some();
        let reception = Reception::open(commands, attempt.job.is_adopted(), has_script);
        runner.reception = Some(reception.doing("listen for the job's commands")?);
        runner.is_adopted = attempt.job.is_adopted();
    }
    let introduction = WorkerToAgent::Keeping(keeper, Box::new(allocation.clone()));
    let link = stay_connected(driver, socket, &introduction);
    let status = runner.serve(orders, keep.role(), link).await;
    if runner.has_vms {
        let _ = timeout(LEAVING_LIMIT, wait_for_vms(socket, attempt)).await;
    }
    if let Some(reception) = runner.reception {
        reception.close(runner.failure).await;
    }
    // Slurm's accounts would show the step of an adopted job's keepers as failed.
    status.map(|code| if runner.is_adopted { 0 } else { code })
}

pub(crate) async fn in_guest(on_stdin: bool, agent: OwnCommand) -> Result<u8, WorkerError> {
    let connection = if on_stdin {
        uplink::take_stdin()?
    } else {
        let connection = UnixStream::connect(RUNNER_SOCKET).await;
        connection.doing(format_args!("reach the guest agent at {RUNNER_SOCKET}"))?
    };
    let (uplink, orders, mut driver) = uplink::new();
    let place = Place::Guest { earlier_oom_kills: processes::oom_kills() };
    let mut runner = Runner::new(Node::new(place, uplink, agent)?, None);
    let link = async {
        driver.run(connection, None).await;
        WorkerError::GuestAgentLeft
    };
    runner.serve(orders, Role::Alone, link).await
}

/// After the first contact, a keeper tries to reconnect for as long as the allocation lasts.
async fn stay_connected(
    mut driver: LinkDriver,
    socket: &Path,
    introduction: &WorkerToAgent,
) -> WorkerError {
    let mut waiting_since = Some(Instant::now());
    loop {
        match UnixStream::connect(socket).await {
            Ok(connection) => {
                waiting_since = None;
                driver.run(connection, Some(introduction)).await;
            }
            Err(cause) if waiting_since.is_some_and(|since| since.elapsed() > FIRST_CONTACT) => {
                let (socket, limit) = (socket.into(), FIRST_CONTACT);
                return WorkerError::NoHostAgent { socket, limit, cause };
            }
            Err(_) => {}
        }
        sleep(RECONNECT_INTERVAL).await;
    }
}

/// The scheduler gives a keeper's cores away when it exits, so its VMs must stop first. This also
/// waits for a host agent that is restarting.
async fn wait_for_vms(socket: &Path, attempt: AttemptId) {
    loop {
        if let Ok(connection) = UnixStream::connect(socket).await {
            let mut agent = topcluster_protocol::link::<_, AgentToWorker, _>(connection);
            if agent.send(WorkerToAgent::Leaving(attempt)).await.is_ok() {
                return drop(agent.next().await);
            }
        }
        sleep(RECONNECT_INTERVAL).await;
    }
}

struct Runner {
    node: Arc<Node>,
    /// No job has been launched or finished yet.
    is_idle: bool,
    has_vms: bool,
    /// At most one task, which gives the payload's status when the job has been cleaned up.
    job: JoinSet<u8>,
    host_tasks: Option<HostTasks>,
    reception: Option<Reception>,
    is_adopted: bool,
    /// When an adopted job's keeper must go, because the scheduler is ending the allocation.
    leaves_by: Option<tokio::time::Instant>,
    failure: Option<Failure>,
}

impl Runner {
    fn new(node: Node, host_tasks: Option<HostTasks>) -> Self {
        let (node, job) = (Arc::new(node), JoinSet::new());
        Self {
            node,
            is_idle: true,
            has_vms: false,
            job,
            host_tasks,
            reception: None,
            is_adopted: false,
            leaves_by: None,
            failure: None,
        }
    }

    /// `link` carries the messages, and returns only if it gives up.
    async fn serve(
        &mut self,
        orders: Orders,
        role: Role,
        link: impl Future<Output = WorkerError>,
    ) -> Result<u8, WorkerError> {
        let mut listener = Listener::new(role).doing("watch for signals")?;
        let result = tokio::select! {
            biased;
            exit = self.obey(orders, &mut listener) => Ok(exit),
            error = link => Err(error),
        };
        listener.close(matches!(result, Ok(Exit::Signal(_)))).await;
        // The processes go first, or they could refill the directory that the job removes.
        processes::kill_descendants(&Spared::default());
        self.job.shutdown().await;
        self.node.processes.set_shared(false);
        self.node.processes.kill(&Spared::default()).await;
        result.map(Exit::code)
    }

    async fn obey(&mut self, mut orders: Orders, listener: &mut Listener) -> Exit {
        let node = self.node.clone();
        let mut time_is_up = std::pin::pin!(async {
            node.signalled().await;
            sleep(node.kill_wait()).await;
        });
        let mut output_flushed = std::pin::pin!(async {
            node.signalled().await;
            node.processes.gone_within(node.kill_wait(), &Spared::default()).await;
            sleep(FLUSH_TIME).await;
        });
        loop {
            let finished = tokio::select! {
                biased;
                received = listener.next(&node.processes), if !node.is_signalled() && self.leaves_by.is_none() => {
                    let earlier = FATAL.contains(&received.number).then(|| node.expect_end());
                    let meaning = listener.interpret(received, &node.processes).await;
                    if let Some(earlier) = earlier {
                        node.may_end_until.send_replace(earlier);
                    }
                    self.act_on(meaning);
                    None
                }
                () = &mut time_is_up, if self.has_vms => return SIGNALLED,
                () = &mut output_flushed, if !self.has_vms => return SIGNALLED,
                Some(()) = OptionFuture::from(self.leaves_by.map(sleep_until)) => return SIGNALLED,
                Some(()) = OptionFuture::from(self.reception.as_ref().map(Reception::script_left)) => {
                    return SIGNALLED;
                }
                Some(status) = self.job.join_next() => Some(status.unwrap_or(1)),
                Some(message) = orders.recv() => match message {
                    AgentToWorker::Dismiss { exit, failure } => {
                        self.failure = failure;
                        return exit;
                    }
                    AgentToWorker::Adopted(_) => None,
                    AgentToWorker::Progress(line) => {
                        node.news.send_replace(line);
                        None
                    }
                    AgentToWorker::Hosting => {
                        self.has_vms = true;
                        listener.watch_steps();
                        None
                    }
                    AgentToWorker::Resumable => {
                        listener.watch_for_end();
                        None
                    }
                    AgentToWorker::Vacated => return SIGNALLED,
                    AgentToWorker::Order(order) => self.carry_out(order).then_some(0),
                    AgentToWorker::HostTask { call, task } => {
                        self.take_host_task(call, task);
                        None
                    }
                },
            };
            if node.is_signalled() && self.job.is_empty() && !self.has_vms {
                return SIGNALLED;
            }
            match (finished, node.place) {
                (None, _) => {}
                (Some(status), Place::Guest { .. }) => return Exit::Code(status),
                (Some(_), Place::Host) => {
                    self.is_idle = false;
                    node.uplink.report(NodeReport::Finished);
                }
            }
        }
    }

    fn take_host_task(&mut self, call: u64, task: HostTask) {
        match (task, &mut self.reception, &mut self.host_tasks) {
            (HostTask::Connect(guest), Some(reception), _) => reception.add_guest(*guest),
            (task, _, Some(host_tasks)) => host_tasks.take(call, task),
            _ => {}
        }
    }

    fn act_on(&mut self, meaning: Meaning) {
        match meaning {
            // The keeper stays until its VMs are saved and it is dismissed, or until it is killed.
            Meaning::Save(cause) => {
                self.node.uplink.report(NodeReport::Signal(Signalling::Save(cause)))
            }
            Meaning::Pass { signalling: Some(steps @ Signalling::Steps(_)), .. }
                if self.is_adopted =>
            {
                self.signal(steps, TermTargets::Nobody)
            }
            // The scheduler signals an adopted job's commands itself.
            Meaning::Pass { .. } if self.is_adopted => {}
            Meaning::End { .. } if self.is_adopted => {
                let has_nodes = self.reception.as_mut().is_some_and(Reception::wind_up);
                let time = self.node.kill_wait().saturating_sub(FLUSH_TIME) * u32::from(has_nodes);
                self.leaves_by = Some(tokio::time::Instant::now() + time);
            }
            Meaning::Pass { signalling, may_be_the_end } => {
                let all =
                    may_be_the_end.then_some(Signalling::MayEnd).into_iter().chain(signalling);
                all.for_each(|signalling| self.signal(signalling, TermTargets::Nobody));
            }
            Meaning::End { reached_all, cause } => {
                let spares_children = self.node.allocation().rules.spares_children && !reached_all;
                // The scheduler signals the steps on hosts itself.
                let term_targets = match (reached_all, spares_children) {
                    (true, _) => TermTargets::Nobody,
                    (false, true) => TermTargets::Script,
                    (false, false) => TermTargets::All,
                };
                self.signal(Signalling::End { spares_children, cause }, term_targets);
            }
        }
    }

    /// Signals the payload, here or in a VM. `term_targets` matters only for `Signalling::End`.
    fn signal(&self, signalling: Signalling, term_targets: TermTargets) {
        if self.has_vms {
            self.node.uplink.report(NodeReport::Signal(signalling));
        }
        match (signalling, *lock(&self.node.payload)) {
            (Signalling::End { cause, .. }, _) => {
                self.node.ending.send_replace(Some(Ending::Signalled(term_targets, cause)));
                self.node.may_end_until.send_replace(Instant::now());
            }
            (Signalling::MayEnd, _) => _ = self.node.expect_end(),
            (Signalling::Steps(signal), _) => drop(self.node.step_signals.send(signal)),
            (Signalling::Script(signal), Some(pid)) => processes::send(pid.as_raw(), signal),
            (Signalling::Group(signal), Some(pid)) => processes::send(-pid.as_raw(), signal),
            (Signalling::Save(_), _) | (_, None) => {}
        }
    }

    /// Returns true for a `Finish` that finds nothing left to do.
    fn carry_out(&mut self, order: NodeOrder) -> bool {
        match order {
            NodeOrder::Launch(mut launch) if self.is_idle => {
                let Node { agent, uplink, allocation, .. } = &*self.node;
                if let Some(keepers) = launch.allocation.take() {
                    allocation.get_or_init(|| keepers);
                }
                if launch.payload.is_service
                    && let Err(error) = crate::service::make_payload(&mut launch, agent, uplink)
                {
                    uplink
                        .report(NodeReport::Failed { reason: error.to_string(), site_fault: true });
                    return false;
                }
                self.is_idle = false;
                self.job.spawn(job::carry_out(self.node.clone(), *launch));
            }
            // The guest agent answers repeats itself, and passes on only the first after a move.
            NodeOrder::Launch(launch) if self.node.is_guest() => {
                _ = self.node.moved.send_replace(Some(launch))
            }
            NodeOrder::Launch(_) => {
                let progress = lock(&self.node.progress).clone();
                let is_finishing = matches!(*self.node.ending.borrow(), Some(Ending::Finish));
                if let Some(report) = NodeReport::repeated(progress, is_finishing) {
                    self.node.uplink.report(report);
                }
            }
            NodeOrder::Pass { barrier, ports } => {
                if barrier > self.node.passed.borrow().0 {
                    self.node.passed.send_replace((barrier, ports));
                }
            }
            NodeOrder::Finish => {
                self.node.ending.send_modify(|ending| _ = ending.get_or_insert(Ending::Finish));
                return self.job.is_empty();
            }
            NodeOrder::Signal(signalling) => {
                let is_script_only =
                    matches!(signalling, Signalling::End { spares_children: true, .. });
                let term_targets =
                    if is_script_only { TermTargets::ScriptAndSteps } else { TermTargets::All };
                self.signal(signalling, term_targets);
            }
            NodeOrder::Install(_)
            | NodeOrder::Join(_)
            | NodeOrder::Enter(_)
            | NodeOrder::Reply { .. } => {}
        }
        false
    }
}
