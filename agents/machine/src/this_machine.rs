//! What this machine says about itself.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use sha2::{Digest, Sha256};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    /// The short host name.
    pub name: String,
    pub os: String,
    pub architecture: String,
    /// Equal on machines whose processors have the same features.
    pub microarchitecture: String,
}

pub fn this_machine() -> Machine {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let os_release =
        read_to_string("/etc/os-release").or_else(|_| read_to_string("/usr/lib/os-release"));
    let architecture = std::env::consts::ARCH;
    let features = digest_features(&read_to_string("/proc/cpuinfo").unwrap_or_default());
    Machine {
        name: host.to_string_lossy().split('.').next().unwrap_or_default().into(),
        os: os_name(&os_release.unwrap_or_default()),
        architecture: architecture.into(),
        microarchitecture: format!("{architecture}-{features}"),
    }
}

pub fn os_name(os_release: &str) -> String {
    let value = |key: &str| {
        let line = os_release.lines().rev().find_map(|line| line.trim().strip_prefix(key));
        line.map(|value| value.trim_matches(['"', '\'']))
    };
    // os-release(5) gives this default, and lets rolling releases leave the version out.
    let id = value("ID=").unwrap_or("linux");
    value("VERSION_ID=").map_or(id.into(), |version| format!("{id}-{version}"))
}

fn digest_features(cpuinfo: &str) -> String {
    let features: BTreeSet<&str> = cpuinfo
        .lines()
        .filter_map(|line| line.split_once(':'))
        .filter(|(key, _)| matches!(key.trim(), "flags" | "Features" | "cpu" | "isa"))
        .flat_map(|(_, words)| words.split_whitespace())
        .collect();
    hex::encode(&Sha256::digest(Vec::from_iter(features).join(" "))[..6])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_system_is_named_by_id_and_version() {
        assert_eq!(os_name("ID_LIKE=rhel\nID=\"rocky\"\nVERSION_ID='9.4'\n"), "rocky-9.4");
        assert_eq!(os_name("ID=arch\n"), "arch");
    }

    #[test]
    fn only_features_tell_processors_apart() {
        let digest = digest_features("cpu MHz : 2100\nflags : sse2 avx\n");
        assert_eq!(digest, digest_features("cpu MHz : 900\nflags : avx sse2\nflags : avx\n"));
        assert_ne!(digest, digest_features("cpu MHz : 2100\nflags : sse2\n"));
    }
}
