//! Numbers that are checked as they are read, so that an error has their line.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub(crate) struct Count<const MOST: u32>(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Within<const LEAST: u32, const MOST: u32>(pub(crate) f64);

pub(crate) type Fraction = Within<0, 1>;
pub(crate) type Weight = Within<0, 1_000_000_000>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum OutOfRange {
    #[error("expected a count from 1 to {most}, found {value}")]
    Count { value: i64, most: u32 },
    #[error("expected a number from {least} to {most}, found {value}")]
    Number { value: f64, least: u32, most: u32 },
}

impl<const MOST: u32> TryFrom<i64> for Count<MOST> {
    type Error = OutOfRange;

    fn try_from(value: i64) -> Result<Self, OutOfRange> {
        let count = u32::try_from(value).ok().filter(|count| (1..=MOST).contains(count));
        count.map(Self).ok_or(OutOfRange::Count { value, most: MOST })
    }
}

impl<const LEAST: u32, const MOST: u32> TryFrom<f64> for Within<LEAST, MOST> {
    type Error = OutOfRange;

    fn try_from(value: f64) -> Result<Self, OutOfRange> {
        let is_within = (f64::from(LEAST)..=f64::from(MOST)).contains(&value);
        let error = OutOfRange::Number { value, least: LEAST, most: MOST };
        is_within.then_some(Self(value)).ok_or(error)
    }
}
