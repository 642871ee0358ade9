//! The master's I/O: the API, the store, the links to hosts and the calls to the scheduler.
//!
//! ```text
//! api --------+                                        +--> api         replies
//! hosts ------+--> state task --> commit to the store -+--> hosts       a task for each link
//! scheduling -+    owns `Control`                      +--> scheduling  the scheduler's commands
//! tasks ------+                                        +--> tasks       slow computations, clean-up
//! ```

mod agents_port;
mod api;
mod archive;
mod audit;
mod backup;
mod certificate;
mod clock;
mod config;
mod consoles;
mod doctor;
mod embedded;
mod error;
mod files;
mod hosts;
mod images;
mod index;
mod keys_in_use;
mod links;
mod log;
mod logs;
mod master;
mod migration;
mod rate_limit;
mod reload;
mod room;
mod scheduling;
mod seal;
mod serve;
#[cfg(test)]
mod soak;
mod standby;
mod start;
mod state;
mod state_handle;
mod store;
mod sweep;
mod tasks;
mod terminals;
mod tokens;
mod turns;
mod usage;
mod watchers;

pub use backup::{RestoreError, restore};
pub use config::{Config, ConfigError, DEFAULT_SOCKET};
pub use doctor::examine;
pub use embedded::Embedded;
pub use log::LogWriter;
pub use scheduling::NoPartitions;
pub use serve::serve;
pub use start::ServeError;
