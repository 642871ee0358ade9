//! Gives an image the MoM and the commands of the site's own OpenPBS, so that their versions match.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::error::{Result, at};
use super::tool::Tool;

const SHELL: Tool = Tool { program: "sh", package: "dash" };
const SCRIPT: &str = include_str!("mom.sh");
const MOM: &str = "sbin/pbs_mom";

/// The site's PBS hooks need Python.
pub(super) const PACKAGES: [&str; 1] = ["python3"];

pub(super) fn check(prefix: &Path) -> Result<()> {
    let mom = prefix.join(MOM);
    mom.metadata().map(drop).map_err(at(&mom))
}

pub(super) fn install(prefix: &Path, root: &Path) -> Result<()> {
    SHELL.run(|command| command.args(["-c", SCRIPT, "sh"]).args([prefix, root]), |_| ())
}

/// A digest that changes when the site upgrades its OpenPBS.
pub(super) fn fingerprint(prefix: &Path) -> String {
    let mom = std::fs::read(prefix.join(MOM)).unwrap_or_default();
    hex::encode(Sha256::new().chain_update(SCRIPT).chain_update(mom).finalize())
}
