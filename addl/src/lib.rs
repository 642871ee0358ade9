//! Parses, resolves and instantiates ADDL application templates.
//! `docs/reference/addl.md` has the language.
//!
//! ```text
//! files --gather--> Bundle --resolve--> Template --Catalog::stack--> Stack --> Installation, Session
//!                                          `--plan--> Plan
//! ```
//!
//! Only gathering a bundle reads from disk.

mod bundle;
mod catalog;
mod digest;
mod document;
mod error;
mod expand;
mod instantiate;
mod local;
mod location;
mod merge;
mod mirrors;
mod operations;
mod plan;
mod platform;
mod preferences;
mod render;
mod shell;
mod source;
mod stack;
mod template;
mod tree;
mod version;

pub use bundle::Bundle;
pub use catalog::{Catalog, CatalogError};
pub use error::Error;
pub use local::LocalPackage;
pub use plan::{CORES_VARIABLE, EnvChange, Installation, Operation, Package, Plan, Step};
pub use platform::Platform;
pub use preferences::{Preferences, Standing};
pub use stack::{Cluster, Member, Session, Stack, Target};
pub use template::{Template, Trial};
pub use tree::SentFiles;
pub use version::{Requirement, compare_versions, is_named_version};
