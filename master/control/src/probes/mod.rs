//! Hosts measure each other, and the latency groups are computed from what they report.
//!
//! ```text
//! Timer::Probe -> Measure -> Measured -> readings -> Timer::Group -> Task::Group -> Grouped
//! ```

mod measurements;
mod rounds;
mod settings;

pub use measurements::GroupingRequest;
pub(crate) use measurements::Measurements;
pub use settings::ProbeSettings;
