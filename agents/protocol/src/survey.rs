//! What a host measures when the master asks.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A host makes no more probes for one order.
pub const MAX_PROBES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeasureOrder {
    /// Each is skipped if the host's own traffic has measured it.
    pub probes: Vec<SocketAddr>,
    pub benchmark: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    /// To the probes that were answered, and to whomever the host has lately talked to.
    pub round_trips: Vec<(IpAddr, Duration)>,
    /// The processor time that one core takes for a fixed piece of work.
    pub benchmark: Option<Duration>,
}
