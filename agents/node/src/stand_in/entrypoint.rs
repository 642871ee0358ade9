//! `entrypoint`: what `apptainer run` does with the job's own image.

use std::ffi::OsString;
use std::path::Path;

use topcluster_oci::Config;

const RUNSCRIPT: &str = "/.singularity.d/runscript";

/// Arguments take the place of `Cmd`. The result is empty if the image names nothing to run.
pub(super) fn words(
    Config { entrypoint, cmd, .. }: Config,
    arguments: Vec<OsString>,
) -> Vec<OsString> {
    if entrypoint.is_empty() && cmd.is_empty() && Path::new(RUNSCRIPT).exists() {
        return [vec![RUNSCRIPT.into()], arguments].concat();
    }
    let cmd = if arguments.is_empty() { cmd } else { Vec::new() };
    entrypoint.into_iter().chain(cmd).map(Into::into).chain(arguments).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_replace_the_default_ones_and_not_the_entry_point() {
        let config = Config {
            entrypoint: vec!["tool".into()],
            cmd: vec!["--help".into()],
            ..Config::default()
        };
        assert_eq!(words(config.clone(), Vec::new()), ["tool", "--help"]);
        assert_eq!(words(config, vec!["a b".into()]), ["tool", "a b"]);
    }
}
