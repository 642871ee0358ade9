//! The patterns in the names of a script's input and output, as the site's Slurm expands them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use topcluster_model::SchedulerKind;
use topcluster_model::escaping::{escape, unescape};
use topcluster_protocol::node::Payload;

use crate::steps::Environment;

/// What Slurm writes for `%a` outside an array.
const NO_INDEX: &str = "4294967294";
const MAX_WIDTH: usize = 10;

/// Without a `release` there is no Slurm, and all patterns work.
pub(super) fn expand_all(
    payload: &mut Payload,
    node_name: &str,
    environment: &Environment,
    release: Option<u32>,
) {
    let Some(script) = &payload.setup.script else { return };
    let dialect = script.dialect;
    let variable = |name: &str| Some(escape(environment.get(OsStr::new(name))?.as_bytes()));
    let since = |first: u32| release.is_none_or(|release| release >= first);
    let id = variable(dialect.id_variable()).and_then(|id| Some(id.split('.').next()?.to_owned()));
    let index = variable("TOPCLUSTER_ARRAY_INDEX").unwrap_or(NO_INDEX.into());
    let array = match dialect {
        _ if index == NO_INDEX => None,
        // Users look for the files under the id that `submit` told them.
        _ if !script.uses_array_id() => variable("TOPCLUSTER_ARRAY_ID"),
        SchedulerKind::Slurm => variable("SLURM_ARRAY_JOB_ID"),
        SchedulerKind::Pbs => variable("PBS_ARRAY_ID"),
    };
    let array = array.and_then(|id| Some(id.split('.').next()?.to_owned()));
    let value = |letter| match letter {
        'A' => array.clone().or(id.clone()),
        'a' => Some(index.clone()),
        'b' if since(2411) => index.chars().last().map(Into::into),
        'j' | 'J' => id.clone(),
        'N' => Some(node_name.into()),
        'n' | 't' => Some("0".into()),
        'r' if since(2511) => variable("SLURM_RESTART_COUNT").or(Some("0".into())),
        'S' if since(2511) => variable("SLURM_JOB_SLUID").or(id.clone()),
        's' => Some("batch".into()),
        'u' => variable("SLURM_JOB_USER").or(variable("USER")),
        'x' if dialect == SchedulerKind::Pbs => variable("PBS_JOBNAME"),
        'x' => variable("SLURM_JOB_NAME"),
        _ => None,
    };
    for path in [&mut payload.input, &mut payload.output, &mut payload.error].into_iter().flatten()
    {
        let pattern = path.to_string_lossy();
        let name = match dialect {
            SchedulerKind::Slurm if pattern.contains('\\') => without_backslashes(&pattern),
            _ => expand(&pattern, value),
        };
        *path = unescape(&name).into();
    }
}

/// Removes backslashes, except that two in a row stand for one.
fn without_backslashes(pattern: &str) -> String {
    Vec::from_iter(pattern.split(r"\\").map(|part| part.replace('\\', ""))).join("\\")
}

pub(crate) fn expand(mut pattern: &str, value: impl Fn(char) -> Option<String>) -> String {
    let mut name = String::new();
    while let Some((before, rest)) = pattern.split_once('%') {
        name += before;
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &rest[..rest.len() - after.len()];
        pattern = match after.chars().next().and_then(|letter| Some((letter, value(letter)?))) {
            Some((letter, text)) => {
                let is_padded = "AabJjnrt".contains(letter) && !digits.is_empty();
                let width = if is_padded { digits.parse().unwrap_or(MAX_WIDTH) } else { 0 };
                name += &format!("{text:0>width$}", width = width.min(MAX_WIDTH));
                &after[1..]
            }
            None if digits.is_empty() => {
                name.push('%');
                rest.strip_prefix('%').unwrap_or(rest)
            }
            // Before a letter that it does not know, Slurm keeps the width's last digit.
            None => &rest[digits.len() - 1..],
        };
    }
    name + pattern
}

#[cfg(test)]
mod tests {
    use topcluster_model::setup::Script;

    use super::*;

    fn named(pattern: &str, release: u32) -> String {
        let variables = [
            ("SLURM_JOB_ID", "12"),
            ("SLURM_JOB_NAME", "50%j"),
            ("SLURM_JOB_SLUID", "sABC"),
            ("TOPCLUSTER_ARRAY_INDEX", "37"),
        ];
        let environment = variables.map(|(name, value)| (name.into(), value.into())).into();
        let mut payload = Payload { output: Some(pattern.into()), ..Payload::default() };
        payload.setup.script = Some(Script::default());
        expand_all(&mut payload, "n1", &environment, Some(release));
        payload.output.unwrap().display().to_string()
    }

    #[test]
    fn patterns_are_expanded_once_and_as_sbatch_does() {
        assert_eq!(named("%x-%4j.%%j %é%12q%", 2205), "50%j-0012.%j %é2q%");
        assert_eq!(named(r"/a\%j\\b", 2205), r"/a%j\b");
    }

    #[test]
    fn a_pattern_works_from_the_release_that_brought_it() {
        assert_eq!(named("%b.%r.%S", 2405), "%b.%r.%S");
        assert_eq!(named("%2b.%r.%S", 2411), "07.%r.%S");
        assert_eq!(named("%b.%r.%S", 2511), "7.0.sABC");
    }
}
