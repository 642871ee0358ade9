//! The master's durable state: JSON records in one sled tree, written in atomic groups through a journal.

mod changes;
mod database;
mod dump;
mod error;
mod journal;
mod sync;
mod table;
mod writer;

pub(crate) use database::{Store, Transaction};
pub(crate) use error::{FORMAT, StoreError};

pub(crate) use table::{Table, job_key, owner_key, time_key};
