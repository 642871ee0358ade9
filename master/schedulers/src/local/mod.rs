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
use topcluster_model::{
    HostChoice, Inventory, JobEnd, JobRole, Obstacle, OwnerQuery, SchedulerHost, SchedulerJob,
    SchedulerJobId, SchedulerJobState, SchedulerQueue, Shape,
};

use crate::error::{Result, refused};
use crate::locks::lock;
use crate::scheduler::{PlaceholderRequest, Scheduler};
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
    /// The jobs that have ended, oldest first.
    ended: VecDeque<(Instant, SchedulerJobId)>,
}

struct Job {
    status: SchedulerJob,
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
        let (submitted, jobs, ended) = Default::default();
        let state = State { submitted, jobs, queue: Queue::new(capacity), ended };
        Self { host_name, capacity, state: Arc::new(Mutex::new(state)) }
    }

    fn needs(&self, request: &PlaceholderRequest) -> Result<Resources> {
        if let Some(queue) = request.queue.as_ref().filter(|queue| *queue != QUEUE) {
            return Err(refused(format!("there is no queue `{queue}`, only `{QUEUE}`")));
        }
        let memory_shares = match request.shape {
            Shape::Nodes { nodes: 1, .. } => 1,
            Shape::Nodes { nodes, .. } => {
                return Err(refused(format!("the job needs {nodes} hosts, and there is one")));
            }
            Shape::Cores(cores) => cores.into(),
        };
        let cores = request.shape.total_cores();
        let memory_mib = request.memory_mib.unwrap_or(0).saturating_mul(memory_shares);
        if !self.capacity.covers(Resources { cores, memory_mib }) {
            return Err(refused(format!(
                "the job needs {cores} cores and {memory_mib} MiB, and {} has {} and {} MiB",
                self.host_name, self.capacity.cores, self.capacity.memory_mib
            )));
        }
        Ok(if request.exclusive { self.capacity } else { Resources { cores, memory_mib } })
    }
}

impl State {
    fn end(&mut self, id: &str, end: JobEnd) {
        if let Some(job) = self.jobs.get_mut(id) {
            job.status.state = SchedulerJobState::Ended(end);
            self.ended.push_back((Instant::now(), id.into()));
        }
    }
}

/// Makes a change, then starts whatever it made room for.
fn update<R>(shared: &Arc<Mutex<State>>, change: impl FnOnce(&mut State) -> R) -> R {
    let mut state = lock(shared);
    let result = change(&mut state);
    while let Some((Start { id, command, wall_time }, taken)) = state.queue.start_next() {
        let Some(job) = state.jobs.get_mut(&id) else { continue };
        job.status.state = SchedulerJobState::Running;
        let (shared, cancelled) = (Arc::clone(shared), Arc::clone(&job.cancelled));
        tokio::spawn(async move {
            finish(&shared, &id, taken, keeper::run(command, wall_time, &cancelled).await);
        });
    }
    result
}

fn finish(shared: &Arc<Mutex<State>>, id: &str, taken: Resources, end: JobEnd) {
    update(shared, |state| {
        state.queue.give_back(taken);
        state.end(id, end);
    });
}

#[async_trait]
impl Scheduler for Local {
    async fn describe(&self) -> Result<Inventory> {
        let host = SchedulerHost {
            name: self.host_name.clone(),
            cores: u32::try_from(self.capacity.cores).unwrap_or(u32::MAX),
            memory_mib: self.capacity.memory_mib,
            queues: vec![QUEUE.into()],
            ..SchedulerHost::default()
        };
        let queue = SchedulerQueue { name: QUEUE.into(), ..SchedulerQueue::default() };
        Ok(Inventory { hosts: vec![host], queues: vec![queue], requeues_by_default: true })
    }

    async fn examine(&self, report: &mut Report) {
        report.ok("scheduler", "the embedded one, for this machine alone");
    }

    async fn submit_placeholder(&self, request: &PlaceholderRequest) -> Result<SchedulerJobId> {
        let needs = self.needs(request)?;
        let command = keeper::command(request).await?;
        Ok(update(&self.state, |state| {
            state.submitted += 1;
            // With the attempt in it, an id from before a restart never names another job.
            let id = format!("{}-{}", request.attempt, state.submitted);
            let status = SchedulerJob {
                attempt: request.attempt,
                role: JobRole::Placeholder,
                id: id.clone(),
                owner: request.owner.clone(),
                state: SchedulerJobState::Pending {
                    reason: "Resources".into(),
                    obstacle: Obstacle::Resources,
                },
                restarts: 0,
                is_preempted: false,
                time_limit: None,
                time_used: None,
                exit_code: None,
            };
            state.jobs.insert(id.clone(), Job { status, cancelled: Arc::default() });
            state.queue.push(Waiting {
                job: Start { id: id.clone(), command, wall_time: request.wall_time },
                needs,
                background: request.background,
                allowed: request.hosts.allowed.contains(&self.host_name),
            });
            id
        }))
    }

    async fn revise_placeholder(&self, id: &str, hosts: &HostChoice) -> Result<()> {
        let allowed = hosts.allowed.contains(&self.host_name);
        update(&self.state, |state| state.queue.allow(|start| start.id == id, allowed));
        Ok(())
    }

    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<()> {
        update(&self.state, |state| {
            for id in ids {
                let Some(job) = state.jobs.get(id) else { continue };
                match job.status.state {
                    SchedulerJobState::Pending { .. } => {
                        state.queue.remove(|start| start.id == *id);
                        state.end(id, JobEnd::Cancelled);
                    }
                    SchedulerJobState::Running => job.cancelled.notify_one(),
                    SchedulerJobState::Ended(_) => {}
                }
            }
        });
        Ok(())
    }

    async fn poll(&self, _: &[OwnerQuery]) -> Result<Vec<SchedulerJob>> {
        let state = &mut *lock(&self.state);
        let old = state.ended.partition_point(|(when, _)| when.elapsed() > REMEMBERED_FOR);
        for (_, id) in state.ended.drain(..old) {
            state.jobs.remove(&id);
        }
        Ok(state.jobs.values().map(|job| job.status.clone()).collect())
    }
}
