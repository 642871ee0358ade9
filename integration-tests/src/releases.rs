//! A sandbox has images of Debian 12 and 13. Which part each plays depends on the machine's release.

use std::fs;

use crate::process::checkout;

/// The system that the hosts run. Its image is `registered`.
pub fn host_os() -> &'static str {
    let release = fs::read_to_string("/etc/debian_version").unwrap();
    if release.starts_with("13") { "debian-13" } else { "debian-12" }
}

/// The system that no host runs. Its image is `direct`.
pub fn other_os() -> &'static str {
    if host_os() == "debian-13" { "debian-12" } else { "debian-13" }
}

/// The number in `other_os`.
pub fn other_release() -> &'static str {
    other_os().trim_start_matches("debian-")
}

/// Reads one of `examples/jobs`, and adapts it to this machine. They are written for hosts that run
/// Debian 12.
pub fn example_job(name: &str) -> String {
    let text = fs::read_to_string(checkout("examples/jobs").join(name)).unwrap();
    let parts = text.split("debian-12").map(|part| part.replace("debian-13", other_os()));
    Vec::from_iter(parts).join(host_os())
}
