//! Predicts how long a message-passing program runs, and chooses its size.
//!
//! A [`Model`] is read from MetaPL, [`simulate`] runs it on some hosts of a [`Site`], [`search`]
//! finds the best hosts for a [`Request`], and [`calibrate`] fits a model to measured runs.

mod calibration;
mod error;
mod expression;
mod metapl;
mod model;
mod runs;
mod search;
mod simulator;
mod site;

pub use calibration::{Fit, Run, calibrate};
pub use error::{Cause, Error};
pub use metapl::MAX_FILE_BYTES;
pub use model::Model;
pub use runs::read_runs;
pub use search::{Configuration, Counts, MAX_SIMULATIONS, Outcome, Request, Target, search};
pub use simulator::{MAX_PROCESSES, Options, Share, Simulation, simulate};
pub use site::{
    Cluster, Host, Link, Models, NetworkModel, Overhead, ProcessorModel, Route, Site,
    VirtualisationModel, Wire,
};
