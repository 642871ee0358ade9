//! A scheduler for this one machine, kept in memory.
//!
//! ```text
//! Pending -> Running -> Ended -> forgotten
//!    `------ cancel -----^
//! ```

mod keeper;
mod queue;

use std::collections::{HashMap, VecDeque};
use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::process::Command;
use tokio::sync::Notify;
use topcluster_doctor::Report;
use topcluster_model::{HoldEnd, Obstacle, Shape};
use topcluster_protocol::node::Enrolment;

use crate::{GuestNode, HoldRequest, HostChoice, InnerRequest, JobRole, Scheduler, SchedulerError};
use crate::{SchedulerHost, SchedulerJobId, Sighting, SightingState, SiteLimits, lock, refused};
use crate::{SchedulerQueue, Watch};
use queue::{Queue, Resources, Waiting};

const QUEUE: &str = "local";
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

pub struct Local {
    host_name: String,
    capacity: Resources,
    state: Arc<Mutex<State>>,
}

struct State {
    submitted: u64,
    jobs: HashMap<SchedulerJobId, Job>,
    queue: Queue<Start>,
    /// Oldest first.
    ended: VecDeque<(Instant, SchedulerJobId)>,
}

struct Job {
    sighting: Sighting,
    cancelled: Arc<Notify>,
}

struct Start {
    id: SchedulerJobId,
    command: Command,
    wall_time: Option<Duration>,
}

impl Local {
    pub fn new(host_name: String) -> Self {
        let capacity = Resources {
            cores: std::thread::available_parallelism().map_or(1, NonZero::get) as u64,
            memory_mib: nix::sys::sysinfo::sysinfo().map_or(0, |system| system.ram_total() >> 20),
        };
        let state = State {
            submitted: 0,
            jobs: HashMap::new(),
            queue: Queue::new(capacity),
            ended: VecDeque::new(),
        };
        Self { host_name, capacity, state: Arc::new(Mutex::new(state)) }
    }

    fn needs(&self, hold: &HoldRequest) -> Result<Resources, SchedulerError> {
        if let Some(queue) = hold.queue.as_ref().filter(|queue| *queue != QUEUE) {
            return Err(refused(format!("there is no queue `{queue}`, only `{QUEUE}`")));
        }
        let memory_shares = match hold.shape {
            Shape::Nodes { nodes: 1, .. } => 1,
            Shape::Nodes { nodes, .. } => {
                return Err(refused(format!("the job needs {nodes} hosts, and there is one")));
            }
            Shape::Cores(cores) => cores.into(),
        };
        let cores = hold.shape.total_cores();
        let memory_mib = hold.memory_mib.unwrap_or(0).saturating_mul(memory_shares);
        if !self.capacity.covers(Resources { cores, memory_mib }) {
            return Err(refused(format!(
                "the job needs {cores} cores and {memory_mib} MiB, and {} has {} and {} MiB",
                self.host_name, self.capacity.cores, self.capacity.memory_mib
            )));
        }
        Ok(if hold.exclusive { self.capacity } else { Resources { cores, memory_mib } })
    }
}

impl State {
    fn end(&mut self, id: &str, end: HoldEnd) {
        if let Some(job) = self.jobs.get_mut(id) {
            job.sighting.state = SightingState::Ended(end);
            self.ended.push_back((Instant::now(), id.into()));
        }
    }

    fn forget_old_jobs(&mut self) {
        let old = self.ended.partition_point(|(when, _)| when.elapsed() > REMEMBERED_FOR);
        for (_, id) in self.ended.drain(..old) {
            self.jobs.remove(&id);
        }
    }
}

/// Makes a change, then starts whatever it made room for.
fn update<R>(shared: &Arc<Mutex<State>>, change: impl FnOnce(&mut State) -> R) -> R {
    let mut state = lock(shared);
    let result = change(&mut state);
    while let Some((Start { id, command, wall_time }, held)) = state.queue.start_next() {
        let Some(job) = state.jobs.get_mut(&id) else { continue };
        job.sighting.state = SightingState::Running;
        let (shared, cancelled) = (Arc::clone(shared), Arc::clone(&job.cancelled));
        tokio::spawn(async move {
            finish(&shared, &id, held, keeper::run(command, wall_time, &cancelled).await);
        });
    }
    result
}

fn finish(shared: &Arc<Mutex<State>>, id: &str, held: Resources, end: HoldEnd) {
    update(shared, |state| {
        state.queue.give_back(held);
        state.end(id, end);
    });
}

fn no_guests() -> SchedulerError {
    refused("the local scheduler registers no guests")
}

#[async_trait]
impl Scheduler for Local {
    async fn describe(&self) -> Result<SiteLimits, SchedulerError> {
        let host = SchedulerHost {
            name: self.host_name.clone(),
            cores: u32::try_from(self.capacity.cores).unwrap_or(u32::MAX),
            memory_mib: self.capacity.memory_mib,
            queues: vec![QUEUE.into()],
            ..SchedulerHost::default()
        };
        let queue = SchedulerQueue { name: QUEUE.into(), ..SchedulerQueue::default() };
        Ok(SiteLimits { hosts: vec![host], queues: vec![queue], requeues_by_default: true })
    }

    async fn examine(&self, report: &mut Report) {
        report.ok("scheduler", "the embedded one, for this machine alone");
    }

    async fn submit_hold(&self, hold: &HoldRequest) -> Result<SchedulerJobId, SchedulerError> {
        let needs = self.needs(hold)?;
        let command = keeper::command(hold).await?;
        Ok(update(&self.state, |state| {
            state.submitted += 1;
            // With the attempt in it, an id from before a restart never names another job.
            let id = format!("{}-{}", hold.attempt, state.submitted);
            let sighting = Sighting {
                attempt: hold.attempt,
                role: JobRole::Hold,
                id: id.clone(),
                owner: hold.owner.clone(),
                state: SightingState::Pending {
                    reason: "Resources".into(),
                    obstacle: Obstacle::Resources,
                },
                restarts: 0,
                is_preempted: false,
                time_limit: None,
                exit_code: None,
            };
            state.jobs.insert(id.clone(), Job { sighting, cancelled: Arc::default() });
            state.queue.push(Waiting {
                job: Start { id: id.clone(), command, wall_time: hold.wall_time },
                needs,
                background: hold.background,
                allowed: hold.hosts.allowed.contains(&self.host_name),
            });
            id
        }))
    }

    async fn revise_hold(&self, id: &str, hosts: &HostChoice) -> Result<(), SchedulerError> {
        let allowed = hosts.allowed.contains(&self.host_name);
        update(&self.state, |state| state.queue.allow(|start| start.id == id, allowed));
        Ok(())
    }

    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<(), SchedulerError> {
        update(&self.state, |state| {
            for id in ids {
                let Some(job) = state.jobs.get(id) else { continue };
                match job.sighting.state {
                    SightingState::Pending { .. } => {
                        state.queue.remove(|start| start.id == *id);
                        state.end(id, HoldEnd::Cancelled);
                    }
                    SightingState::Running => job.cancelled.notify_one(),
                    SightingState::Ended(_) => {}
                }
            }
        });
        Ok(())
    }

    async fn poll(&self, _: &[Watch]) -> Result<Vec<Sighting>, SchedulerError> {
        let mut state = lock(&self.state);
        state.forget_old_jobs();
        Ok(state.jobs.values().map(|job| job.sighting.clone()).collect())
    }

    /// Users know its jobs by the master's ids alone.
    async fn owner_of(&self, _: &str) -> Result<Option<String>, SchedulerError> {
        Ok(None)
    }

    fn registers_guests(&self) -> bool {
        false
    }

    async fn enrolment(&self, _: &GuestNode) -> Result<Enrolment, SchedulerError> {
        Err(no_guests())
    }

    async fn submit_inner(&self, _: &InnerRequest) -> Result<SchedulerJobId, SchedulerError> {
        Err(no_guests())
    }

    async fn registered_guests(&self) -> Result<Vec<String>, SchedulerError> {
        Ok(Vec::new())
    }

    async fn unregister(&self, _: &[String]) -> Result<(), SchedulerError> {
        Err(no_guests())
    }
}
