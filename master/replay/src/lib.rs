//! Workload traces replayed through the engine on a simulated site.
//!
//! ```text
//! log --> Trace --+--> jobs with requirements --> engine <--> scheduler and hosts --> Results
//!      Scenario --+        (for each seed)          (for each model and sweep point)
//! ```

mod error;
mod experiment;
mod job_table;
mod live;
mod model;
mod outcome;
mod random;
mod report;
mod scenario;
mod site;
mod summary;
mod tables;
mod trace;
mod workload;

pub use error::ReplayError;
pub use experiment::{ModelResult, Results, SweepPoint, replay};
pub use live::{LiveHost, LiveJob, LiveNode, LivePlan, MeasuredCosts, Observation};
pub use model::{Discipline, Model};
pub use outcome::{Fate, Outcome};
pub use scenario::{MAX_CORES, MAX_HOSTS, MAX_SEEDS, Overrides, Scenario, Setting};
pub use summary::{Metrics, Spread, Summary};
pub use tables::Table;
pub use trace::{ReadOptions, Skip, Skipped, Trace, TraceJob, generate_trace};
