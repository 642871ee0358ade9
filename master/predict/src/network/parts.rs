//! The parts of which a network is made.

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    pub cluster: usize,
    pub cpus: u32,
    /// The speed of one CPU, as a ratio to the machine on which the model's costs were measured.
    pub speed: f64,
    /// How many CPUs other work keeps busy.
    pub load: f64,
    pub is_virtual: bool,
}

/// Hosts on one switch.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    /// The wire from host to host. Each host has this bandwidth in each direction.
    pub wire: Wire,
    /// What the switch carries in all, if that is limited.
    pub backbone: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire {
    /// The one-way latency.
    pub latency: f64,
    pub bandwidth: f64,
}

/// Something whose bandwidth the messages that cross it share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    FromHost(usize),
    ToHost(usize),
    Backbone(usize),
    Between(usize, usize),
}

impl Wire {
    pub const GIGABIT_ETHERNET: Self = Self { latency: 50e-6, bandwidth: 125e6 };
    pub(super) const SHARED_MEMORY: Self = Self { latency: 0.5e-6, bandwidth: 5e9 };
}
