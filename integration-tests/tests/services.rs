//! The example shop behind Debian's HAProxy, on bare metal and in VMs.

use std::process::{Child, Stdio};
use std::{fs, thread};

use serde_json::Value;
use topcluster_integration_tests::{Sandbox, Shell, checkout, eventually, other_os, wait_until};

const PAGE: &str = "Welcome. You can order up to 42.";
/// Asks until the file `$1` is removed, every `$2` seconds, and notes each answer.
const VISIT: &str = r#"
    for _ in $(seq 20000); do
        [ -e "$1" ] || break
        curl --silent --show-error --max-time 120 http://127.0.0.1:8080/ >>answers 2>&1 || true
        sleep "$2"
    done"#;

struct Shop<'a> {
    site: &'a Sandbox,
    alice: Shell<'a>,
    file: String,
}

/// It ends with its sandbox at the latest.
fn in_background(user: &Shell, words: &[&str]) -> Child {
    user.command(words).stdin(Stdio::null()).spawn().unwrap()
}

fn serving<'a>(status: &'a Value, key: &str) -> Vec<&'a Value> {
    let nodes = status["nodes"].as_array().unwrap().iter();
    nodes.filter(|node| node["state"] == "serving").map(|node| &node[key]).collect()
}

impl<'a> Shop<'a> {
    fn install(site: &'a Sandbox) -> Self {
        let (alice, example) = (site.alice(), checkout("examples/services/shop"));
        for name in ["busybox.addl", "shop-web.addl", "shop-api.addl"] {
            let template = example.join(name);
            site.root().topcluster(&["apps", "add", template.to_str().unwrap()]).assert_code(0);
        }
        for name in ["balance", "haproxy.cfg"] {
            alice.write(name, fs::read(example.join(name)).unwrap());
        }
        Self { site, alice, file: fs::read_to_string(example.join("shop.toml")).unwrap() }
    }

    fn deploy(&self, file: &str) {
        self.alice.write("shop.toml", file);
        self.alice.json(&["service", "deploy", "shop.toml", "--wait"]);
    }

    #[track_caller]
    fn reach(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let start = std::time::Instant::now();
        let status = || self.alice.json(&["service", "status", "shop"]);
        let reached = eventually(what, || Some(status()).filter(&holds));
        println!("{what}: {:.1} s", start.elapsed().as_secs_f64());
        reached
    }

    /// Each on a host of its own, with no other node coming or going.
    #[track_caller]
    fn settle(&self, what: &str, nodes: usize, without: &[&Value]) -> Value {
        self.reach(what, |status| {
            let mut hosts = serving(status, "host");
            hosts.sort_by_key(|host| host.as_str());
            hosts.dedup();
            status["state"] == "available"
                && [hosts.len(), status["nodes"].as_array().unwrap().len()] == [nodes; 2]
                && serving(status, "job").iter().all(|job| !without.contains(job))
        })
    }

    fn answers(&self) -> Vec<String> {
        self.alice.sh("touch answers; cat answers").lines().map(Into::into).collect()
    }

    fn await_answers(&self) {
        let before = self.answers().len();
        wait_until("more answers", || self.answers().len() > before + 1);
    }

    fn visitor(&self, name: &str, pause: &str) -> impl FnOnce() {
        self.alice.write(name, "");
        let mut visitor = in_background(&self.alice, &["sh", "-c", VISIT, "sh", name, pause]);
        move || {
            self.alice.run(&["rm", name]);
            visitor.wait().unwrap();
        }
    }

    /// With no new node able to start, so that the answers can only be the survivor's.
    fn outlive(&self, what: &str, destroy: impl Fn(&Value) + Sync) {
        let (root, status) = (self.site.root(), self.settle("three nodes", 3, &[]));
        let doomed = &serving(&status, "job")[..2];
        root.sh("scontrol update PartitionName=batch State=DOWN");
        let jobs: Vec<_> = doomed.iter().map(|job| self.alice.job(job).status()).collect();
        thread::scope(|scope| jobs.iter().for_each(|job| drop(scope.spawn(|| destroy(job)))));
        let left = self.reach("one node left", |status| serving(status, "job").len() == 1);
        assert_eq!(left["state"], "degraded");
        self.await_answers();
        root.sh("scontrol update PartitionName=batch State=UP");
        self.settle(what, 3, doomed);
        self.reach("a reading of the URL", |status| status["hit_rate"]["observed"].is_number());
    }

    fn grows_and_shrinks_with_the_request_rate(&self) {
        let crowd = ["first", "second", "third"].map(|name| self.visitor(name, "0.05"));
        let status = self.settle("growth to four nodes", 4, &[]);
        assert_eq!(status["hit_rate"]["source"], "url");
        crowd.into_iter().for_each(|leave| leave());
        self.reach("a low rate", |status| status["wanted_nodes"] == 3);
        self.settle("shrinking to three nodes", 3, &[]);
    }

    fn outlasts_the_master(&self) {
        self.alice.json(&["service", "scale", "shop", "--hit-rate", "10"]);
        let weights = || self.alice.sh("topcluster service endpoints shop stock | cut -d ' ' -f 3");
        wait_until("five instances", || {
            weights().lines().flat_map(str::parse::<u32>).sum::<u32>() == 5
        });
        let before = self.settle("three nodes", 3, &[]);
        self.site.kill("master");
        self.await_answers();
        self.site.revive("master");
        self.site.await_master();
        let after = self.reach("reports", |status| status["hit_rate"]["observed"].is_number());
        assert_eq!(serving(&after, "job"), serving(&before, "job"));
        assert_eq!(after["hit_rate"]["planned"], 10.0);
    }

    fn refuses_mistakes_and_other_users(&self) {
        let cases = [
            (
                "\"shop-web\"\ncommand",
                "\"shop-wbe\"\ncommand",
                "shop.toml:22: there is no application",
            ),
            ("command = \"shop-web\"", "", "shop.toml:21: `web` needs a `command`"),
            ("min = 3", "os = 'plan-9'", "shop.toml:6: no host or image runs `plan-9`"),
        ];
        for (right, wrong, message) in cases {
            self.alice.write("shop.toml", self.file.replace(right, wrong));
            let refusal = self.alice.topcluster(&["service", "deploy", "shop.toml"]).refusal();
            assert!(refusal.contains(message), "{refusal}");
        }
        let bob = self.site.user("bob");
        bob.topcluster(&["service", "stop", "shop"]).refusal();
        bob.topcluster(&["service", "stop", "shop", "--owner", "alice"]).assert_code(1);
        assert_eq!(bob.json(&["service", "status"]), serde_json::json!([]));
        assert_eq!(self.site.root().json(&["service", "status"])[0]["state"], "available");
    }
}

#[test]
#[ignore = "long"]
fn a_service_answers_every_request_through_lost_nodes_scaling_an_update_and_a_restart() {
    let site = Sandbox::up(&["--hosts", "4"]);
    let (shop, root) = (Shop::install(&site), site.root());
    // A short lead time keeps the forecast from holding on to a node for long.
    shop.deploy(&shop.file.replace(r#"lead_time = "1m""#, r#"lead_time = "2s""#));
    let mut balancer =
        in_background(&shop.alice, &["sh", "-c", "echo $$ >balance.pid; exec sh balance"]);
    let page = || shop.alice.run(&["curl", "--silent", "http://127.0.0.1:8080/"]).stdout;
    wait_until("HAProxy", || page().trim() == PAGE);
    let leave = shop.visitor("steady", "0.3");

    shop.refuses_mistakes_and_other_users();
    shop.outlive("return to three on bare metal", |job| {
        root.sh(&format!("scancel --full --signal=KILL {}", job["placeholder"].as_str().unwrap()));
    });
    shop.grows_and_shrinks_with_the_request_rate();
    shop.outlasts_the_master();

    shop.deploy(&shop.file.replace("min = 3", &format!("min = 3\nos = '{}'", other_os())));
    shop.outlive("return to three in VMs", |job| {
        root.sh(&format!("virsh destroy {}", job["nodes"][0]["name"].as_str().unwrap()));
    });

    leave();
    let answers = shop.answers();
    println!("{} requests", answers.len());
    assert_eq!(Vec::from_iter(answers.iter().filter(|answer| *answer != PAGE)), [""; 0]);
    shop.alice.json(&["service", "stop", "shop"]);
    site.assert_nothing_is_left();
    shop.alice.sh(r#"kill "$(cat balance.pid)""#);
    balancer.wait().unwrap();
}
