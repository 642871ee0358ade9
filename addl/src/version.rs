//! The order of versions, and the constraints of `software.require`.

use std::cmp::Ordering;
use std::fmt;

use crate::error::Cause;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// Sorts before the release: `2.0rc1` is older than `2.0`.
    Prerelease(usize),
    Number(u128),
    Word(String),
}

fn parts(version: &str) -> Vec<Part> {
    let version = version.to_lowercase();
    let same_kind = |a: &u8, b: &u8| {
        (a.is_ascii_digit() && b.is_ascii_digit())
            || (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
    };
    let runs = Vec::from_iter(version.as_bytes().chunk_by(same_kind));
    let part = |(index, run): (usize, &&[u8])| {
        let run = String::from_utf8_lossy(run);
        let is_numbered = runs.get(index + 1).is_some_and(|next| next[0].is_ascii_digit());
        match (run.parse(), &*run) {
            (Ok(number), _) => Part::Number(number),
            (_, "dev" | "snapshot" | "nightly") => Part::Prerelease(0),
            (_, "alpha") => Part::Prerelease(1),
            (_, "beta") => Part::Prerelease(2),
            (_, "pre" | "preview") => Part::Prerelease(3),
            (_, "rc") => Part::Prerelease(4),
            // Without a number, a letter counts patches, as in 1.1.1a.
            (_, "a") if is_numbered => Part::Prerelease(1),
            (_, "b") if is_numbered => Part::Prerelease(2),
            _ => Part::Word(run.into_owned()),
        }
    };
    runs.iter().enumerate().filter(|(_, run)| run[0].is_ascii_alphanumeric()).map(part).collect()
}

pub(crate) fn is_prerelease(version: &str) -> bool {
    parts(version).iter().any(|part| matches!(part, Part::Prerelease(_)))
}

/// Orders versions by their numbers, with a prerelease such as `2.0rc1` before its release.
pub fn compare_versions(a: &str, b: &str) -> Ordering {
    let (mut a, mut b) = (parts(a), parts(b));
    let length = a.len().max(b.len());
    a.resize(length, Part::Number(0));
    b.resize(length, Part::Number(0));
    a.cmp(&b)
}

/// Compares only as many parts as `bound` has, so that 2.12.3 equals 2.12.
pub(crate) fn compare_to_bound(version: &str, bound: &str) -> Ordering {
    let (mut version, bound) = (parts(version), parts(bound));
    version.resize(bound.len().max(1), Part::Number(0));
    version.cmp(&bound)
}

/// Whether `wanted` names this version, as `2` names 2.12.
pub fn is_named_version(version: &str, wanted: &str) -> bool {
    compare_to_bound(version, wanted).is_eq()
}

/// Whether the text is safe as a name or a version, both of which become parts of paths.
pub(crate) fn is_name(text: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c))
}

type Test = fn(Ordering) -> bool;

const OPERATORS: [(&str, Test); 8] = [
    (">=", Ordering::is_ge),
    ("<=", Ordering::is_le),
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    (">", Ordering::is_gt),
    ("<", Ordering::is_lt),
    ("=", Ordering::is_eq),
    ("/", Ordering::is_eq),
];

/// One entry of `software.require`, such as `mpich >=3 <5`.
#[derive(Clone, Debug)]
pub struct Requirement {
    name: String,
    bounds: Vec<(&'static str, Test, String)>,
}

impl Requirement {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn accepts(&self, version: &str) -> bool {
        self.bounds.iter().all(|(_, test, bound)| test(compare_to_bound(version, bound)))
    }

    pub(crate) fn parse_list(text: &str) -> Result<Vec<Self>, Cause> {
        let is_gap = |c: char| c == ',' || c.is_whitespace();
        let refusal = || Cause::BadRequirement(text.into());
        let mut list: Vec<Self> = Vec::new();
        let mut rest = text.trim_start_matches(is_gap);
        while !rest.is_empty() {
            let operator = OPERATORS.iter().find(|(sign, _)| rest.starts_with(sign));
            rest = rest[operator.map_or(0, |(sign, _)| sign.len())..].trim_start();
            let end = rest.find(|c| is_gap(c) || "<>=!/".contains(c)).unwrap_or(rest.len());
            let word = rest[..end].to_owned();
            let is_bare_version = word.chars().all(|c| c.is_ascii_digit() || c == '.');
            match (operator, list.last_mut()) {
                _ if !is_name(&word) => return Err(refusal()),
                (Some(&(sign, test)), Some(last)) => last.bounds.push((sign, test, word)),
                (None, Some(last)) if is_bare_version => {
                    last.bounds.push(("=", Ordering::is_eq, word))
                }
                (None, _) => list.push(Self { name: word, bounds: Vec::new() }),
                (Some(_), None) => return Err(refusal()),
            }
            rest = rest[end..].trim_start_matches(is_gap);
        }
        Ok(list)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.bounds.iter().try_for_each(|(sign, _, bound)| write!(f, " {sign}{bound}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_number_with_prereleases_first() {
        let order = "1.1.1 1.1.1b 1.1.1w 1.9 1.10a3 1.10b1 1.10beta2 1.10rc1 1.10 1.10.1 1.10.1p1";
        let order = Vec::from_iter(order.split(' '));
        for pair in order.windows(2) {
            assert_eq!(compare_versions(pair[0], pair[1]), Ordering::Less, "{pair:?}");
        }
    }

    #[test]
    fn bounds_belong_to_the_name_before_them() {
        let list = Requirement::parse_list("mpich >= 3, <5 zlib/1.2, fftw 3.3,blast+").unwrap();
        let shown: Vec<_> = list.iter().map(ToString::to_string).collect();
        assert_eq!(shown, ["mpich >=3 <5", "zlib /1.2", "fftw =3.3", "blast+"]);
        assert!(list[0].accepts("4.0.2") && !list[0].accepts("5.0"));
        assert!(list[1].accepts("1.2.13") && !list[1].accepts("1.21"));
        for bad in [">= 3", "a >=", "a ~ 1", "a !"] {
            assert!(Requirement::parse_list(bad).is_err(), "{bad}");
        }
    }
}
