//! A resumable job's `srun` and `pbsdsh`. The scheduler's own would end with the allocation, so
//! these start the tasks in the job's VMs themselves, and are saved with them.
//!
//! ```text
//! srun ==the job's private network==> each VM's runner --> tasks
//!  +-- serves their PMI, and merges their lines
//! ```

mod cores;
mod launch;
mod layout;
mod options;
mod pmi;
mod streams;

pub(super) use cores::is_inside;
pub(crate) use cores::keep_inside;
pub(super) use launch::{StepError, run};
