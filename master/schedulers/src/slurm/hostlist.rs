//! Slurm's short form for many hosts: `node[01-03,07]`.

use std::collections::{BTreeMap, BTreeSet};

/// Slurm refuses a longer range.
const LONGEST_RANGE: u32 = 16_384;

pub(super) fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut parts = BTreeSet::new();
    // Names are grouped by prefix and width, so that `n9`, `n09` and `n10` keep their spelling.
    let mut families = BTreeMap::<_, BTreeSet<u32>>::new();
    for name in names {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[prefix.len()..];
        match digits.parse() {
            Ok(number) => families.entry((prefix, digits.len())).or_default().insert(number),
            Err(_) => parts.insert(name.to_owned()),
        };
    }
    for ((prefix, width), numbers) in families {
        let numbers = Vec::from_iter(numbers);
        let ranges: Vec<_> = numbers
            .chunk_by(|a, b| a + 1 == *b && b % LONGEST_RANGE != 0)
            .map(|run| match run {
                [first, .., last] => format!("{first:0width$}-{last:0width$}"),
                _ => format!("{:0width$}", run[0]),
            })
            .collect();
        let ranges = ranges.join(",");
        parts.insert(match numbers.len() {
            1 => format!("{prefix}{ranges}"),
            _ => format!("{prefix}[{ranges}]"),
        });
    }
    Vec::from_iter(parts).join(",")
}

/// This works only for names that end in their only varying number, as guests' names do.
pub(super) fn contains(list: &str, name: &str) -> bool {
    let mut in_brackets = false;
    let mut parts = list.split(|c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    });
    parts.any(|part| {
        let Some((prefix, ranges)) = part.split_once('[') else { return part == name };
        let Some(digits) = name.strip_prefix(prefix) else { return false };
        ranges.trim_end_matches(']').split(',').any(|range| in_range(range, digits) == Some(true))
    })
}

fn in_range(range: &str, digits: &str) -> Option<bool> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (number, width): (u64, _) = (digits.parse().ok()?, first.len());
    let numbers = first.parse().ok()?..=last.parse().ok()?;
    Some(numbers.contains(&number) && format!("{number:0width$}") == digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_contains_its_names_and_no_others() {
        let list = "a-vm[8-11,14],b-vm3";
        assert!(["a-vm8", "a-vm10", "a-vm14", "b-vm3"].iter().all(|name| contains(list, name)));
        assert!(!["a-vm1", "a-vm09", "a-vm12", "b-vm30"].iter().any(|name| contains(list, name)));
    }

    #[test]
    fn every_name_keeps_its_spelling() {
        let names = ["n09", "n10", "n9", "login", "n12", "r1n2", "r1n1", "x99999999999"];
        assert_eq!(compress(names), "login,n9,n[09-10,12],r1n[1-2],x99999999999");
        assert_eq!(compress([]), "");
    }

    #[test]
    fn every_other_one_of_ten_thousand_hosts_fits_in_an_argument() {
        let names: Vec<_> = (0..10_000).map(|number| format!("compute-{number:05}")).collect();
        assert_eq!(compress(names.iter().map(String::as_str)), "compute-[00000-09999]");
        assert!(compress(names.iter().step_by(2).map(String::as_str)).len() < 128 << 10);
    }
}
