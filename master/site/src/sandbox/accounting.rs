//! slurmdbd on MariaDB, for a realistic sandbox.

use super::error::Result;
use super::layout::{self, FRONT, SiteDir};

pub(super) const PROGRAMS: [&str; 4] = ["mariadbd", "mariadb-install-db", "slurmdbd", "sacctmgr"];
pub(super) const SCRIPT: &str = "/etc/topcluster/accounting.sh";
pub(super) const STATE: &str = "/var/lib/slurmdbd";
pub(super) const GUEST_ACCOUNT: &str = "topcluster";

pub(super) fn write_config(dir: &SiteDir) -> Result<()> {
    let conf = format!(
        "DbdHost={FRONT}\nSlurmUser=root\nPidFile=/run/slurmdbd.pid\n\
         StorageType=accounting_storage/mysql\nStorageUser=root\n"
    );
    layout::write(dir.etc("slurm/slurmdbd.conf"), 0o600, conf)?;
    layout::write(dir.etc("topcluster/accounting.sh"), 0o644, include_str!("accounting.sh"))
}
