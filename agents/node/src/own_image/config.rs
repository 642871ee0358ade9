//! What the guest agent leaves in memory for the job's processes.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use topcluster_oci::Config;
use topcluster_protocol::{pack, unpack};

const CONFIG: &str = "/run/topcluster/image";
const ACCOUNTS: &str = "/run/topcluster/accounts";

/// Whether this guest runs a user's own image.
pub(crate) fn is_in_use() -> bool {
    Path::new(CONFIG).exists()
}

pub(crate) fn keep_config(config: &Config) -> io::Result<()> {
    fs::write(CONFIG, serde_json::to_vec(config)?)
}

/// A site's image has an empty one.
pub(crate) fn config() -> io::Result<Config> {
    Ok(if is_in_use() { serde_json::from_slice(&fs::read(CONFIG)?)? } else { Config::default() })
}

/// How the owner was put into the account files, by their paths. A saved image is without that.
#[derive(Serialize, Deserialize)]
pub(crate) struct Accounts(pub(crate) Vec<(String, crate::account_file::Edit)>);

impl Accounts {
    pub(crate) fn keep(&self) -> io::Result<()> {
        fs::write(ACCOUNTS, pack(self)?)
    }

    pub(super) fn load() -> io::Result<Self> {
        Ok(unpack(&fs::read(ACCOUNTS)?)?)
    }
}
