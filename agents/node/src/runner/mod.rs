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
//! On a physical node the runner is the hold's keeper, which stays until it is dismissed. In a
//! guest it exits once it has finished.

mod directory;
mod environment;
mod errands;
mod file_names;
mod file_systems;
mod job;
mod layout;
mod listener;
mod payload;
mod program;
mod rules;
mod script;
mod shared_paths;
mod signal_step;
mod signals;
mod staging;
mod streams;
mod task_prolog;
mod working_directory;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use tokio::net::UnixStream;
use tokio::sync::{broadcast, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use topcluster_model::{AttemptId, Exit};
use topcluster_protocol::allocation::{Allocation, EndCause, Signalling};
use topcluster_protocol::guest::RUNNER_SOCKET;
use topcluster_protocol::node::{
    AgentToWorker, Keeper, NodeOrder, NodeReport, TOKEN_VARIABLE, WorkerToAgent,
};

pub(crate) use self::environment::DEFAULT_PATH;
use self::errands::Errands;
use self::listener::{Listener, Meaning, Role};
use self::payload::OomKills;
use self::rules::RuleOptions;
use self::signals::Unwarned;
use crate::processes::{self, Processes, Spared};
use crate::uplink::{self, Carrier, Orders, Uplink};
use crate::{Cannot, Doing, OwnCommand, lock};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_CONTACT: Duration = Duration::from_secs(60);
/// How long a signalled runner tries to send the last of the output.
const LAST_WORDS: Duration = Duration::from_secs(3);
/// Taken from the scheduler's wait, at whose end it kills the keeper too.
const CLEANING_UP: Duration = Duration::from_millis(500);
const SIGNALLED: Exit = Exit::Code(143);
/// Signals for the steps that may wait to be sent.
const STEP_SIGNALS: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Keep {
    /// The host agent's socket
    #[arg(long)]
    socket: PathBuf,
    /// The job and its attempt, such as 12.1
    #[arg(long)]
    attempt: AttemptId,
    /// This host's place among the hold's hosts, from 0
    #[arg(long)]
    position: u32,
    /// How many hosts the hold has
    #[arg(long)]
    hosts: u32,
    /// How many cores it has on this host
    #[arg(long)]
    cores: u32,
    #[command(flatten)]
    rules: RuleOptions,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RunnerError {
    #[error("{TOKEN_VARIABLE} is not set")]
    NoToken,
    #[error("no host agent answered at {} within {FIRST_CONTACT:?}: {cause}", socket.display())]
    NoHostAgent { socket: PathBuf, cause: std::io::Error },
    #[error("the guest agent closed the link")]
    GuestAgentLeft,
    #[error(transparent)]
    System(#[from] Cannot),
}

pub(crate) async fn keep(keep: Keep, agent: OwnCommand) -> Result<u8, RunnerError> {
    let Keep { socket, attempt, position, hosts, cores, rules } = keep;
    let token = std::env::var(TOKEN_VARIABLE).map_err(|_| RunnerError::NoToken)?;
    let keeper = Keeper { attempt, token, position, hosts, cores };
    let (uplink, orders, carrier) = uplink::new();
    let mut runner = Runner::new(Place::Host, uplink.clone(), agent)?;
    runner.errands = Some(Errands::new(uplink, keeper.token.clone()));
    let allocation = runner.node.allocation.get_or_init(|| rules.allocation());
    let introduction = WorkerToAgent::Keeping(keeper, Box::new(allocation.clone()));
    let link = stay_connected(carrier, &socket, &introduction);
    let status = runner.serve(orders, rules.role(position), link).await;
    if runner.has_vms {
        crate::leaving::outlast_vms(&socket, attempt).await;
    }
    status
}

pub(crate) async fn in_guest(on_stdin: bool, agent: OwnCommand) -> Result<u8, RunnerError> {
    let connection = if on_stdin {
        uplink::take_stdin()?
    } else {
        let connection = UnixStream::connect(RUNNER_SOCKET).await;
        connection.doing(format_args!("reach the guest agent at {RUNNER_SOCKET}"))?
    };
    let (uplink, orders, mut carrier) = uplink::new();
    let mut runner = Runner::new(Place::Guest(OomKills::so_far()), uplink, agent)?;
    let link = async {
        carrier.carry(connection, None).await;
        RunnerError::GuestAgentLeft
    };
    runner.serve(orders, Role::Alone, link).await
}

/// Once it has reached the host agent, a keeper waits for it for as long as the hold lasts.
async fn stay_connected(
    mut carrier: Carrier,
    socket: &Path,
    introduction: &WorkerToAgent,
) -> RunnerError {
    let mut waiting_since = Some(Instant::now());
    loop {
        match UnixStream::connect(socket).await {
            Ok(connection) => {
                waiting_since = None;
                carrier.carry(connection, Some(introduction)).await;
            }
            Err(cause) if waiting_since.is_some_and(|since| since.elapsed() > FIRST_CONTACT) => {
                return RunnerError::NoHostAgent { socket: socket.into(), cause };
            }
            Err(_) => {}
        }
        sleep(RECONNECT_INTERVAL).await;
    }
}

#[derive(Clone, Copy)]
enum Place {
    Host,
    Guest(OomKills),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Finish,
    /// The scheduler is taking the hold away, so the payload's end is not its own doing.
    Signalled(Unwarned, EndCause),
}

/// What the runner shares with its job.
struct Node {
    place: Place,
    agent: OwnCommand,
    uplink: Uplink,
    processes: Arc<Processes>,
    /// A guest has it from its first `Launch`.
    allocation: OnceLock<Allocation>,
    /// While it runs.
    payload: Mutex<Option<Pid>>,
    step_signals: broadcast::Sender<u8>,
    /// The last barrier passed, and the members' remote-start ports.
    passed: watch::Sender<(u32, Vec<u16>)>,
    ending: watch::Sender<Option<Ending>>,
    /// Until then it is not known whether the scheduler's signal ends the hold.
    in_doubt: watch::Sender<Instant>,
    /// The answer to a repeated `Launch`.
    progress: Mutex<Option<NodeReport>>,
}

impl Node {
    /// Once the job is being ended, what becomes of it is no news.
    fn advance(&self, report: NodeReport) {
        if self.ending.borrow().is_none() {
            *lock(&self.progress) = Some(report.clone());
            self.uplink.report(report);
        }
    }

    fn allocation(&self) -> &Allocation {
        self.allocation.get_or_init(Allocation::default)
    }

    /// How long the job's processes have after SIGTERM.
    fn kill_wait(&self) -> Duration {
        let margin = if self.is_signalled() { CLEANING_UP } else { Duration::ZERO };
        self.allocation().rules.kill_wait.saturating_sub(margin)
    }

    fn is_signalled(&self) -> bool {
        matches!(*self.ending.borrow(), Some(Ending::Signalled(..)))
    }

    async fn ended(&self) {
        let _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    async fn signalled(&self) {
        let is_signalled = |now: &Option<Ending>| matches!(now, Some(Ending::Signalled(..)));
        let _ = self.ending.subscribe().wait_for(is_signalled).await;
    }

    async fn settled(&self) {
        let mut in_doubt = self.in_doubt.subscribe();
        loop {
            let left = in_doubt.borrow_and_update().saturating_duration_since(Instant::now());
            if left.is_zero() {
                return;
            }
            let _ = timeout(left, in_doubt.changed()).await;
        }
    }

    /// If a signal was the end, the scheduler's SIGKILL comes before the doubt is over.
    /// Returns when the earlier one was to end.
    fn doubt(&self) -> Instant {
        self.in_doubt.send_replace(Instant::now() + self.kill_wait())
    }
}

#[derive(PartialEq, Eq)]
enum Phase {
    Idle,
    Launched,
    Finished,
}

struct Runner {
    node: Arc<Node>,
    phase: Phase,
    /// Whether VMs may be running on the cores that this keeper holds.
    has_vms: bool,
    /// At most one task, which gives the payload's status when the job has been cleaned up.
    job: JoinSet<u8>,
    /// Only a keeper runs them.
    errands: Option<Errands>,
}

impl Runner {
    fn new(place: Place, uplink: Uplink, agent: OwnCommand) -> Result<Self, Cannot> {
        let node = Node {
            place,
            agent,
            uplink,
            processes: Processes::adopt()?,
            allocation: OnceLock::new(),
            payload: Mutex::default(),
            step_signals: broadcast::Sender::new(STEP_SIGNALS),
            in_doubt: watch::Sender::new(Instant::now()),
            passed: watch::Sender::default(),
            ending: watch::Sender::default(),
            progress: Mutex::default(),
        };
        Ok(Self {
            node: Arc::new(node),
            phase: Phase::Idle,
            has_vms: false,
            job: JoinSet::new(),
            errands: None,
        })
    }

    /// `link` carries the messages, and returns only if it gives up.
    async fn serve(
        &mut self,
        orders: Orders,
        role: Role,
        link: impl Future<Output = RunnerError>,
    ) -> Result<u8, RunnerError> {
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
        let mut last_words = std::pin::pin!(async {
            node.signalled().await;
            node.processes.gone_within(node.kill_wait(), &Spared::default()).await;
            sleep(LAST_WORDS).await;
        });
        loop {
            let finished = tokio::select! {
                biased;
                heard = listener.next(&node.processes), if !node.is_signalled() => {
                    let earlier = heard.may_be_the_end().then(|| node.doubt());
                    let meaning = listener.interpret(heard, &node.processes).await;
                    if let Some(earlier) = earlier {
                        node.in_doubt.send_replace(earlier);
                    }
                    self.act_on(meaning);
                    None
                }
                () = &mut time_is_up, if self.has_vms => return SIGNALLED,
                () = &mut last_words, if !self.has_vms => return SIGNALLED,
                Some(status) = self.job.join_next() => Some(status.unwrap_or(1)),
                Some(message) = orders.recv() => match message {
                    AgentToWorker::Dismiss { exit } => return exit,
                    AgentToWorker::Hosting => {
                        self.has_vms = true;
                        listener.hear_steps();
                        None
                    }
                    AgentToWorker::Vacated => return SIGNALLED,
                    AgentToWorker::Order(order) => self.carry_out(order).then_some(0),
                    AgentToWorker::Errand { call, errand } => {
                        if let Some(errands) = &mut self.errands {
                            errands.take(call, errand);
                        }
                        None
                    }
                },
            };
            if node.is_signalled() && self.job.is_empty() && !self.has_vms {
                return SIGNALLED;
            }
            match (finished, node.place) {
                (None, _) => {}
                (Some(status), Place::Guest(_)) => return Exit::Code(status),
                (Some(_), Place::Host) => {
                    self.phase = Phase::Finished;
                    node.uplink.report(NodeReport::Finished);
                }
            }
        }
    }

    fn act_on(&self, meaning: Meaning) {
        match meaning {
            Meaning::Pass { signalling, may_be_the_end } => {
                let all = may_be_the_end.then_some(Signalling::Doubt).into_iter().chain(signalling);
                all.for_each(|signalling| self.signal(signalling, Unwarned::Nobody));
            }
            Meaning::End { reached_all, cause } => {
                let spares_children = self.node.allocation().rules.spares_children && !reached_all;
                // The scheduler signals the steps on hosts itself.
                let unwarned = match (reached_all, spares_children) {
                    (true, _) => Unwarned::Nobody,
                    (false, true) => Unwarned::Script,
                    (false, false) => Unwarned::All,
                };
                self.signal(Signalling::End { spares_children, cause }, unwarned);
            }
        }
    }

    /// For the payload, wherever it runs. `unwarned` is of use only at the end.
    fn signal(&self, signalling: Signalling, unwarned: Unwarned) {
        if self.has_vms {
            self.node.uplink.report(NodeReport::Signal(signalling));
        }
        match (signalling, *lock(&self.node.payload)) {
            (Signalling::End { cause, .. }, _) => {
                self.node.ending.send_replace(Some(Ending::Signalled(unwarned, cause)));
                self.node.in_doubt.send_replace(Instant::now());
            }
            (Signalling::Doubt, _) => _ = self.node.doubt(),
            (Signalling::Steps(signal), _) => drop(self.node.step_signals.send(signal)),
            (Signalling::Script(signal), Some(pid)) => signals::send(pid.as_raw(), signal),
            (Signalling::Group(signal), Some(pid)) => signals::send(-pid.as_raw(), signal),
            (_, None) => {}
        }
    }

    /// Returns true for a `Finish` that finds nothing left to do.
    fn carry_out(&mut self, order: NodeOrder) -> bool {
        match order {
            NodeOrder::Launch(mut launch) if self.phase == Phase::Idle => {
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
                self.phase = Phase::Launched;
                self.job.spawn(job::carry_out(self.node.clone(), *launch));
            }
            NodeOrder::Launch(_) => {
                if let Some(report) = lock(&self.node.progress).clone() {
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
                return self.phase != Phase::Launched;
            }
            NodeOrder::Signal(signalling) => {
                let is_script_only =
                    matches!(signalling, Signalling::End { spares_children: true, .. });
                let unwarned =
                    if is_script_only { Unwarned::ScriptAndSteps } else { Unwarned::All };
                self.signal(signalling, unwarned);
            }
            NodeOrder::Install(_)
            | NodeOrder::Join(_)
            | NodeOrder::Enter(_)
            | NodeOrder::Reply { .. } => {}
        }
        false
    }
}
