//! Allocations, and what runs on their cores: bare metal or VMs, the VM pool and applications.
//!
//! The engine is the inner half of `control`, and like it has no I/O, threads or clock. It knows
//! nothing of jobs. It takes a [`Request`], gets an [`Allocation`] from the scheduler, runs a
//! payload there, gives everything back, and says how that ended.

mod action;
mod allocation;
mod allocations;
mod backlog;
mod cache;
mod checkpoint;
mod config;
mod demand;
mod dispatch;
mod engine;
mod event;
mod forgetting;
mod hosts;
mod lanes;
mod lifecycle;
mod node;
mod padding;
mod placeholders;
mod record;
mod restore;
mod steering;
mod time;
mod timer;
mod timers;
mod vm_memory;

pub use action::{Action, HostOrder, PlaceholderPlan, SchedulerCall};
pub use allocation::{
    Adopted, Allocation, AllocationId, AllocationState, Ending, Padding, ReleaseStage, Request,
    StepTimes,
};
pub use backlog::Wait;
pub use cache::{AppValue, NotPooled, OWN_IMAGE, Shortfall, Vm, VmKind, VmState};
pub use checkpoint::{Checkpoint, Resumable};
pub use config::{CachePolicy, Config, CostModel, PoolBudget, Room};
pub use demand::{App, Demand, Needs, Purpose};
pub use engine::{Activity, Engine};
pub use event::{Event, HostArrival, SchedulerReport};
pub use hosts::{
    CachedImage, Host, HostChoice, HostFacts, HostId, HostSet, InstalledApp, Locality, Refusal,
};
pub use lifecycle::{OUT_OF_MEMORY, UnfitHost};
pub use node::{BuildKey, InstallOrder, Node, Place, Placement};
pub use record::{Record, RecordKey};
pub use time::Time;
pub use timers::Timers;
