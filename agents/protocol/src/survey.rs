//! What a host measures when the master asks.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const MAX_PROBES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeasureOrder {
    /// An address is skipped if the host's own traffic has already measured it.
    pub probes: Vec<SocketAddr>,
    pub benchmark: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    /// Covers the probes that were answered, and the host's recent TCP peers.
    pub round_trips: Vec<(IpAddr, Duration)>,
    /// The processor time that one core takes for a fixed piece of work.
    pub benchmark: Option<Duration>,
}
