//! The whole master as one state machine, without I/O, threads or a clock.
//!
//! ```text
//! Command --> Control::handle ---------+--> Control::poll_effect  --> Effect
//! time    --> Control::handle_timeout -+--> Control::take_changes --> records to store
//! ```
//!
//! A driver gives [`Control`] each command with the time, and then takes the effects. A driver that
//! must survive a crash stores the changes before it replies or carries out an effect, and gives the
//! records back to [`Control::restore`].
//!
//! Only what is open is kept here. What is large or has ended leaves as [`Effect::Archive`].

mod admission;
mod applications;
mod arrays;
mod checkpoints;
mod command;
mod config;
mod control;
mod dispatch;
mod effect;
mod error;
mod hosts;
mod jobs;
mod probes;
mod records;
mod reruns;
mod restore;
mod scheduler;
mod secret;
mod services;
mod site_images;
mod sizing;
mod statistics;
mod submission;
mod sweep;
mod timer;
mod upkeep;
mod views;
mod warming;

pub use admission::{Dependencies, ImagePolicy, KnownJob, Meanings, Permission};
pub use applications::{ApplicationError, Pinned};
pub use arrays::{Array, ArrayTerms};
pub use checkpoints::{CheckpointPolicy, EarlierUsage};
pub use command::{Adopt, Command, Reply, Submit, Submitter};
pub use config::Config;
pub use control::Control;
pub use effect::{Archive, Effect, Receipt, Sweep, Task};
pub use error::CommandError;
pub use hosts::{CallingNode, ForbiddenCall, LinkId, NodePlan, OrderError};
pub use jobs::{Job, JobState, Outcome, Progress};
pub use probes::{GroupingRequest, ProbeSettings};
pub use records::{Changes, RecordKey};
pub use reruns::{ArrayParts, History, NoRerun, Obstacle, Rerun};
pub use restore::{RestoreError, Stored};
pub use scheduler::{PlaceholderTerms, end_mail_arguments};
pub use secret::SiteSecret;
pub use services::ServiceKey;
pub use site_images::{CopyPolicy, ImageError};
pub use sizing::{PredictionSettings, Size, SizingRequest};
pub use statistics::{Counters, Sample};
pub use submission::Submission;
pub use views::{Entry, Listed, Vitals};
pub use warming::WarmingPolicy;
