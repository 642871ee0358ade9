//! Which revision of each of the site's images jobs get, and how revisions reach and leave hosts.
//!
//! ```text
//! reported --> Probing --> Copying --> Current --> Previous --> Replaced
//!                 |                     |   ^         |
//!                 v                     v   +---------+ rollback
//!               Failed              RolledBack
//! ```
//!
//! Only each image's history is stored. What hosts have is in their reports, and a review turns
//! both into a plan for each. A revision is deleted once it is out of use and nothing rests on it.

mod commands;
mod errands;
mod history;
mod holders;
mod plans;
mod reports;
mod review;
mod status;

pub use history::ImageError;
pub use holders::CopyPolicy;
pub(crate) use holders::SiteImages;
