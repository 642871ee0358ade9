//! What a release has stored opens whole. The fixtures were written by released programs, and are
//! never rewritten.

mod busy;
mod quiet;

use topcluster_integration_tests::{Sandbox, checkout};

/// So that the fixtures' jobs never expire.
const KEEP: &str = "jobs.keep=100years";
const STATE: &str = "/var/lib/topcluster";

/// Starts the master on an archive of a killed master's `state_dir`.
fn open_store(site: &Sandbox, fixture: &str) {
    replace_state(site, &format!("tar -C {STATE} -xf"), fixture);
}

fn restore_backup(site: &Sandbox, fixture: &str) {
    replace_state(site, "topcluster restore", fixture);
}

fn replace_state(site: &Sandbox, unpack: &str, fixture: &str) {
    let contents = std::fs::read(checkout("integration-tests/fixtures").join(fixture)).unwrap();
    site.kill("master");
    site.root().write("/run/fixture", contents);
    site.root().sh(&format!("rm -r {STATE}/*; {unpack} /run/fixture"));
    site.revive("master");
    site.await_master();
}
