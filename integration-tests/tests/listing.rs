//! Filtered lists of jobs, against a look at every job.

use serde_json::Value;
use topcluster_integration_tests::{Connection, Jsdl, Sandbox, run, wait_until};

const SOCKET: &str = "/run/topcluster/master.sock";
/// More than the test gives out.
const IDS: u64 = 40;

fn sh(script: &str) -> String {
    run(std::process::Command::new("sh").args(["-ec", script]), b"").text()
}

fn submit(user: &str, options: &str, job: &Jsdl) -> u64 {
    std::fs::write("/run/job.jsdl", job.to_string()).unwrap();
    let command = format!("runuser -u {user} -- topcluster submit --json /run/job.jsdl {options}");
    serde_json::from_str::<Value>(&sh(&command)).unwrap()["id"].as_u64().unwrap()
}

fn listed(admin: &mut Connection, query: &str) -> Vec<Value> {
    let (mut ids, mut after) = (Vec::new(), String::new());
    loop {
        let page = admin.get(&format!("/jobs?limit=3{query}{after}"));
        ids.extend(page["jobs"].as_array().unwrap().iter().map(|job| job["id"].clone()));
        let Some(next) = page["next"].as_u64() else { return ids };
        after = format!("&after={next}");
    }
}

/// Returns how many jobs there are.
fn compare_all_filters(sweeps: [u64; 2]) -> usize {
    let admin = &mut Connection::open(SOCKET).unwrap();
    let all = (1..IDS).map(|id| admin.get(&format!("/jobs/topcluster={id}")));
    let mut all = Vec::from_iter(all.filter(|job| job["id"].is_u64()));
    let option =
        |key, value: &str| if value.is_empty() { "".into() } else { format!("&{key}={value}") };
    for order in ["oldest", "newest"] {
        for sweep in [None, Some(sweeps[0]), Some(sweeps[1])] {
            for state in ["", "queued", "running", "completed", "failed", "cancelled"] {
                for (owner, name) in [("", ""), ("bob", ""), ("", "ta"), ("alice", "p"), ("", "x")]
                {
                    let matching = all.iter().filter(|job| {
                        job["member_of"].as_u64() == sweep
                            && (state.is_empty() || job["state"] == state)
                            && (owner.is_empty() || job["owner"] == owner)
                            && job["name"].as_str().unwrap().contains(name)
                    });
                    let sweep = sweep.map(|id| id.to_string()).unwrap_or_default();
                    let options = [("order", order), ("sweep", &sweep), ("state", state)];
                    let options = options.into_iter().chain([("owner", owner), ("name", name)]);
                    let query = String::from_iter(options.map(|(key, value)| option(key, value)));
                    let expected = Vec::from_iter(matching.map(|job| job["id"].clone()));
                    assert_eq!(listed(admin, &query), expected, "{query}");
                }
            }
        }
        all.reverse();
    }
    all.len()
}

#[test]
fn every_filter_lists_what_a_look_at_each_job_finds_also_after_a_rerun_and_a_restart() {
    Sandbox::run_inside(&["--hosts", "1"], || {
        let reach = |id: u64, state: &str| {
            wait_until(state, || {
                let master = Connection::open(SOCKET);
                master.is_ok_and(|mut it| it.get(&format!("/jobs/{id}"))["state"] == state)
            })
        };
        let script = "[ $N != 2 ] && [ $N != 4 ] && exit; [ -e /home/alice/mended ]; sleep 600";
        let ended = submit("alice", "--name alpha --max-running 1", &Jsdl::sh(script).swept(5));
        let waiter = submit("alice", &format!("--name beta --after-ok {ended}"), &Jsdl::sh("true"));
        let held = submit("bob", "--name delta --hold", &Jsdl::sh("true").swept(8));
        let done = submit("bob", "--name kappa", &Jsdl::sh("true"));
        let dropped = submit("alice", "--name theta --hold", &Jsdl::sh("true"));
        sh(&format!("topcluster cancel {dropped} {held}_3"));
        reach(waiter, "failed");
        reach(done, "completed");
        assert_eq!(compare_all_filters([ended, held]), 18);

        sh(&format!(
            "touch /home/alice/mended; runuser -u alice topcluster rerun {ended}
            topcluster cancel {held}"
        ));
        reach(ended + 2, "running");
        assert_eq!(compare_all_filters([ended, held]), 18);

        sh(
            "pid=$(cat /run/sandbox/master.pid); kill -9 $pid; while kill -0 $pid; do sleep 0.02; done",
        );
        reach(ended + 2, "running");
        assert_eq!(compare_all_filters([ended, held]), 18);
    });
}
