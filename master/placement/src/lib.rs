//! Which nodes lie close together, from latencies of which any may be unknown.
//!
//! Nodes are numbered from 0. Nothing here does I/O, reads a clock or draws an unseeded number.

mod grouping;
mod latencies;
mod picture;
mod probes;
mod random;
mod read;
mod select;
mod summary;
mod survey;
mod threshold;
mod topology;

pub use grouping::{Group, Grouping};
pub use latencies::Latencies;
pub use picture::clustered_svg;
pub use random::Random;
pub use read::{MAX_FILE_BYTES, Network, ReadError};
pub use select::{Method, Request, SelectError, select};
pub use summary::{GroupSummary, Measured, Node, NotHostName, Summary};
pub use survey::Readings;
pub use threshold::{BadThreshold, Threshold};
pub use topology::Topology;
