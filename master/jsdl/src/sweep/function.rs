//! The values that an assignment takes.

use std::collections::BTreeSet;

use topcluster_xml::Element;

use crate::element::Jsdl;
use crate::error::{Cause, ReadError, Result};

/// Loops count in units of their last decimal place, so that steps of 0.1 reach 0.3 exactly. With
/// this many digits on each side of the point, sums and differences fit an `i128`.
const MAX_DIGITS: usize = 18;

#[derive(Clone, Debug)]
pub(super) enum Function {
    Values(Vec<String>),
    Loop(Loop),
}

#[derive(Clone, Debug)]
pub(super) struct Loop {
    /// `start` and `step` count in units of 10 to the power of `-MAX_DIGITS`.
    start: i128,
    step: i128,
    length: u64,
    /// For each exception, in order, how many values come before it.
    exceptions: Vec<u64>,
    is_integer: bool,
}

const ONE: i128 = 10_i128.pow(MAX_DIGITS as u32);

impl Function {
    pub(super) fn read(element: &Element) -> Result<Self> {
        if element.name != "Values" {
            return Loop::read(element).map(Self::Loop);
        }
        let values = element.all(&["Value"]).map(|value| value.exact_text().map(str::to_owned));
        let values = values.collect::<Result<Vec<_>>>()?;
        if values.is_empty() {
            return Err(ReadError::missing(element, "a <Value>"));
        }
        Ok(Self::Values(values))
    }

    pub(super) fn len(&self) -> u64 {
        match self {
            Self::Values(values) => values.len() as u64,
            Self::Loop(numbers) => numbers.length,
        }
    }

    pub(super) fn value(&self, index: u64) -> String {
        match self {
            Self::Values(values) => values[index as usize].clone(),
            Self::Loop(numbers) => numbers.value(index),
        }
    }
}

impl Loop {
    fn read(element: &Element) -> Result<Self> {
        let is_integer = element.name == "LoopInteger";
        let attribute = |name, default: Option<&'static str>| {
            let text = element.setting(name).or(default);
            let text = text.ok_or_else(|| ReadError::missing(element, "start, end and step"))?;
            number(element, text, is_integer)
        };
        let (start, end) = (attribute("start", None)?, attribute("end", None)?);
        let step = attribute("step", is_integer.then_some("1"))?;
        if step == 0 || (end - start).signum() == -step.signum() {
            return Err(Cause::EmptyLoop.at(element));
        }
        // A loop too long to count is far over the limit on jobs, and is refused as such.
        let steps = u64::try_from((end - start) / step + 1).unwrap_or(u64::MAX);
        let mut skipped = BTreeSet::new();
        for exception in element.all(&["Exception"]) {
            let distance = number(exception, exception.text.trim(), is_integer)? - start;
            let index = u64::try_from(distance / step).ok();
            skipped.extend(index.filter(|index| distance % step == 0 && *index < steps));
        }
        let length = steps - skipped.len() as u64;
        if length == 0 {
            return Err(Cause::EmptyLoop.at(element));
        }
        let exceptions = skipped.iter().zip(0..).map(|(index, earlier)| index - earlier).collect();
        Ok(Self { start, step, length, exceptions, is_integer })
    }

    fn value(&self, index: u64) -> String {
        let skipped = self.exceptions.partition_point(|before| *before <= index) as u64;
        let value = self.start + self.step * i128::from(index + skipped);
        if self.is_integer {
            return (value / ONE).to_string();
        }
        let sign = if value < 0 { "-" } else { "" };
        let fraction = format!("{:0MAX_DIGITS$}", value.abs() % ONE);
        format!("{sign}{}.{:0<1}", value.abs() / ONE, fraction.trim_end_matches('0'))
    }
}

fn number(element: &Element, text: &str, is_integer: bool) -> Result<i128> {
    let expected = match is_integer {
        true => "a whole number of at most 18 digits",
        false => "a number with at most 18 digits on each side of the point",
    };
    let value = fixed_point(text).filter(|value| !is_integer || value % ONE == 0);
    value.ok_or_else(|| ReadError::invalid(element, text, expected))
}

fn fixed_point(text: &str) -> Option<i128> {
    // Both types print without an exponent, and an integer keeps digits that a double would lose.
    let plain = match text.parse::<i128>() {
        Ok(integer) => integer.to_string(),
        Err(_) => text.parse::<f64>().ok()?.to_string(),
    };
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    if whole.trim_start_matches('-').len() > MAX_DIGITS || fraction.len() > MAX_DIGITS {
        return None;
    }
    format!("{whole}{fraction:0<MAX_DIGITS$}").parse().ok()
}
