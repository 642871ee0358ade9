//! Runs the scheduler's commands away from the state task, and reports their answers to it.

mod call;
mod driver;
mod queue;
mod worker;

pub(crate) use call::Call;
pub use driver::NoPartitions;
pub(crate) use driver::driver;
pub(crate) use queue::Queues;
pub(crate) use worker::Worker;
