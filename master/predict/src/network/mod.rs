//! The machines on which a model is simulated. Times are in seconds, and sizes in bytes.

mod file;
mod models;
mod parts;
mod routing;

pub use models::{
    Endpoint, Models, NetworkModel, Overhead, ProcessorModel, Route, VirtualisationModel,
};
pub use parts::{Cluster, Host, Link, Wire};
pub use routing::Network;
