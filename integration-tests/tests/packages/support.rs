//! Making the packages, and running scripts beside them.

use std::path::Path;
use std::process::Command;

use topcluster_integration_tests::{Output, checkout, programs, run};

/// Runs `packaging/assemble` on this build.
pub(super) fn assemble(directory: &Path) -> Command {
    let mut command = Command::new(checkout("packaging/assemble"));
    command.args([&programs(), &programs().join("../guest/topcluster-node"), directory]);
    command
}

pub(super) fn sh(directory: &Path, script: &str) -> Output {
    run(Command::new("bash").args(["-eo", "pipefail", "-c", script]).current_dir(directory), b"")
}
