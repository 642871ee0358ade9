//! Which nodes lie close together, from latencies of which any may be unknown.
//!
//! Nodes are numbered from 0. Nothing here does I/O, reads a clock or draws an unseeded number.

mod grouping;
mod latencies;
mod network;
mod picture;
mod probes;
mod read;
mod select;
mod summary;
mod survey;
mod threshold;
mod topology;

pub use grouping::{Group, Grouping};
pub use latencies::Latencies;
pub use network::{Network, Node};
pub use picture::clustered_svg;
pub use read::{MAX_FILE_BYTES, ReadError};
pub use select::{Method, Request, SelectError, select};
pub use summary::{GroupSummary, Measured, NotHostName, Summary};
pub use survey::Readings;
pub use threshold::{BadThreshold, Threshold};
pub use topology::Topology;
