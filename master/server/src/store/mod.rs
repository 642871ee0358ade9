//! The master's durable state: JSON records in one sled tree, written in atomic groups.

mod database;
mod dump;
mod error;
mod sync;
mod table;

pub(crate) use database::{Store, Transaction};
pub(crate) use error::{FORMAT, StoreError};

pub(crate) use table::{Table, arrival_key, job_key, owner_key, time_key};
