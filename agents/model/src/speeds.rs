//! What `topcluster bench` measures on a node, and how it tests the network.

use serde::{Deserialize, Serialize};

/// Opens a connection whose bytes the other end discards until it is shut down.
pub const DISCARD: u8 = b'd';
/// Opens a connection whose bytes the other end sends back one by one.
pub const ECHO: u8 = b'e';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Cpu,
    MemoryFirstTouch,
    MemoryCopy,
    MemoryRandom,
    FileWrite,
    FileRead,
    FileCreate,
    NetworkSend,
    NetworkRoundTrip,
}

/// Each measure's rate in its unit, or why there is none.
pub type Speeds = Vec<(Measure, Result<f64, String>)>;

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "Msteps/s",
            Self::MemoryRandom => "Mreads/s",
            Self::FileCreate => "files/s",
            Self::NetworkRoundTrip => "trips/s",
            Self::MemoryFirstTouch
            | Self::MemoryCopy
            | Self::FileWrite
            | Self::FileRead
            | Self::NetworkSend => "MiB/s",
        }
    }
}
