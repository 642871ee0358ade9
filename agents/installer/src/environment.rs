//! The variables that applications export: applied to an environment, or written to a file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use topcluster_addl::{EnvChange, Installation};

use crate::error::naming;
use crate::files;

pub(crate) type Environment = BTreeMap<OsString, OsString>;

pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Applying a change twice is the same as once. A file to load that is missing changes nothing;
/// no installation completes without its files.
pub fn apply_changes(environment: &mut BTreeMap<OsString, OsString>, changes: &[EnvChange]) {
    for change in changes.iter().flat_map(|change| loaded(change).unwrap_or_default()) {
        match change {
            EnvChange::Set { name, value } => drop(environment.insert(name.into(), value.into())),
            EnvChange::Prepend { name, value } => {
                // An unset PATH is not an empty one: programs then search the system's directories.
                let unset = if name == "PATH" { SYSTEM_PATH } else { "" };
                let list = environment.entry(name.into()).or_insert_with(|| unset.into());
                let mut items: Vec<&[u8]> = value.split(':').map(str::as_bytes).collect();
                let old = list.as_bytes().split(|byte| *byte == b':');
                let kept: Vec<&[u8]> =
                    old.filter(|item| !list.is_empty() && !items.contains(item)).collect();
                items.extend(kept);
                *list = OsStr::from_bytes(&items.join(&b':')).to_owned();
            }
            EnvChange::Load { .. } => {}
        }
    }
}

/// Writes a file for `EnvChange::Load`. Values of several lines are left out, as its format cannot
/// hold them.
pub fn record_changes(file: &Path, changes: &[EnvChange]) -> io::Result<()> {
    let line = |change| match change {
        EnvChange::Set { name, value } => Some(format!("{name}={value}")),
        EnvChange::Prepend { name, value } => Some(format!("{name}+={value}")),
        EnvChange::Load { .. } => None,
    };
    let lines = changes.iter().flat_map(|it| loaded(it).unwrap_or_default()).filter_map(line);
    let text: String = lines.filter(|line| !line.contains('\n')).map(|line| line + "\n").collect();
    files::write(file, 0o644, text.as_bytes())
}

/// Expands a `Load` into the changes in its file, and returns any other change as it is.
pub(crate) fn loaded(change: &EnvChange) -> io::Result<Vec<EnvChange>> {
    let EnvChange::Load { file } = change else { return Ok(vec![change.clone()]) };
    let text = fs::read_to_string(file).map_err(naming(file))?;
    let settings =
        text.lines().filter(|line| !line.starts_with('#')).filter_map(|l| l.split_once('='));
    let change = |(name, value): (&str, &str)| match name.strip_suffix('+') {
        Some(name) => EnvChange::Prepend { name: name.into(), value: value.into() },
        None => EnvChange::Set { name: name.into(), value: value.into() },
    };
    Ok(settings.map(change).collect())
}

/// The Tcl modulefile of an installation, which Environment Modules and Lmod both read.
pub(crate) fn modulefile_text(installation: &Installation) -> io::Result<String> {
    let Installation { name, version, description, environment, .. } = installation;
    let summary = tcl_word(format!("{name} {version} {description}").trim());
    let mut text = format!("#%Module1.0\nmodule-whatis {summary}\nconflict {}\n", tcl_word(name));
    for change in environment {
        for change in loaded(change)? {
            let (command, name, value) = match &change {
                EnvChange::Set { name, value } => ("setenv", name, value),
                EnvChange::Prepend { name, value } => ("prepend-path", name, value),
                EnvChange::Load { .. } => continue,
            };
            text += &format!("{command} {} {}\n", tcl_word(name), tcl_word(value));
        }
    }
    Ok(text)
}

fn tcl_word(text: &str) -> String {
    let escape = |c| ["\\\"$[]{}".contains(c).then_some('\\'), Some(c)];
    format!("\"{}\"", text.chars().flat_map(escape).flatten().collect::<String>())
}
