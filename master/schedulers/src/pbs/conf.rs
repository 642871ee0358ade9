//! `pbs.conf`: lines of `KEY=VALUE`, which PBS's scripts also read as shell.

use std::path::Path;

use crate::error::{Result, refused};

pub(super) fn read(path: &Path) -> Result<Vec<(String, String)>> {
    let bytes = std::fs::read(path)
        .map_err(|error| refused(format!("cannot read {}: {error}", path.display())))?;
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.lines().filter_map(|line| line.trim().split_once('='));
    let settings = pairs.filter(|(key, _)| key.starts_with("PBS_"));
    Ok(settings.map(|(key, value)| (key.into(), value.into())).collect())
}

pub(super) fn value(path: &Path, key: &str) -> Option<String> {
    read(path).ok()?.into_iter().rfind(|(found, _)| found == key).map(|(_, value)| value)
}
