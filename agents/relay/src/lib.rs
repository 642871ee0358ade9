//! The part of the host agent that needs no hypervisor.
//!
//! ```text
//! uplink ----\           /---- keepers         a task for each connection
//!             >- state -<----- install_worker  a task for each process
//! lease -----/           \---- machines        a task for each VM, and the hypervisor's
//! ```

mod cgroups;
mod enquiry;
mod error;
mod events;
mod install_worker;
mod keeper_file;
mod keepers;
mod lease;
mod machines;
mod measure;
mod prefix;
mod serve;
mod state;
mod uplink;

pub use cgroups::JobCgroups;
pub use enquiry::{EnquiryError, enquire};
pub use error::RelayError;
pub use events::VmEvent;
pub use machines::{
    Checkpoints, ImageProgress, Machines, Offer, OwnImages, VmCommand, VmEvents, VmPort, VmState,
};
pub use prefix::Applications;
pub use serve::{Settings, serve};
pub use uplink::Uplink;
