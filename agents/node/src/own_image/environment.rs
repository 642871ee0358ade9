//! An image's variables, by Apptainer's rules: the image's win over the submitter's, except `HOME`,
//! and the submitter's `PATH` and `LD_LIBRARY_PATH` stay outside.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use topcluster_addl::EnvChange;
use topcluster_protocol::guest::BUSYBOX_PATH;

use super::config::config;
use crate::processes::Processes;
use crate::steps::{Environment, ROOT_PATH};

/// Where a SIF file has its variables, as scripts.
const SCRIPTS: &str = "/.singularity.d/env";
const OF_THE_JOB: [&str; 7] = ["HOME", "PWD", "OLDPWD", "SHLVL", "_", "PS1", "HOSTNAME"];
/// The later one wins.
const OVERRIDING: [&str; 2] = ["SINGULARITYENV_", "APPTAINERENV_"];

type Variables = BTreeMap<String, String>;

pub(crate) async fn changes(processes: &Processes) -> io::Result<Vec<EnvChange>> {
    let mut variables = pairs(config()?.env.iter().map(String::as_str));
    variables.entry("PATH".into()).or_insert(ROOT_PATH.into());
    if Path::new(SCRIPTS).is_dir() {
        let after_scripts = run_scripts(&variables, processes).await?;
        variables.extend(after_scripts);
    }
    Ok(as_changes(variables))
}

fn pairs<'a>(entries: impl Iterator<Item = &'a str>) -> Variables {
    let pairs = entries.filter_map(|entry| entry.split_once('='));
    let pairs = pairs.filter(|(name, value)| !name.is_empty() && !value.contains('\0'));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// The scripts are written for a shell like bash.
async fn run_scripts(before: &Variables, processes: &Processes) -> io::Result<Variables> {
    let script = format!(
        "for script in {SCRIPTS}/*.sh; do . \"$script\"; done >/dev/null; \
         exec {BUSYBOX_PATH} cat /proc/self/environ"
    );
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    let (mut command, mut output) = (Command::new(shell), tempfile::tempfile()?);
    command.args(["-c", &script]).envs(before).stdin(Stdio::null()).stdout(output.try_clone()?);
    processes.spawn(command)?.1.await;
    let mut bytes = Vec::new();
    output.rewind().and_then(|()| io::copy(&mut output, &mut bytes))?;
    let mut after = pairs(String::from_utf8_lossy(&bytes).split('\0'));
    after.retain(|name, value| std::env::var(name).as_ref() != Ok(value));
    Ok(after)
}

fn as_changes(mut variables: Variables) -> Vec<EnvChange> {
    variables.retain(|name, _| !OF_THE_JOB.contains(&&**name));
    variables.entry("LD_LIBRARY_PATH".into()).or_default();
    let path = variables.entry("PATH".into()).or_default();
    let has = |directory: &&str| path.split(':').any(|it| it == *directory);
    let missing = ROOT_PATH.split(':').filter(|it| !has(it));
    *path = Vec::from_iter(path.split(':').filter(|it| !it.is_empty()).chain(missing)).join(":");
    variables.into_iter().map(|(name, value)| EnvChange::Set { name, value }).collect()
}

/// Lets `APPTAINERENV_NAME` set `NAME`, whatever the image says.
pub(crate) fn override_from(environment: &mut Environment) {
    for prefix in OVERRIDING.map(str::as_bytes) {
        let given = environment.iter().filter_map(|(name, value)| {
            let name = name.as_bytes().strip_prefix(prefix).filter(|it| !it.is_empty())?;
            Some((OsStr::from_bytes(name).to_owned(), value.clone()))
        });
        for (name, value) in Vec::from_iter(given) {
            let path = environment.get(OsStr::new("PATH")).cloned().unwrap_or_default();
            let (name, value) = match name.to_str() {
                Some("PREPEND_PATH") => ("PATH".into(), [value, path].join(OsStr::new(":"))),
                Some("APPEND_PATH") => ("PATH".into(), [path, value].join(OsStr::new(":"))),
                _ => (name, value),
            };
            environment.insert(name, value);
        }
    }
    environment.retain(|name, value| name != "LD_LIBRARY_PATH" || !value.is_empty());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values are those of Apptainer 1.4.
    #[test]
    fn the_image_wins_over_the_submitter_and_a_prefixed_variable_over_both() {
        let image = pairs(["A=image", "B=image", "PATH=/opt/bin:/bin", "HOME=/image"].into_iter());
        let submitters =
            "A=own B=own C=own APPTAINERENV_B=over HOME=/own PATH=/own LD_LIBRARY_PATH=/own";
        let mut environment: Environment =
            pairs(submitters.split(' ')).into_iter().map(|(a, b)| (a.into(), b.into())).collect();
        topcluster_installer::apply_changes(&mut environment, &as_changes(image));
        override_from(&mut environment);
        let all = environment
            .iter()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()));
        assert_eq!(
            Vec::from_iter(all).join(" "),
            "A=image APPTAINERENV_B=over B=over C=own HOME=/own \
             PATH=/opt/bin:/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin"
        );
    }
}
