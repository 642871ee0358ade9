//! Values that are checked as they are read, so that an error has their line.

use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use topcluster_model::service::Series;

const MAX_NAME_LENGTH: usize = 40;
const SMALLEST: f64 = 1e-6;
const LARGEST: f64 = 1e9;

/// A name that is safe in a job's name, a variable's name and a load balancer's configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub(crate) String);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Positive(pub(crate) f64);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Weight(pub(crate) f64);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Metric(pub(crate) Series);

/// Requests a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct HitRate(f64);

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("{value} is not {what} from {least} to {LARGEST}")]
    OutOfRange { value: f64, what: &'static str, least: f64 },
    #[error(
        "{0:?} is not a name: use a letter, then letters, digits, `-` and `_`, up to \
         {MAX_NAME_LENGTH} in all"
    )]
    NotName(String),
    #[error(r#"`{0}` is not a metric such as requests_total{{proxy="web"}}"#)]
    NotMetric(String),
    #[error("expected requests a second, such as 250 or 0.5")]
    NotHitRate,
}

fn within(value: f64, least: f64, what: &'static str) -> Result<f64, ValueError> {
    let is_within = (least..=LARGEST).contains(&value);
    is_within.then_some(value.abs()).ok_or(ValueError::OutOfRange { value, what, least })
}

impl TryFrom<String> for Name {
    type Error = ValueError;

    fn try_from(name: String) -> Result<Self, ValueError> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic());
        if starts_well && name.len() <= MAX_NAME_LENGTH && name.chars().all(is_plain) {
            return Ok(Self(name));
        }
        Err(ValueError::NotName(name))
    }
}

impl TryFrom<String> for Metric {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        match Series::read(&text) {
            Some((series, rest)) if rest.trim().is_empty() => Ok(Self(series)),
            _ => Err(ValueError::NotMetric(text)),
        }
    }
}

impl TryFrom<f64> for Positive {
    type Error = ValueError;

    fn try_from(value: f64) -> Result<Self, ValueError> {
        within(value, SMALLEST, "a number").map(Self)
    }
}

impl TryFrom<f64> for Weight {
    type Error = ValueError;

    fn try_from(value: f64) -> Result<Self, ValueError> {
        within(value, 0.0, "a weight").map(Self)
    }
}

impl TryFrom<f64> for HitRate {
    type Error = ValueError;

    fn try_from(value: f64) -> Result<Self, ValueError> {
        within(value, 0.0, "a number of requests a second").map(Self)
    }
}

impl FromStr for HitRate {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        text.trim().parse::<f64>().or(Err(ValueError::NotHitRate))?.try_into()
    }
}

impl HitRate {
    pub fn per_second(self) -> f64 {
        self.0
    }
}
