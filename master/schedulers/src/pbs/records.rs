//! What `qstat -f` and `pbsnodes` print: a heading, then indented `name = value` lines.
//!
//! Their JSON is not used. Any user's job can make it invalid, it guesses types from the text, and
//! some versions print only the first of several jobs.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub name: String,
    pub attributes: BTreeMap<String, String>,
}

impl Record {
    /// The value is empty if the attribute is not set.
    pub(super) fn get(&self, attribute: &str) -> &str {
        self.attributes.get(attribute).map_or("", String::as_str)
    }

    pub(super) fn is(&self, attribute: &str, value: &str) -> bool {
        self.get(attribute) == value
    }

    pub(super) fn has(&self, attribute: &str, member: &str) -> bool {
        self.get(attribute).split(',').any(|item| item.trim() == member)
    }

    /// The resources of an attribute such as `resources_available`, with their values.
    pub(super) fn resources<'a>(&'a self, of: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.attributes.iter().filter_map(move |(name, value)| {
            Some((name.strip_prefix(of)?.strip_prefix('.')?, value.as_str()))
        })
    }
}

/// A user's text can hold line breaks and pose as later attributes, so the first value counts.
pub(super) fn parse(output: &str, heading: &str) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    // qstat continues a long line with a line break and a tab.
    for line in output.replace("\n\t", "").lines().filter(|line| !line.is_empty()) {
        if !line.starts_with(' ') {
            let name = line.strip_prefix(heading).map(|name| name.trim().into());
            records.extend(name.map(|name| Record { name, ..Record::default() }));
        } else if let (Some(record), Some((name, value))) =
            (records.last_mut(), line.split_once(" = "))
        {
            record.attributes.entry(name.trim().into()).or_insert_with(|| value.into());
        }
    }
    records
}

/// A count, or a size in bytes.
pub(super) fn amount(text: &str) -> Option<i64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let number: i64 = text[..text.len() - unit.len()].parse().ok()?;
    let unit = unit.to_ascii_lowercase();
    let (prefix, word) = match unit.strip_suffix('w') {
        Some(prefix) => (prefix, 8),
        None => (unit.strip_suffix('b').unwrap_or(&unit), 1),
    };
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == prefix)?;
    Some(number.saturating_mul(word << (10 * power)))
}

/// `[[HOURS:]MINUTES:]SECONDS`.
pub(super) fn duration(text: &str) -> Option<Duration> {
    let add = |sum: u64, part: &str| sum.checked_mul(60)?.checked_add(part.parse().ok()?);
    text.split(':').try_fold(0, add).map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folded_lines_are_joined_and_stray_ones_passed_over() {
        let output =
            "Queue: a\n    acl_users = ann,\n\tbo\nstray\n    acl_users = eve\n\nQueue: b\n";
        let [a, b] = &parse(output, "Queue: ")[..] else { panic!("not two") };
        assert_eq!((a.get("acl_users"), b.name.as_str()), ("ann,bo", "b"));
    }

    #[test]
    fn sizes_and_times_are_read_in_their_units() {
        let sizes = ["3", "2kb", "1GB", "1kw", "x86", "7zb", ""].map(amount);
        assert_eq!(sizes, [Some(3), Some(2048), Some(1 << 30), Some(8192), None, None, None]);
        assert_eq!(duration("100:01:02"), Some(Duration::from_secs(360_062)));
        assert_eq!(duration(""), None);
    }
}
