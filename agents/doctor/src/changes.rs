//! What has changed in a configuration since it was read.

use std::collections::BTreeSet;

use toml::{Table, Value};

/// A reload changes all that it is asked to, or nothing.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` changes only with a restart, so nothing was reloaded")]
pub struct NeedsRestart(String);

/// The keys that differ, each with its table, as in `pool.max_vms`.
pub fn changed_keys(
    old: &Table,
    new: &Table,
    can_be_reloaded: impl Fn(&str) -> bool,
) -> Result<Vec<String>, NeedsRestart> {
    let changed = differences(Some(old), Some(new), "");
    match changed.iter().find(|key| !can_be_reloaded(key)) {
        Some(fixed) => Err(NeedsRestart(fixed.clone())),
        None => Ok(changed),
    }
}

fn differences(old: Option<&Table>, new: Option<&Table>, prefix: &str) -> Vec<String> {
    let keys = BTreeSet::from_iter([old, new].into_iter().flatten().flat_map(Table::keys));
    let under = |key: &String| {
        let values = [old, new].map(|table| table?.get(key));
        match values.map(|value| value.and_then(Value::as_table)) {
            [None, None] if values[0] == values[1] => Vec::new(),
            [None, None] => vec![format!("{prefix}{key}")],
            [old, new] => differences(old, new, &format!("{prefix}{key}.")),
        }
    };
    keys.into_iter().flat_map(under).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_come_go_or_change_are_named_with_their_tables() {
        let old = toml::toml! { name = "a" admins = ["al"] [jobs] keep = "1d" lease = "5m" };
        let new = toml::toml! { name = "a" [jobs] keep = "2d" lease = "5m" [pool] max_vms = 1 };
        let changed = changed_keys(&old, &new, |_| true).unwrap();
        assert_eq!(changed, ["admins", "jobs.keep", "pool.max_vms"]);
        let refusal = changed_keys(&old, &new, |key| key != "jobs.keep").unwrap_err();
        assert!(refusal.to_string().starts_with("`jobs.keep` changes only with a restart"));
    }
}
