//! What is kept for later jobs: VMs in the pool, applications on nodes, and finished builds.

mod app_eviction;
mod builds;
mod kept_images;
mod own_images;
mod pool;
mod savings;
mod shortfall;
mod usage;
mod value;
mod vm_eviction;
mod vm_matching;
mod vms;

pub(crate) use app_eviction::Shelf;
pub(crate) use builds::Builds;
pub(crate) use own_images::OwnImages;
pub(crate) use pool::Pool;
pub use pool::{Vm, VmKind, VmState};
pub use shortfall::Shortfall;
pub(crate) use usage::{AppUsage, ImageUsage, Requests, Usage};
pub use value::AppValue;
pub use vm_eviction::NotPooled;
pub use vm_matching::OWN_IMAGE;

pub(crate) use kept_images::KeptImages;
