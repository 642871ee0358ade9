//! Gets the job's nodes, by having it adopted or by finding the keeper that it has.

use std::path::Path;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};
use topcluster_model::{Exit, Software};
use topcluster_protocol::adoption::{Answer, Request, keeper_socket};
use topcluster_protocol::node::{AgentToWorker, Failure, WorkerToAgent};
use topcluster_protocol::{Link, link};

use super::error::{ExecError, Obstacle};
use super::job::{Job, variable};
use super::keepers::Keepers;
use super::options::Exec;
use crate::error::{Doing, tell};
use crate::own_command::OwnCommand;
use crate::visit::{self, Entrance, Visit, Welcome};

/// `JOB:SOCKET`, by which a command's steps find their keepers without the host agent.
pub(super) const KEEPER_VARIABLE: &str = "TOPCLUSTER_KEEPER";
const ANSWER_TIME: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const CONNECT_INTERVAL: Duration = Duration::from_millis(2);
/// For the job's VMs to be wiped and put into the pool.
const RELEASE_TIME: Duration = Duration::from_secs(120);

/// A command's stay on its job's nodes.
pub(super) struct Stay {
    keeper: Link<UnixStream, Welcome, Visit>,
    pub(super) socket: String,
    keepers: Keepers,
}

struct Search<'a> {
    options: &'a Exec,
    job: &'a Job,
    agent: &'a OwnCommand,
    keepers: Option<Keepers>,
    /// When the site last showed that it is working on the job.
    heard: Instant,
}

pub(super) async fn ask_agent(socket: &Path, request: Request) -> Option<Answer> {
    let ask = async {
        let mut agent = link(UnixStream::connect(socket).await.ok()?);
        agent.send(WorkerToAgent::Adopt(request)).await.ok()?;
        match agent.next().await {
            Some(Ok(AgentToWorker::Adopted(answer))) => Some(answer),
            _ => None,
        }
    };
    timeout(ANSWER_TIME, ask).await.ok().flatten()
}

pub(super) async fn obtain(
    options: &Exec,
    job: &Job,
    agent: &OwnCommand,
) -> Result<(Stay, Entrance), ExecError> {
    let mut search = Search { options, job, agent, keepers: None, heard: Instant::now() };
    let mut pause = FIRST_PAUSE;
    loop {
        let cause = match search.find_keeper().await? {
            Ok(socket) => match search.visit(&socket).await? {
                Ok(entered) => return Ok(entered),
                Err(obstacle) => obstacle,
            },
            Err(obstacle) => obstacle,
        };
        if search.heard.elapsed() >= options.wait {
            return Err(ExecError::TimedOut { waited: options.wait, cause });
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn ask_about(options: &Exec, job: &Job) -> Option<Answer> {
    let (job, software) = (Some(job.claim.clone()), options.software());
    ask_agent(&options.host_socket, Request { job, software, wants_warnings: false }).await
}

pub(super) fn pass_on(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell(format_args!("warning: {warning}")));
}

impl Search<'_> {
    async fn find_keeper(&mut self) -> Result<Result<String, Obstacle>, ExecError> {
        let Self { options, job, agent, .. } = *self;
        if let Some(socket) = &options.keeper {
            return Ok(Ok(socket.clone()));
        }
        // Jobs inherit the variable, and an earlier start of this one had another keeper.
        let known = variable(KEEPER_VARIABLE)
            .and_then(|it| Some(it.strip_prefix(&job.claim.id)?.strip_prefix(':')?.to_owned()));
        if let Some(socket) = known.filter(|socket| visit::connect(socket).is_ok()) {
            return Ok(Ok(socket));
        }
        Ok(match ask_about(options, job).await {
            Some(Answer::Adopted(adoption)) => {
                if self.keepers.is_none() {
                    pass_on(&adoption.warnings);
                    let keepers = Keepers::start(agent, job, &adoption, &options.host_socket).await;
                    self.keepers = Some(keepers.doing("start the job's keepers")?);
                }
                Ok(keeper_socket(adoption.attempt, &adoption.token))
            }
            Some(Answer::Starting { socket } | Answer::Kept { socket, .. }) => Ok(socket),
            Some(Answer::Refused(reason)) => return Err(ExecError::Refused(reason)),
            Some(Answer::Later(reason)) => Err(Obstacle::Site(reason)),
            Some(Answer::Available | Answer::Warned(_)) | None => {
                Err(Obstacle::NoAgent(options.host_socket.clone()))
            }
        })
    }

    async fn visit(
        &mut self,
        socket: &str,
    ) -> Result<Result<(Stay, Entrance), Obstacle>, ExecError> {
        let Some(connection) = self.connect(socket).await? else {
            return Ok(Err(Obstacle::NoKeeper));
        };
        let (mut keeper, software) = (link(connection), self.options.software());
        let task = variable("SLURM_LOCALID").and_then(|id| id.parse().ok()).unwrap_or(0);
        let arrival =
            Visit::Arrive { software: software.clone(), task, is_script: self.job.is_script };
        let _ = keeper.send(arrival).await;
        let speaks = self.job.is_first_task();
        let welcome = async {
            loop {
                match keeper.next().await {
                    Some(Ok(Welcome::Progress(line))) if speaks => {
                        tell(format_args!("image: {line}"))
                    }
                    Some(Ok(Welcome::Progress(_))) => {}
                    welcome => return welcome,
                }
            }
        };
        let welcome = tokio::select! {
            welcome = welcome => welcome,
            cause = self.lose_patience() => return Ok(Err(cause)),
        };
        match welcome {
            Some(Ok(Welcome::Enter(entrance))) => {
                let mut keepers = self.keepers.take().unwrap_or_default();
                keepers.let_go().await;
                Ok(Ok((Stay { keeper, socket: socket.into(), keepers }, entrance)))
            }
            Some(Ok(Welcome::Refused(has))) => {
                Err(ExecError::OtherSoftware { has: has.into(), wanted: software.into() })
            }
            Some(Ok(Welcome::Failed(failure))) => Err(failure.into()),
            // Keepers of our own that have gone without a word would go again.
            _ if self.keepers.is_some() => Err(keeper_failure("has ended")),
            _ => Ok(Err(Obstacle::NoKeeper)),
        }
    }

    /// A keeper that is being started needs a moment to listen.
    async fn connect(&mut self, socket: &str) -> Result<Option<UnixStream>, ExecError> {
        let connect = async {
            loop {
                match visit::connect(socket) {
                    Ok(connection) => return connection,
                    Err(_) => sleep(CONNECT_INTERVAL).await,
                }
            }
        };
        tokio::select! {
            biased;
            connected = timeout(LONGEST_PAUSE, connect) => Ok(connected.ok()),
            Some(()) = OptionFuture::from(self.keepers.as_mut().map(Keepers::have_failed)) => {
                Err(keeper_failure("could not be started"))
            }
        }
    }

    /// Installing may take hours, so the wait counts only while the master is away.
    async fn lose_patience(&mut self) -> Obstacle {
        loop {
            sleep(LONGEST_PAUSE).await;
            let cause = match ask_about(self.options, self.job).await {
                Some(Answer::Kept { is_master_away: true, .. }) => Obstacle::NoMaster,
                Some(Answer::Later(reason)) => Obstacle::Site(reason),
                None => Obstacle::NoAgent(self.options.host_socket.clone()),
                Some(_) => {
                    self.heard = Instant::now();
                    continue;
                }
            };
            if self.heard.elapsed() >= self.options.wait {
                return cause;
            }
        }
    }
}

fn keeper_failure(what: &str) -> ExecError {
    Failure { reason: format!("the job's keeper {what}"), site_fault: true }.into()
}

impl Stay {
    /// Returns when the job has lost its nodes. Safe to cancel.
    pub(super) async fn cut_short(&mut self) -> ExecError {
        match self.keeper.next().await {
            Some(Ok(Welcome::Failed(failure))) => failure.into(),
            _ => ExecError::Stopped,
        }
    }

    /// The job ends with its script, which therefore waits until the nodes are given back. Without
    /// the master it cannot, and the job's VMs are then destroyed. Returns the failure, if one had
    /// ended the job before its script did.
    pub(super) async fn end(mut self, exit: Exit, options: &Exec, job: &Job) -> Option<Failure> {
        let _ = self.keeper.send(Visit::Done(exit)).await;
        if !job.is_script {
            return None;
        }
        let is_away = async {
            loop {
                sleep(LONGEST_PAUSE).await;
                // With a claim, the master might take the question for a new command's.
                let request =
                    Request { job: None, software: Software::default(), wants_warnings: false };
                if let None | Some(Answer::Later(_)) =
                    ask_agent(&options.host_socket, request).await
                {
                    return;
                }
            }
        };
        let failure = tokio::select! {
            last = timeout(RELEASE_TIME, self.keeper.next()) => match last {
                Ok(Some(Ok(Welcome::Failed(failure)))) => Some(failure),
                _ => None,
            },
            () = is_away => None,
        };
        drop(self.keeper);
        self.keepers.await_exit().await;
        failure
    }
}
