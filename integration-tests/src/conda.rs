//! Programs from conda-forge, installed once into the sandboxes' cache.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use crate::process::run;

const CACHE: &str = "/var/cache/topcluster";

/// Returns the environment's directory. Its programs expect to lie in `used_at`.
#[track_caller]
pub fn conda_environment(name: &str, used_at: &str, from_conda: &str, from_pypi: &str) -> PathBuf {
    let cache = std::env::var_os("TOPCLUSTER_CACHE").unwrap_or(CACHE.into());
    let prefix = PathBuf::from(cache).join("conda").join(name);
    std::fs::create_dir_all(prefix.with_file_name("")).unwrap();
    let lock = File::create(prefix.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let script = format!(
        r#"if [ ! -e "$1/complete" ]; then
            micromamba create --quiet --yes --prefix "$1" --relocate-prefix {used_at} \
                --channel conda-forge {from_conda}
            [ -z '{from_pypi}' ] || "$1/bin/python" -m pip install --quiet {from_pypi}
            touch "$1/complete"
        fi"#
    );
    run(Command::new("sh").args(["-ec", &script, "sh"]).arg(&prefix), b"").assert_code(0);
    prefix
}

/// Returns the words that run Apptainer in a sandbox's shell.
#[track_caller]
pub fn apptainer() -> String {
    let inside = format!("{CACHE}/conda/apptainer");
    conda_environment("apptainer", &inside, "apptainer", "");
    format!("PATH={inside}/bin:$PATH apptainer --quiet")
}
