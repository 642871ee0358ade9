//! Numbers that are checked as they are read, so that a complaint has its line.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub(crate) struct Count<const MOST: u32>(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Within<const LEAST: u32, const MOST: u32>(pub(crate) f64);

pub(crate) type Fraction = Within<0, 1>;
pub(crate) type Weight = Within<0, 1_000_000_000>;

impl<const MOST: u32> TryFrom<i64> for Count<MOST> {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        let count = u32::try_from(value).ok().filter(|count| (1..=MOST).contains(count));
        count.map(Self).ok_or_else(|| format!("expected a count from 1 to {MOST}, found {value}"))
    }
}

impl<const LEAST: u32, const MOST: u32> TryFrom<f64> for Within<LEAST, MOST> {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        let is_within = (f64::from(LEAST)..=f64::from(MOST)).contains(&value);
        let complaint = || format!("expected a number from {LEAST} to {MOST}, found {value}");
        is_within.then_some(Self(value)).ok_or_else(complaint)
    }
}
