//! How much it matters to a parallel job that its hosts lie close together.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Closeness {
    /// It would rather wait for one latency group than start across several.
    pub communication_heavy: bool,
    /// From 0, where only computing power counts, to 1, where only latency does.
    pub lambda: Option<f64>,
}
