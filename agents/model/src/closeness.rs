//! How much it matters to a parallel job that its hosts lie close together.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Closeness {
    /// Whether the job would rather wait for one latency group than start across several.
    pub communication_heavy: bool,
    pub lambda: Option<Lambda>,
}

/// From 0, where only computing power counts, to 1, where only latency does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Lambda(f64);

#[derive(Debug, thiserror::Error)]
#[error("lambda is a number from 0 to 1, such as 0.5")]
pub struct BadLambda;

impl Closeness {
    pub fn lambda(self) -> Option<f64> {
        self.lambda.map(|lambda| lambda.0)
    }
}

/// A lambda is never NaN.
impl Eq for Lambda {}

impl Hash for Lambda {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl TryFrom<f64> for Lambda {
    type Error = BadLambda;

    fn try_from(value: f64) -> Result<Self, BadLambda> {
        (0.0..=1.0).contains(&value).then_some(Self(value.abs())).ok_or(BadLambda)
    }
}
