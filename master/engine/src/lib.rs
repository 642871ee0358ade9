//! Every decision about jobs, VMs and applications, without I/O, threads or a clock.
//!
//! A driver feeds [`Engine::handle`] with events and the time, calls [`Engine::handle_timeout`]
//! when [`Engine::poll_timeout`] says so, and carries out what [`Engine::poll_action`] returns. A
//! driver that must survive a crash stores [`Engine::take_changes`] before it acts, and gives the
//! records back to [`Engine::restore`].

mod action;
mod cache;
mod config;
mod demand;
mod engine;
mod event;
mod job;
mod lifecycle;
mod padding;
mod records;
mod site;
mod time;
mod timers;
mod vm_memory;

pub use action::{Action, HoldPlan, InstallMethod, InstallOrder, Place, Watch};
pub use cache::{AppValue, BuildKey, InstalledApp, NotPooled, Vm, VmKind, VmState, VmValue};
pub use config::{CachePolicy, Config, CostModel, PoolBudget, Room};
pub use demand::{App, Demand, Needs, Platform, Purpose};
pub use engine::{Activity, Engine};
pub use event::{Event, HoldState, HostArrival, Keeper, Sighting, SubmitFailure, VmLoss};
pub use job::{Attempt, Ending, Job, Marks, Node, Obtained, Padding, Phase, Placement, Wait};
pub use lifecycle::{Health, SetAside};
pub use records::{Record, RecordKey};
pub use site::{
    Host, HostChoice, HostFacts, HostId, HostSet, Image, Listing, Locality, Queue, Refusal,
};
pub use time::Time;

/// Text that many records share.
pub type Name = std::sync::Arc<str>;
