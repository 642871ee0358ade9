//! The life of a job.
//!
//! ```text
//!    +-> Waiting -> Holding -> Preparing -> Joining -> Launching -> Running
//!    |      |          |           |           |           |           |
//!    |      +----------+-----------+-----+-----+-----------+-----------+
//!    |                                   v  exit, cancellation or failure
//!    |   Finishing -> Unregistering -> Shelving -> Dismissing -> Ended
//!    |                                                 |
//!    +------------- a fault of the site ---------------+
//! ```
//!
//! Entering a phase sends its orders and counts them in `Attempt::open`; each answer, or the loss
//! of whoever owed it, counts one down; at zero the next phase is entered. A phase with nothing
//! to do, such as `Joining` on `direct` nodes, is passed at once. Every attempt ends by the same
//! four phases, whatever it had reached, so there is one path on which things are given back.

mod addressing;
mod backlog;
mod bind;
mod deploy;
mod health;
mod hold;
mod lanes;
mod launch;
mod obtain;
mod poll;
mod reconcile;
mod release;
mod retry;
mod reuse;
mod withholding;

use std::time::Duration;

pub(crate) use backlog::Backlog;
pub use health::{Health, SetAside};
pub(crate) use hold::Holds;

use crate::job::Step;
use crate::timers::Timer;
use crate::{Action, Ending, Engine, Job, Obtained, Phase, Purpose};

/// For a hold's keepers once it has started, for guests to join, and for an inner job.
const START_PATIENCE: Duration = Duration::from_secs(300);
/// For each phase of a release, before the hold is cancelled to bring the attempt down.
const RELEASE_PATIENCE: Duration = Duration::from_secs(600);

impl Engine {
    pub(crate) fn advance(&mut self, job: &mut Job) {
        while job.attempt.open == 0 {
            match job.attempt.phase {
                Phase::Holding if job.attempt.shares.is_empty() => return,
                Phase::Holding if self.may_start(job) => {
                    self.bind(job);
                    self.set_deadline(job);
                }
                Phase::Holding => self.end(job, Ending::Withdrawn),
                Phase::Preparing => {
                    job.attempt.marks.deployed = Some(self.now);
                    match job.demand.purpose {
                        Purpose::Payload => self.join(job),
                        Purpose::Prepare => self.end(job, Ending::Prepared),
                    }
                }
                Phase::Joining => self.launch(job),
                Phase::Finishing => self.unregister(job),
                Phase::Unregistering => self.shelve(job),
                Phase::Shelving => self.dismiss(job),
                Phase::Dismissing if !job.attempt.awaits_scheduler() => self.conclude(job),
                _ => return,
            }
        }
    }

    fn enter(&mut self, job: &mut Job, phase: Phase) {
        self.foresee(job, phase);
        let was_queued = job.attempt.phase <= Phase::Holding;
        if was_queued != (phase <= Phase::Holding) {
            self.usage.count_queued(&job.demand.needs.stack, if was_queued { -1 } else { 1 });
        }
        (job.attempt.phase, job.attempt.since, job.attempt.open) = (phase, self.now, 0);
        job.attempt.wait = None;
        self.timers.stop(&Timer::Deadline(job.id));
    }

    /// Bounds the wait in the job's phase, if it waits at all and for something that we can bound.
    fn set_deadline(&mut self, job: &Job) {
        let attempt = &job.attempt;
        let patience = match attempt.phase {
            Phase::Launching if attempt.enrolled => START_PATIENCE,
            Phase::Dismissing if attempt.awaits_scheduler() => RELEASE_PATIENCE,
            _ if attempt.open == 0 => return,
            Phase::Holding | Phase::Joining => START_PATIENCE,
            Phase::Preparing if self.lacks_a_host(job) => START_PATIENCE,
            phase if phase >= Phase::Finishing => RELEASE_PATIENCE,
            _ => return,
        };
        self.timers.set_by(Timer::Deadline(job.id), self.now + patience);
    }

    fn lacks_a_host(&self, job: &Job) -> bool {
        job.attempt.kept_shares().any(|share| !self.site.host(share.host).connected)
    }

    pub(crate) fn deadline_passed(&mut self, job: &mut Job) {
        let reason = match job.attempt.phase {
            Phase::Holding => "not all of the hold's keepers arrived",
            Phase::Preparing if self.lacks_a_host(job) => "the agent of one of its hosts is away",
            Phase::Preparing => return,
            Phase::Joining => "its VMs did not join the scheduler in time",
            Phase::Launching => "the scheduler did not start the inner job in time",
            Phase::Unregistering => return self.unregistered(job),
            _ => return self.cancel_hold(job),
        };
        self.end(job, Ending::Fault(reason.into()));
    }

    /// Gives a node its next step, and sends the order that goes with it.
    fn order(&mut self, job: &mut Job, rank: u32, step: Step) {
        let node = job.attempt.node_mut(rank);
        (node.step, node.since) = (step, self.now);
        self.send_order(job, rank);
    }

    fn send_order(&mut self, job: &Job, rank: u32) {
        let place = job.attempt.place(rank);
        let node = &job.attempt.nodes[rank as usize];
        let host = node.host;
        let action = match (&node.step, node.vm.and_then(|vm| self.pool.vms.get(&vm))) {
            (Step::Obtaining, Some(vm)) => {
                let create = (node.obtained == Some(Obtained::Cold)).then(|| vm.kind.clone());
                Action::Obtain { host, node: place.node, vm: vm.id, create }
            }
            (Step::Installing(order), _) => Action::Install { place, order: order.clone() },
            (Step::Joining, _) => Action::Join(place),
            (Step::Launched, _) => Action::Launch(place),
            (Step::Finishing, _) => Action::Finish(place),
            (Step::Shelving, Some(vm)) => match vm.tier() {
                Some(tier) => Action::Shelve { host, vm: vm.id, tier },
                None => return,
            },
            (Step::Destroying, Some(vm)) => Action::Destroy { host, vm: vm.id },
            _ => return,
        };
        self.act(action);
    }

    /// Counts a node's answer, if the node is at the step that it answers.
    fn answered(job: &mut Job, rank: u32, to: &Step, next: Step) {
        if job.attempt.step(rank) == Some(to) {
            job.attempt.node_mut(rank).step = next;
            job.attempt.open -= 1;
        }
    }
}
