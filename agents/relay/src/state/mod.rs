//! The agent's state, which one task owns and changes without ever waiting.
//!
//! ```text
//!  a keeper:  arrives --> keeping --hangs up--> leaving --its last VM is gone--> KeeperLeft
//!
//!  a VM:      Obtain --> bound --Shelved--> pooled --Obtain--> bound ...
//!                          \-------------------\--Destroy, keeper hangs up--> dying --> VmGone
//! ```

mod adoption;
mod checkpoints;
mod dispatch;
mod forwarding;
mod keepers;
mod own_images;
mod records;
mod site_images;
mod vms;

pub(crate) use records::State;
