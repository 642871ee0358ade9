//! The simulation's state, and the events that it waits for.

use std::collections::BTreeMap;

use topcluster_control::{Adopt, Command, Config, Control, LinkId};
use topcluster_engine::{AllocationId, HostId, SchedulerCall, SchedulerReport, Time};
use topcluster_model::{JobId, NodeId, SaveId};
use topcluster_protocol::adoption::Answer;
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::site_image::Errand;

use crate::agenda::Agenda;
use crate::host::Stored;
use crate::scheduler::Scheduler;
use crate::{Host, Order, Placeholder, Store};

pub struct Simulation<B> {
    pub behaviour: B,
    pub scheduler: Scheduler,
    /// Their ids are their positions, and their names are `host0`, `host1` and so on.
    pub hosts: Vec<Host>,
    /// Absent if the master stores nothing.
    pub store: Option<Store>,
    /// The saves of resumable jobs, with each VM's rank.
    pub storage: BTreeMap<(JobId, SaveId, u32), Stored>,
    pub(crate) control: Control,
    pub(crate) config: Config,
    pub(crate) agenda: Agenda<Event>,
    /// The latest number that a link or a node's work was given.
    pub(crate) serial: u64,
    /// When the latest call arrives. Calls keep their order, and answers do not.
    pub(crate) last_call: Time,
}

/// The `exec` of one start of a user's own job.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) mark: AllocationId,
    /// The mark, with the job's restarts added to its number.
    pub(crate) start: AllocationId,
    pub(crate) since: Time,
}

/// What is both large and rare is boxed, since a replay copies tens of these for each job.
pub(crate) enum Event {
    /// A call reaches the scheduler. It has the time at which it was made.
    Call(SchedulerCall, Time),
    Submission(AllocationId, Box<Placeholder>),
    /// An unanswered submission takes effect.
    LateSubmission(AllocationId, Box<Placeholder>),
    /// The scheduler's report reaches the master, or any other answer does.
    SchedulerSaid(SchedulerReport),
    Answer(Box<Command>),
    Order(HostId, LinkId, Order),
    Report(HostId, LinkId, HostToMaster),
    /// The keepers arrive, unless the placeholder has been stopped since.
    Dispatched {
        mark: AllocationId,
        allocation: AllocationId,
    },
    /// `exec` asks its host's agent, the request reaches the master, and the answer the host.
    Exec(Caller),
    Adopt(Caller, Box<Adopt>),
    Adopted(Caller, LinkId, Box<Answer>),
    /// The node's work with this number is due.
    Due(HostId, NodeId, u64),
    KeeperExits(HostId, AllocationId),
    SaveDue(HostId, NodeId),
    ErrandDue(HostId, Box<Errand>),
}

impl<B> Simulation<B> {
    pub fn now(&self) -> Time {
        self.agenda.now
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn host_mut(&mut self, id: HostId) -> &mut Host {
        &mut self.hosts[id.0 as usize]
    }
}
