//! What a node adds to the variables of each command of its job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use topcluster_addl::EnvChange;
use topcluster_model::Software;
use topcluster_protocol::node::Launch;

use crate::steps::Environment;

/// Marks variables that have the applications' changes already. Making those again would undo what
/// a script has put in front of them since.
const LOADED_VARIABLE: &str = "TOPCLUSTER_LOADED";
/// A guest's variables that would change what a host's program loads cross the host under this.
const HIDING_PREFIX: &str = "TOPCLUSTER_GUEST_";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Additions {
    changes: Vec<EnvChange>,
    mark: String,
    pub(crate) software: Software,
    /// These name the job and its nodes.
    pub(crate) variables: Vec<(OsString, OsString)>,
}

impl Additions {
    /// `changes` may add to the launch's what differs from node to node.
    pub(crate) fn new(launch: &Launch, changes: Vec<EnvChange>) -> Self {
        let digest = Sha256::digest(format!("{} {:?}", launch.job, launch.environment));
        let software = launch.software.clone();
        Self { changes, mark: hex::encode(&digest[..8]), software, variables: Vec::new() }
    }

    pub(crate) fn apply(&self, environment: &mut Environment) {
        let is_hidden = |name: &OsString| name.as_bytes().starts_with(HIDING_PREFIX.as_bytes());
        let (hidden, plain): (Environment, _) =
            std::mem::take(environment).into_iter().partition(|(name, _)| is_hidden(name));
        *environment = plain;
        let uncovered =
            |name: OsString| OsStr::from_bytes(&name.as_bytes()[HIDING_PREFIX.len()..]).into();
        for (name, value) in hidden {
            // A value that has come plain was set on the way, as by `--export`.
            environment.entry(uncovered(name)).or_insert(value);
        }
        self.load_applications(environment);
        environment.extend(self.variables.iter().cloned());
        self.name_software(environment);
    }

    pub(crate) fn load_applications(&self, environment: &mut Environment) {
        let mark = || Some(OsString::from(&self.mark));
        if !self.changes.is_empty()
            && environment.insert(LOADED_VARIABLE.into(), self.mark.clone().into()) != mark()
        {
            topcluster_installer::apply_changes(environment, &self.changes);
            if self.software.image.is_some() {
                crate::own_image::override_from(environment);
            }
        }
    }

    /// By these variables, the job's steps and the jobs that it submits get the same software.
    pub(crate) fn name_software(&self, environment: &mut Environment) {
        for (name, value) in Software::VARIABLES.into_iter().zip(self.software.values()) {
            match value.is_empty() {
                true => environment.remove(OsStr::new(name)),
                false => environment.insert(name.into(), value.into()),
            };
        }
    }
}

/// Renames a variable with which a guest could make a host's program run other code.
pub(crate) fn hidden_from_host(name: &OsStr) -> OsString {
    const STARTS: &str =
        "LD_ GCONV_PATH GLIBC_ LOCPATH BASH_ENV LUA_ OPENSSL_ PMIX_MCA_mca_ HWLOC_PLUGINS";
    let is_unsafe = STARTS.split(' ').any(|start| name.as_bytes().starts_with(start.as_bytes()));
    OsString::from_iter([if is_unsafe { HIDING_PREFIX } else { "" }.as_ref(), name])
}

pub(crate) fn hide_from_host(environment: Environment) -> Environment {
    environment.into_iter().map(|(name, value)| (hidden_from_host(&name), value)).collect()
}

/// What the variables of `environment` ask for.
pub(crate) fn software_in(environment: &Environment) -> Software {
    let value = |name| environment.get(OsStr::new(name)).and_then(|value| value.to_str());
    let [os, applications, image, root] = Software::VARIABLES.map(value);
    let software = Software::new(os, applications).with_image(image.and_then(|it| it.parse().ok()));
    Software { root: root.is_some_and(Software::means_yes), ..software }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(pairs: &[(&str, &str)]) -> Environment {
        pairs.iter().map(|(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn a_step_keeps_the_order_that_its_script_gave_to_paths() {
        let prepend = EnvChange::Prepend { name: "LD_LIBRARY_PATH".into(), value: "/app".into() };
        let additions =
            Additions { changes: vec![prepend], mark: "1".into(), ..Additions::default() };
        let mut script = Environment::new();
        additions.apply(&mut script);
        assert_eq!(script[OsStr::new("LD_LIBRARY_PATH")], "/app");

        script.extend(variables(&[("LD_LIBRARY_PATH", "/own:/app")]));
        let mut step = hide_from_host(script.clone());
        assert!(!step.contains_key(OsStr::new("LD_LIBRARY_PATH")));
        additions.apply(&mut step);
        assert_eq!(step, script);
    }
}
