//! The site's images on this host: which revisions it has, and what the master has it do about them.

mod errands;
mod stock;

pub(crate) use errands::{Errands, Prober};
pub(crate) use stock::{Holdings, stored_plan};
