//! How much sooner a second node has an application than the one that built it.
//!
//! `cargo bench -p topcluster-integration-tests --bench build_once`, as root, after a release build.
#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "a failure fails the benchmark")]

use topcluster_integration_tests::{Jsdl, Sandbox};

const TARGET: f64 = 10.0;

/// From the placeholder's start until the application is verified, as the job's status reports it.
fn deploy_seconds(site: &Sandbox, app: &str, host: &str, is_built: bool) -> f64 {
    let status = site.alice().submit(&Jsdl::sh("true").app(app).host(host)).completed();
    assert_eq!(status["nodes"][0]["installed"][0]["built"], is_built, "{status:#}");
    status["seconds"]["deploy"].as_f64().unwrap()
}

fn main() {
    let site = Sandbox::up(&["--hosts", "4"]);
    for app in ["primes/1.0", "primes/2.0"] {
        site.add_example_app(app);
        let built = deploy_seconds(&site, app, "host1", true);
        let mut unpacked =
            ["host2", "host3", "host4"].map(|at| deploy_seconds(&site, app, at, false));
        unpacked.sort_by(f64::total_cmp);
        let [fastest, median, slowest] = unpacked;
        println!(
            "{app}: built in {built:.2} s, unpacked in {median:.3} s ({fastest:.3} to {slowest:.3}): \
             {:.0} times faster (target {TARGET})",
            built / median
        );
    }
}
