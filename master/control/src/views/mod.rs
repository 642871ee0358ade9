//! The master's state as users see it, in figures and in words.

mod checkpoints;
mod entry;
mod explanation;
mod hosts;
mod listed;
mod locality;
mod status;
mod vitals;

pub use entry::Entry;
pub use listed::Listed;
pub use vitals::Vitals;
