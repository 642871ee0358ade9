//! Parses, resolves and instantiates ADDL application templates.

mod plan;

pub use plan::{EnvChange, Installation, Package, Plan};
