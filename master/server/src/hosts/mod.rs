//! Host agents' connections: a task for each, between its link and the state task.

mod adoption;
mod calls;
mod link;
mod orders;
mod reports;

pub(crate) use link::serve;
