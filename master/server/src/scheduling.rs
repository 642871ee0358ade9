//! Runs the scheduler's commands away from the state driver, and turns the answers into events.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use topcluster_engine::{Event, Place, SubmitFailure};
use topcluster_model::{AttemptId, NodeId};
use topcluster_protocol::node::NodeOrder;
use topcluster_schedulers::{
    EndMail, GuestNode, HoldRequest, HostChoice, InnerRequest, JobRole, Scheduler, SchedulerError,
    SchedulerJobId, SightingState, Trim, Watch,
};
use tracing::warn;

use crate::state::{self, StateHandle};

const DESCRIBE_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const TRIES: usize = 100;
const EXAMINATIONS: usize = 20;

pub(crate) enum Task {
    Submit(Box<HoldRequest>),
    Revise(SchedulerJobId, HostChoice),
    Cancel(SchedulerJobId),
    Requeue(SchedulerJobId),
    Trim(Trim),
    Mail(EndMail),
    Poll(Vec<Watch>),
    Describe,
    Enrol(Place, GuestNode),
    SubmitInner(InnerRequest),
    /// A node of this owner's inner job has failed for this reason, unless that job was ended.
    Examine(String, NodeId, String),
    /// With an attempt, the engine is told when the nodes are gone.
    Unregister(Option<AttemptId>, Vec<String>),
}

pub(crate) struct Scheduling {
    tasks: mpsc::UnboundedSender<Task>,
    polls: Arc<Polls>,
    stale: Arc<Notify>,
}

/// An owner who is asked for again while waiting is asked about once.
#[derive(Default)]
struct Polls {
    wanted: Mutex<BTreeMap<String, Watch>>,
    added: Notify,
}

impl Polls {
    fn wanted(&self) -> MutexGuard<'_, BTreeMap<String, Watch>> {
        self.wanted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
struct Worker {
    scheduler: Arc<dyn Scheduler>,
    state: StateHandle,
}

impl Scheduling {
    /// Returns the queue, and the work of serving it.
    pub(crate) fn new(
        scheduler: Arc<dyn Scheduler>,
        state: StateHandle,
    ) -> (Self, impl Future<Output = ()>) {
        let ((tasks, queue), polls) = (mpsc::unbounded_channel(), Arc::<Polls>::default());
        let (worker, stale) = (Worker { scheduler, state }, Arc::new(Notify::new()));
        (Self { tasks, polls: polls.clone(), stale: stale.clone() }, async move {
            tokio::select! {
                () = worker.serve(queue) => {}
                () = worker.keep_polling(&polls) => {}
                () = worker.keep_describing(&stale) => {}
            }
        })
    }

    pub(crate) fn push(&self, task: Task) {
        match task {
            Task::Poll(watches) => {
                self.polls.wanted().extend(watches.into_iter().map(|it| (it.owner.clone(), it)));
                self.polls.added.notify_one();
            }
            Task::Describe => self.stale.notify_one(),
            task => drop(self.tasks.send(task)),
        }
    }
}

impl Worker {
    /// Holds are handled one at a time, so they reach the scheduler in the engine's order.
    /// Tasks that wait for guests run beside them.
    async fn serve(&self, mut queue: mpsc::UnboundedReceiver<Task>) {
        let mut inner_submissions = HashMap::new();
        while let Some(task) = queue.recv().await {
            let worker = self.clone();
            match task {
                Task::Submit(hold) => self.submit(&hold).await,
                Task::Revise(id, hosts) => log(self.scheduler.revise_hold(&id, &hosts).await),
                Task::Cancel(id) => log(self.scheduler.cancel(&[id]).await),
                Task::Requeue(id) => log(self.scheduler.requeue_hold(&id).await),
                Task::Examine(owner, node, reason) => {
                    tokio::spawn(worker.examine(owner, node, reason));
                }
                Task::Mail(mail) => log(self.scheduler.mail_end(&mail).await),
                Task::Trim(trim) => drop(tokio::spawn(worker.trim(trim))),
                Task::Poll(_) | Task::Describe => {}
                Task::Enrol(place, node) => drop(tokio::spawn(worker.enrol(place, node))),
                Task::SubmitInner(job) => {
                    let attempt = job.attempt;
                    let earlier = inner_submissions.remove(&attempt);
                    inner_submissions.insert(attempt, after(earlier, worker.submit_inner(job)));
                }
                Task::Unregister(attempt, nodes) => {
                    // Or the inner job and its reservation could appear after the nodes are gone.
                    let earlier = attempt.and_then(|attempt| inner_submissions.remove(&attempt));
                    after(earlier, worker.unregister(attempt, nodes));
                }
            }
        }
    }

    async fn keep_describing(&self, stale: &Notify) {
        loop {
            let pause = match self.scheduler.describe().await {
                Ok(limits) => {
                    self.state.tell(move |state| state.site_listed(limits)).await;
                    self.look_for_orphans().await;
                    DESCRIBE_INTERVAL
                }
                Err(error) => {
                    warn!("cannot list the scheduler's hosts: {error}");
                    RETRY_INTERVAL
                }
            };
            tokio::time::sleep(RETRY_INTERVAL).await;
            let _ = tokio::time::timeout(pause - RETRY_INTERVAL, stale.notified()).await;
        }
    }

    async fn look_for_orphans(&self) {
        if self.scheduler.registers_guests() {
            let asked = state::now();
            match self.scheduler.registered_guests().await {
                Ok(names) => self.state.tell(move |state| state.guests_listed(asked, names)).await,
                Err(error) => warn!("{error}"),
            }
        }
    }

    async fn submit(&self, hold: &HoldRequest) {
        let result = self.scheduler.submit_hold(hold).await.map(Into::into).map_err(|error| {
            warn!(job = %hold.attempt, "{error}");
            match error {
                SchedulerError::Refused { .. } => SubmitFailure::Refused(error.to_string()),
                SchedulerError::QueueFull { reason } => SubmitFailure::QueueFull(reason),
                SchedulerError::Unanswered { .. } => SubmitFailure::Unanswered,
            }
        });
        self.state.handle(Event::HoldSubmitted { attempt: hold.attempt, result }).await;
    }

    async fn keep_polling(&self, polls: &Polls) {
        loop {
            polls.added.notified().await;
            let watches = Vec::from_iter(std::mem::take(&mut *polls.wanted()).into_values());
            for watches in watches.chunks(self.scheduler.owners_per_poll()) {
                self.poll(watches).await;
            }
        }
    }

    async fn poll(&self, watches: &[Watch]) {
        let asked = state::now();
        let owners = watches.iter().map(|watch| watch.owner.as_str().into()).collect();
        match self.scheduler.poll(watches).await {
            Ok(found) => self.state.tell(move |state| state.polled(asked, owners, found)).await,
            Err(error) => warn!("{error}"),
        }
    }

    async fn trim(self, trim: Trim) {
        for _ in 0..TRIES {
            match self.scheduler.trim_hold(&trim).await {
                Err(SchedulerError::Unanswered { .. }) => tokio::time::sleep(RETRY_INTERVAL).await,
                outcome => return log(outcome),
            }
        }
    }

    async fn enrol(self, place: Place, node: GuestNode) {
        match self.scheduler.enrolment(&node).await {
            Ok(enrolment) => {
                self.state.tell(move |state| state.join(place, NodeOrder::Join(enrolment))).await;
            }
            Err(error) => {
                let reason = error.to_string();
                let failed = Event::NodeFailed { node: place.node, reason, site_fault: true };
                self.state.handle(failed).await;
            }
        }
    }

    async fn submit_inner(self, job: InnerRequest) {
        let attempt = job.attempt;
        let event = match self.scheduler.submit_inner(&job).await {
            Ok(id) => Event::InnerSubmitted { attempt, id: id.into() },
            Err(error) => Event::InnerLost { attempt, reason: error.to_string() },
        };
        self.state.handle(event).await;
    }

    /// The node cannot tell a fault from an `scancel` or a requeue of the inner job, and the
    /// scheduler tells only once that job's processes have gone.
    async fn examine(self, owner: String, node: NodeId, reason: String) {
        let watches = [Watch { owner, holds: Vec::new() }];
        for _ in 0..EXAMINATIONS {
            let Ok(mut found) = self.scheduler.poll(&watches).await else { break };
            found.retain(|it| (it.role, it.attempt) == (JobRole::Inner, node.attempt));
            found.retain(|it| it.owner == watches[0].owner);
            let still_runs =
                found.iter().any(|it| it.state == SightingState::Running && it.restarts == 0);
            self.state.tell(|state| state.polled(state::now(), Vec::new(), found)).await;
            if !still_runs {
                break;
            }
            tokio::time::sleep(RETRY_INTERVAL / 4).await;
        }
        let fail = move |state: &mut state::State| {
            if state.engine.job_at(node.attempt).is_some_and(|job| job.attempt.ending.is_none()) {
                state.handle(Event::NodeFailed { node, reason, site_fault: true });
            }
        };
        self.state.tell(fail).await;
    }

    async fn unregister(self, attempt: Option<AttemptId>, nodes: Vec<String>) {
        for _ in 0..TRIES {
            match self.scheduler.unregister(&nodes).await {
                Ok(()) => break,
                Err(error) => warn!("cannot unregister {}: {error}", nodes.join(", ")),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        if let Some(attempt) = attempt {
            self.state.handle(Event::Unregistered { attempt }).await;
        }
    }
}

fn after(
    earlier: Option<JoinHandle<()>>,
    work: impl Future<Output = ()> + Send + 'static,
) -> JoinHandle<()> {
    tokio::spawn(async {
        if let Some(earlier) = earlier {
            let _ = earlier.await;
        }
        work.await;
    })
}

/// The engine asks again if the next poll shows no effect.
fn log(result: Result<(), SchedulerError>) {
    if let Err(error) = result {
        warn!("{error}");
    }
}
