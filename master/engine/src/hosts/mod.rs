//! The site's hosts: what they are, and which of them could run a job.

mod baseline;
mod cluster;
mod eligibility;
mod groups;
mod host;
mod host_set;
mod refusal;
mod run_times;
mod suitable;

pub(crate) use cluster::Cluster;
pub(crate) use eligibility::{Eligibility, room, units};
pub use groups::Locality;
pub(crate) use groups::{Group, Groups};
pub use host::{CachedImage, Host, HostFacts, InstalledApp};
pub(crate) use host::{Health, SetAside};
pub(crate) use host_set::HostIndex;
pub use host_set::{HostChoice, HostId, HostSet};
pub use refusal::Refusal;
pub(crate) use run_times::scaled;
