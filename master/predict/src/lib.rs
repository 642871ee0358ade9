//! Predicts how long a message-passing program runs, and chooses its size.
//!
//! A [`Model`] is read from MetaPL, [`simulate`] runs it on some hosts of a [`Network`], [`search`]
//! finds the best hosts for a [`Request`], and [`calibrate`] fits a model to measured runs.

mod calibration;
mod error;
mod expression;
mod input;
mod metapl;
mod model;
mod network;
mod runs;
mod search;
mod simulator;

pub use calibration::{Fit, Run, calibrate};
pub use error::{Cause, Error};
pub use input::MAX_FILE_BYTES;
pub use model::Model;
pub use network::{
    Cluster, Endpoint, Host, Link, Models, Network, NetworkModel, Overhead, ProcessorModel, Route,
    VirtualisationModel, Wire,
};
pub use runs::read_runs;
pub use search::{Configuration, Outcome, search};
pub use simulator::{Options, Share, Simulation, simulate};
pub use topcluster_model::sizing::{Counts, Request, Target};
