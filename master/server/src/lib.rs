//! The master: API, store and the loop that drives the engine.
//!
//! ```text
//! api ------------\                    /--> hosts      a task for each host's link
//! hosts -----------+--> state driver -+---> scheduling the scheduler's commands
//! scheduling -----/     engine, store  \--> api        replies, once they are durable
//! ```

mod api;
mod applications;
mod backup;
mod config;
mod consoles;
mod dependencies;
mod directives;
mod doctor;
mod embedded;
mod files;
mod history;
mod hosts;
mod logs;
mod master;
mod room;
mod scheduling;
mod seal;
mod secret;
mod sizing;
mod start_times;
mod state;
mod store;
mod submission;
mod survey;
mod terminals;
pub mod views;
mod watchers;

pub use backup::{RestoreError, restore};
pub use config::{Config, ConfigError, DEFAULT_SOCKET};
pub use doctor::examine;
pub use embedded::Embedded;
pub use master::{ServeError, serve};
