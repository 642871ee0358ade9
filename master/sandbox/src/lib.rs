//! A real site on one machine: Slurm, libvirt and TopCluster in private namespaces.
//!
//! ```text
//! up ── supervisor (PID 1) ─┬─ front: munged, slurmctld, libvirtd, master ── br0 ── guests
//!                           ├─ hostN: slurmd, topcluster-host ── eth0 ────────┘
//!                           └─ the machine's network: proxy, for the master's downloads
//! ```
//!
//! Everything here changes the namespaces of the calling process, which must have one thread.

mod accounts;
mod cgroups;
mod config;
mod daemons;
mod error;
mod exec;
mod filesystem;
mod images;
mod instance;
mod layout;
mod lifecycle;
mod mounts;
mod namespaces;
mod network;
mod pbs;
mod programs;
mod proxy;
mod readiness;
mod settings;
mod slow_link;
mod supervisor;

pub use cgroups::clean_up_cgroups;
pub use error::SandboxError;
pub use exec::exec;
pub use lifecycle::{Change, down, up};
pub use proxy::serve_proxy;
pub use settings::{HostSpec, MAX_HOSTS, Options, Override, SpecError};
pub use slow_link::serve_slow_link;
pub use supervisor::supervise;
