//! Values that are checked as they are read, so that an error has their line.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use topcluster_model::service::Series;

const MAX_NAME_LENGTH: usize = 40;
const SMALLEST: f64 = 1e-6;
const LARGEST: f64 = 1e9;

/// Fit for a job's name, a variable's and a load balancer's configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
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

fn within(value: f64, least: f64, what: &str) -> Result<f64, String> {
    if (least..=LARGEST).contains(&value) {
        return Ok(value.abs());
    }
    Err(format!("{value} is not {what} from {least} to {LARGEST}"))
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic());
        if starts_well && name.len() <= MAX_NAME_LENGTH && name.chars().all(is_plain) {
            return Ok(Self(name));
        }
        Err(format!(
            "{name:?} is not a name: use a letter, then letters, digits, `-` and `_`, up to \
             {MAX_NAME_LENGTH} in all"
        ))
    }
}

impl TryFrom<String> for Metric {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Series::read(&text) {
            Some((series, rest)) if rest.trim().is_empty() => Ok(Self(series)),
            _ => Err(format!(r#"`{text}` is not a metric such as requests_total{{proxy="web"}}"#)),
        }
    }
}

impl TryFrom<f64> for Positive {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        within(value, SMALLEST, "a number").map(Self)
    }
}

impl TryFrom<f64> for Weight {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        within(value, 0.0, "a weight").map(Self)
    }
}

impl TryFrom<f64> for HitRate {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        within(value, 0.0, "a number of requests a second").map(Self)
    }
}

impl FromStr for HitRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number: Result<f64, _> = text.trim().parse();
        number.map_err(|_| "expected requests a second, such as 250 or 0.5")?.try_into()
    }
}

impl HitRate {
    pub fn per_second(self) -> f64 {
        self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
