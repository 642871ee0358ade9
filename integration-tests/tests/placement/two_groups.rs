//! A sandbox with a slow link, which the test and the benchmark share.

use serde_json::{Value, json};
use topcluster_integration_tests::{Jsdl, Sandbox, wait_until};

/// One way.
pub(crate) const DELAY_MS: f64 = 10.0;

/// Left to itself, Slurm gives a job host1 and host2, which lie on opposite sides.
pub(crate) fn up() -> Sandbox {
    let far = format!("delay_ms={DELAY_MS}");
    let specs = ["", &far, "", &far].map(|spec| ["--host-spec", spec]);
    let site = Sandbox::up(specs.as_flattened());
    site.alice().install_mpi_program("integration-tests/tests/placement/ping_pong.c");
    await_groups(&site);
    site
}

pub(crate) fn await_groups(site: &Sandbox) {
    wait_until("the two groups", || {
        let output = site.alice().topcluster(&["groups", "--json"]).stdout;
        let summary: Value = serde_json::from_str(&output).unwrap_or_default();
        let groups = summary["groups"].as_array().into_iter().flatten();
        let mut groups: Vec<_> =
            groups.map(|group| names(&group["nodes"], Value::as_str)).collect();
        groups.sort();
        json!(groups) == json!([["host1", "host3"], ["host2", "host4"]])
    });
}

pub(crate) fn names(list: &Value, name: fn(&Value) -> Option<&str>) -> Vec<&str> {
    let mut names: Vec<_> = list.as_array().into_iter().flatten().filter_map(name).collect();
    names.sort_unstable();
    names
}

/// Over TCP, since the hosts share a kernel and MPICH might find a shorter way.
pub(crate) fn ping_pong() -> Jsdl {
    Jsdl::sh("mpiexec.mpich -genv UCX_TLS tcp,self -n 2 ~/ping_pong").nodes(2)
}

pub(crate) fn across_the_link(job: Jsdl) -> Jsdl {
    job.resource(
        "<CandidateHosts><HostName>host1</HostName><HostName>host2</HostName></CandidateHosts>",
    )
}

/// The best round trip and the total, from the program's output.
pub(crate) fn milliseconds(output: &str) -> (f64, f64) {
    let (best, total) = output.trim().split_once(' ').unwrap();
    (best.parse().unwrap(), total.parse().unwrap())
}
