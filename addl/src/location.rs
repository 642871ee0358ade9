//! The `location` attribute: on which of a job's nodes a step runs.

use std::ops::RangeInclusive;

use crate::error::Cause;
use crate::platform::items;

#[derive(Debug, PartialEq, Eq)]
enum Selector<'a> {
    Ranks(RangeInclusive<u32>),
    Name(&'a str),
    /// `vnode[2-5]` or `vnode2-vnode5`.
    Numbered(&'a str, RangeInclusive<u32>),
}

#[derive(Debug)]
pub(crate) struct Location<'a>(Vec<Selector<'a>>);

impl<'a> Location<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Cause> {
        let parse = |item| selector(item).ok_or_else(|| Cause::BadLocation(item.into()));
        let selectors: Vec<_> = items(text).map(parse).collect::<Result<_, _>>()?;
        if selectors.is_empty() { Err(Cause::EmptyLocation) } else { Ok(Self(selectors)) }
    }

    pub(crate) fn is_everywhere(&self) -> bool {
        self.0.contains(&Selector::Ranks(0..=u32::MAX))
    }

    pub(crate) fn includes(&self, name: &str, rank: u32) -> bool {
        let short = name.split('.').next().unwrap_or(name);
        self.0.iter().any(|selector| match selector {
            Selector::Ranks(ranks) => ranks.contains(&rank),
            Selector::Name(wanted) => [name, short].iter().any(|n| n.eq_ignore_ascii_case(wanted)),
            Selector::Numbered(stem, numbers) => {
                let number = short.strip_prefix(stem).and_then(|rest| rest.parse().ok());
                number.is_some_and(|number| numbers.contains(&number))
            }
        })
    }
}

/// The lowest rank that a role or a rank stands for; none for a node's name.
pub(crate) fn rank_of(role: &str) -> Option<u32> {
    match selector(role)? {
        Selector::Ranks(ranks) => Some(*ranks.start()),
        _ => None,
    }
}

fn selector(item: &str) -> Option<Selector<'_>> {
    match item.to_lowercase().as_str() {
        "all" => return Some(Selector::Ranks(0..=u32::MAX)),
        "first" => return Some(Selector::Ranks(0..=0)),
        "others" => return Some(Selector::Ranks(1..=u32::MAX)),
        _ => {}
    }
    if item.chars().all(|c| c.is_ascii_digit() || c == '-') {
        return range(item).map(Selector::Ranks);
    }
    if let Some((stem, rest)) = item.split_once('[') {
        return Some(Selector::Numbered(stem, range(rest.strip_suffix(']')?)?));
    }
    for (dash, _) in item.match_indices('-').take(16) {
        let (first, last) = (&item[..dash], &item[dash + 1..]);
        let stem = first.trim_end_matches(|c: char| c.is_ascii_digit());
        let last = last.strip_prefix(stem).and_then(|number| number.parse().ok());
        if let (Ok(first), Some(last)) = (first[stem.len()..].parse(), last) {
            return (first <= last).then_some(Selector::Numbered(stem, first..=last));
        }
    }
    let is_name = item.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_name.then_some(Selector::Name(item))
}

fn range(text: &str) -> Option<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() { u32::MAX } else { last.parse().ok()? };
    Some(first.parse().ok()?..=last).filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_ranks_and_names_select_their_nodes() {
        for (text, expected) in [
            ("first", vec![0]),
            ("others", vec![1, 2, 3, 4]),
            ("0, 3-", vec![0, 3, 4]),
            ("1-2", vec![1, 2]),
            ("vnode2, vnode5", vec![1, 4]),
            ("vnode[2-3]", vec![1, 2]),
            ("vnode2-vnode4", vec![1, 2, 3]),
        ] {
            let location = Location::parse(text).unwrap();
            let selected =
                |rank: &u32| location.includes(&format!("vnode{}.site", rank + 1), *rank);
            assert_eq!((0..5).filter(selected).collect::<Vec<_>>(), expected, "{text}");
        }
    }

    #[test]
    fn backward_ranges_and_stray_characters_are_refused() {
        for text in ["3-1", "vnode[5-2]", "vnode5-vnode2", "a;b", " ", "-"] {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }
}
