//! Workload traces replayed through the master's core on a simulated site.
//!
//! ```text
//! log --> Trace --+--> jobs with requirements --> control <--> simulation --> Results
//!      Scenario --+        (for each seed)          (for each model and sweep point)
//! ```

mod account;
mod breakdown;
mod common;
mod comparison;
mod error;
mod experiment;
mod field;
mod job_table;
mod jsdl;
mod live;
mod mapping;
mod measured_costs;
mod model;
mod observation;
mod outcome;
mod random;
mod report;
mod results;
mod run;
mod scenario;
mod setup;
mod skip;
mod statistics;
mod summary;
mod tables;
mod trace;
mod workload;

pub use account::Account;
pub use breakdown::{Breakdown, RuleResult, SkippedNeed};
pub use common::Common;
pub use error::{LogError, Mismatch, ReplayError, ScenarioError};
pub use experiment::replay;
pub use field::Field;
pub use live::{LiveJob, LivePlan};
pub use measured_costs::MeasuredCosts;
pub use model::{Discipline, Model};
pub use observation::{LiveHost, LiveNode, Observation};
pub use outcome::{Fate, Outcome};
pub use results::{ModelResult, Results, SweepPoint};
pub use scenario::{MAX_CORES, MAX_HOSTS, MAX_SEEDS, Overrides, Scenario, Setting};
pub use skip::{Skip, Skipped};
pub use summary::{Metrics, Spread, Summary};
pub use tables::Table;
pub use trace::{ReadOptions, Trace, TraceJob, generate_trace};
