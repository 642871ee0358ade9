//! The `KEY=VALUE` words after the plug-in's path in plugstack.conf.

use topcluster_model::{
    PUBLISH_VARIABLE, RESUMABLE_VARIABLE, SAVE_IMAGE_VARIABLE, Software, TOTAL_TIME_VARIABLE,
};

/// Slurm takes variables with this start to a job, whatever `--export` says.
const CARRIER_PREFIX: &str = "SLURM_SPANK_";
/// So many of `VARIABLES` bring a job to us. The others only add to those.
pub(crate) const CALLING: usize = Software::VARIABLES.len() + 1;

/// One for each option.
pub(crate) const VARIABLES: [&str; 8] = {
    let [os, applications, image, root] = Software::VARIABLES;
    [
        os,
        applications,
        image,
        root,
        RESUMABLE_VARIABLE,
        TOTAL_TIME_VARIABLE,
        SAVE_IMAGE_VARIABLE,
        PUBLISH_VARIABLE,
    ]
};

pub(crate) struct Settings {
    pub(crate) command: String,
    pub(crate) node_agent: String,
    /// The other keys, as the variables that our commands read.
    pub(crate) defaults: Vec<(String, String)>,
}

impl Settings {
    pub(crate) fn read(words: Vec<String>) -> Self {
        let mut settings = Self {
            command: "/usr/bin/topcluster".into(),
            node_agent: "/usr/libexec/topcluster/topcluster-node".into(),
            defaults: Vec::new(),
        };
        for word in words {
            match word.split_once('=') {
                Some(("command", path)) => settings.command = path.into(),
                Some(("node_agent", path)) => settings.node_agent = path.into(),
                Some((key @ ("master" | "ca" | "socket" | "host_socket" | "wait"), value)) => {
                    settings
                        .defaults
                        .push((format!("TOPCLUSTER_{}", key.to_uppercase()), value.into()));
                }
                _ => {}
            }
        }
        settings
    }
}

/// The name under which a value travels that came from the submitter's variable, and not from an
/// option. `--export=NAME=VALUE` outranks only such a value.
pub(crate) fn as_default(variable: &str) -> String {
    format!("DEFAULT_{variable}")
}

pub(crate) fn carrier_of(variable: &str) -> String {
    format!("{CARRIER_PREFIX}{variable}")
}
