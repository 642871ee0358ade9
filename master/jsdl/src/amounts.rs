//! JSDL's range values, as sets of whole numbers.

use std::ops::RangeInclusive;

use itertools::Itertools;
use topcluster_xml::Element;

use crate::element::Jsdl;
use crate::error::{Cause, ReadError, Result};
use crate::limits::MAX_RANGE_ALTERNATIVES;

type Span = RangeInclusive<u64>;

/// The non-empty set of amounts that a document accepts.
#[derive(Clone, Debug)]
pub(crate) struct Amounts {
    /// The spans are ascending and disjoint.
    pub(crate) spans: Vec<Span>,
    /// The amount to take when nothing else decides.
    pub(crate) preferred: u64,
}

impl Amounts {
    /// Falls back on the least amount if `preferred` is not among them.
    fn new(spans: impl Iterator<Item = Span>, preferred: u64) -> Option<Self> {
        let sorted = spans.filter(|span| !span.is_empty()).sorted_by_key(|span| *span.start());
        let merged = sorted.coalesce(|last, next| match next.start() <= last.end() {
            true => Ok(*last.start()..=*next.end().max(last.end())),
            false => Err((last, next)),
        });
        let spans = merged.collect_vec();
        let least = *spans.first()?.start();
        let is_accepted = spans.iter().any(|span| span.contains(&preferred));
        Some(Self { spans, preferred: if is_accepted { preferred } else { least } })
    }

    pub(crate) fn at_least(least: u64) -> Self {
        Self { spans: vec![least..=u64::MAX], preferred: least }
    }

    /// Reads a range value, keeping what is `within` bounds. `unit` says what a number should be.
    pub(crate) fn read(element: &Element, unit: &'static str, within: Span) -> Result<Self> {
        let alternatives = alternatives(element, unit)?;
        let preferred = alternatives.iter().map(|(_, written)| *written).min().unwrap_or(0);
        let name = &element.name;
        let all = Self::new(alternatives.into_iter().map(|(span, _)| span), preferred)
            .ok_or_else(|| Cause::EmptyRange(name.clone()).at(element))?;
        let limit = *within.end();
        all.within(within).ok_or_else(|| match all.greatest() > limit {
            true => ReadError::over_limit(element, &format!("<{name}>"), limit),
            false => Cause::EmptyRange(name.clone()).at(element),
        })
    }

    pub(crate) fn least(&self) -> u64 {
        self.spans.first().map_or(0, |span| *span.start())
    }

    pub(crate) fn greatest(&self) -> u64 {
        self.spans.last().map_or(0, |span| *span.end())
    }

    pub(crate) fn contains(&self, amount: u64) -> bool {
        self.spans.iter().any(|span| span.contains(&amount))
    }

    /// The preferred amount, then all in ascending order.
    pub(crate) fn by_preference(&self) -> impl Iterator<Item = u64> {
        [self.preferred].into_iter().chain(self.spans.iter().cloned().flatten())
    }

    pub(crate) fn within(&self, bounds: Span) -> Option<Self> {
        self.intersect(&Self { preferred: *bounds.start(), spans: vec![bounds] })
    }

    /// Keeps this side's preference if it can, and else the other's.
    pub(crate) fn intersect(&self, other: &Self) -> Option<Self> {
        let overlap = |a: &Span, b: &Span| *a.start().max(b.start())..=*a.end().min(b.end());
        let spans = self.spans.iter().flat_map(|a| other.spans.iter().map(move |b| overlap(a, b)));
        let preferred = if other.contains(self.preferred) { self } else { other }.preferred;
        Self::new(spans, preferred)
    }

    /// The amounts that are among these when multiplied by `factor`, which is not 0.
    pub(crate) fn quotients(&self, factor: u64) -> Option<Self> {
        let spans =
            self.spans.iter().map(|span| span.start().div_ceil(factor)..=span.end() / factor);
        Self::new(spans, self.preferred / factor)
    }

    /// Each amount divided by `divisor`, which is not 0, and rounded up.
    pub(crate) fn shares(&self, divisor: u64) -> Self {
        let share = |amount: &u64| amount.div_ceil(divisor);
        let spans = self.spans.iter().map(|span| share(span.start())..=share(span.end()));
        Self { spans: spans.collect(), preferred: share(&self.preferred) }
    }
}

/// Each span with the number that its author wrote for it. Casts from `f64` saturate.
fn alternatives(element: &Element, unit: &'static str) -> Result<Vec<(Span, u64)>> {
    if element.children.len() > MAX_RANGE_ALTERNATIVES {
        let what = format!("the number of alternatives in <{}>", element.name);
        return Err(ReadError::over_limit(element, &what, MAX_RANGE_ALTERNATIVES as u64));
    }
    if element.children.is_empty() {
        return Ok(vec![exact(element, unit)?]);
    }
    let bounds = |parent: &Element, lower, upper| -> Result<_> {
        let lower = parent.find(&[lower])?.map(|bound| lower_bound(bound, unit)).transpose()?;
        let upper = parent.find(&[upper])?.map(|bound| upper_bound(bound, unit)).transpose()?;
        Ok((lower, upper))
    };
    let span = |bounds| match bounds {
        (Some(lower), upper) => Some((lower..=Option::unwrap_or(upper, u64::MAX), lower)),
        (None, upper) => upper.map(|upper| (0..=upper, upper)),
    };
    let mut found = Vec::new();
    match bounds(element, "LowerBoundedRange", "UpperBoundedRange")? {
        (Some(lower), Some(upper)) if lower > upper => {
            found.extend([(Some(lower), None), (None, Some(upper))].into_iter().filter_map(span));
        }
        // JSDL takes the union of overlapping bounds, but their author means the range between.
        both => found.extend(span(both)),
    }
    for range in element.all(&["Range"]) {
        let span = span(bounds(range, "LowerBound", "UpperBound")?);
        found.push(span.ok_or_else(|| ReadError::missing(range, "a <LowerBound>"))?);
    }
    for value in element.all(&["Exact"]) {
        found.push(exact(value, unit)?);
    }
    if found.is_empty() {
        return Err(ReadError::missing(element, "an <Exact> value or a range"));
    }
    Ok(found)
}

fn exact(element: &Element, unit: &'static str) -> Result<(Span, u64)> {
    let value = element.number(&element.text, unit)?;
    let epsilon = element.setting("epsilon").map_or(Ok(0.0), |text| element.number(text, unit))?;
    Ok(((value - epsilon).ceil() as u64..=(value + epsilon) as u64, value.round() as u64))
}

fn lower_bound(bound: &Element, unit: &'static str) -> Result<u64> {
    let value = bound.number(&bound.text, unit)?;
    Ok(if is_exclusive(bound)? { value.floor() + 1.0 } else { value.ceil() } as u64)
}

fn upper_bound(bound: &Element, unit: &'static str) -> Result<u64> {
    let value = bound.number(&bound.text, unit)?;
    Ok(if is_exclusive(bound)? { value.ceil() - 1.0 } else { value.floor() } as u64)
}

fn is_exclusive(bound: &Element) -> Result<bool> {
    bound.setting("exclusiveBound").map_or(Ok(false), |text| bound.boolean(text))
}
