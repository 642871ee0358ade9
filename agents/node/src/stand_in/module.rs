//! `module` in a guest, where the job's applications are loaded from the start.

use std::io::Write;

use topcluster_model::Software;

use crate::software::has_application;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this VM has no module `{0}`; give the job --app={0}, if `topcluster apps` lists it")]
pub(crate) struct NoModule(String);

/// Returns the exit code. `ml` takes modules without the word `load`.
pub(super) fn run(is_ml: bool, words: &[String], software: &Software) -> Result<u8, NoModule> {
    let words = Vec::from_iter(words.iter().map(String::as_str).filter(|it| !it.starts_with('-')));
    let missing = |names: &[&str]| {
        names.iter().find(|it| !has_application(software, it)).map(|it| NoModule((*it).into()))
    };
    match words[..] {
        [] | ["list" | "avail" | "av" | "spider", ..] => {
            // Both kinds of `module` list on standard error.
            software.applications.iter().for_each(|it| _ = writeln!(std::io::stderr(), "{it}"));
            Ok(0)
        }
        ["load" | "add", ref names @ ..] | ["swap" | "switch", _, ref names @ ..] => {
            missing(names).map_or(Ok(0), Err)
        }
        ["is-loaded" | "is-avail", ref names @ ..] => Ok(missing(names).is_some().into()),
        ["purge" | "reset" | "restore" | "unload" | "rm" | "use" | "unuse" | "try-load", ..] => {
            Ok(0)
        }
        _ if is_ml => missing(&words).map_or(Ok(0), Err),
        _ => Ok(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_jobs_applications_can_be_loaded() {
        let software = Software::new(None, ["zlib/1.3,blast/2.12"]);
        let run = |is_ml, line: &str| {
            run(is_ml, &Vec::from_iter(line.split(' ').map(Into::into)), &software)
        };
        assert_eq!(
            [run(false, "-q load blast zlib/1.3"), run(false, "purge"), run(true, "blast")],
            [Ok(0), Ok(0), Ok(0)]
        );
        assert_eq!(run(false, "is-loaded gcc"), Ok(1));
        assert_eq!(run(false, "load blast/2.2"), Err(NoModule("blast/2.2".into())));
        assert_eq!(run(true, "blast gcc"), Err(NoModule("gcc".into())));
    }
}
