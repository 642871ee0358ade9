//! Who may do what, on the socket and over the network.

use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Output, Sandbox, Shell, wait_until};

const URL: &str = "https://10.77.0.1:7410";
const CERTIFICATE: &str = "/home/api.crt";
/// What every user may ask for: it shows nothing of other users, or makes something of their own.
const OPEN_TO_USERS: &[&str] = &[
    "GET /v1/usage",
    "GET /v1/jobs",
    "POST /v1/jobs",
    "POST /v1/jobs/cancel",
    "POST /v1/uploads",
    "GET /v1/nodes",
    "GET /v1/images",
    "GET /v1/groups",
    "GET /v1/latencies",
    "GET /v1/cache",
    "GET /v1/apps",
    "GET /v1/software",
    "GET /v1/services",
    "POST /v1/services",
];

fn networked(more: &[&str]) -> Sandbox {
    let certificate = format!("api.certificate={CERTIFICATE}");
    let settings = ["api.listen=10.77.0.1:7410", &certificate, "api.key=/home/api.key"];
    let settings = settings.iter().chain(more).flat_map(|setting| ["--set", setting]);
    Sandbox::up(&["--hosts", "1"].into_iter().chain(settings).collect::<Vec<_>>())
}

fn token(site: &Sandbox, user: &str, lifetime: &str) -> (String, String) {
    let issued = site.root().json(&["token", "create", user, "--lifetime", lifetime]);
    (issued["id"].as_str().unwrap().into(), issued["secret"].as_str().unwrap().into())
}

/// The status and the body of the answer to a request such as `GET /v1/jobs`.
fn ask(shell: &Shell, request: &str, authorization: &str) -> (u16, String) {
    let (method, path) = request.split_once(' ').unwrap();
    let (header, url) = (format!("Authorization: {authorization}"), format!("{URL}{path}"));
    let options = ["--noproxy", "*", "--cacert", CERTIFICATE, "--write-out", "%{http_code}"];
    let words = [&["curl", "-sS", "-X", method, "-H", &header, &url], &options[..]].concat();
    let mut body = shell.run(&words).text();
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

fn every_route(shell: &Shell, authorization: &str) -> Vec<String> {
    let document: Value =
        serde_json::from_str(&ask(shell, "GET /v1/openapi.json", authorization).1).unwrap();
    let paths = document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, operations)| {
        let methods = operations.as_object().unwrap().keys();
        methods.map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    routes.collect()
}

/// `ssh` connects as its user, whoever it does that for.
fn assert_tunnels_need_a_token(user: &Shell) {
    let [replaced, tunnel] = [(); 2].map(|()| user.json(&["dashboard"]));
    let bearer = |tunnel: &Value| format!("Bearer {}", tunnel["token"]["secret"].as_str().unwrap());
    let status = |socket: &str, authorization: &str| {
        user.sh(&format!(
            "curl -sS --noproxy '*' -o /dev/null -w '%{{http_code}}' --unix-socket {socket} \
             -H 'Authorization: {authorization}' http://localhost:8080/v1/jobs"
        ))
    };
    let proofs = [String::new(), bearer(&replaced), bearer(&tunnel)];
    assert_eq!(
        proofs.map(|it| status(tunnel["socket"].as_str().unwrap(), &it)),
        ["401", "401", "200"]
    );
    assert_eq!(status("/run/topcluster/master.sock", ""), "403");
    assert_eq!(ask(user, "GET /v1/jobs", &bearer(&tunnel)).0, 401);
}

#[test]
fn every_route_refuses_an_anonymous_caller_and_another_user() {
    let site = networked(&[]);
    let job = site.alice().submit(&Jsdl::sh("echo confidential; sleep 600"));
    job.await_output("confidential");
    let (bob, (id, secret)) = (site.user("bob"), token(&site, "bob", "1h"));
    let as_bob = format!("Bearer {secret}");
    let routes = every_route(&bob, &as_bob);
    assert!(routes.len() > OPEN_TO_USERS.len());
    for route in routes {
        let known = [
            ("{id}", &*job.id),
            ("{stream}", "stdout"),
            ("{index}", "0"),
            ("{token}", &id),
            ("{name}", "host1"),
        ];
        let request =
            known.iter().fold(route.clone(), |text, (name, value)| text.replace(name, value));
        let request = request.replace(['{', '}'], "");
        assert_eq!(ask(&bob, &request, "").0, 401, "{route}");
        let (status, body) = ask(&bob, &request, &as_bob);
        assert!(!body.contains("alice") && !body.contains("confidential"), "{route}: {body}");
        let is_refused = [403, 404].contains(&status);
        assert_eq!(is_refused, !OPEN_TO_USERS.contains(&&*route), "{route}: {status} {body}");
    }
    assert_eq!(ask(&bob, "GET /v1/jobs?owner=alice", &as_bob).0, 403);
    assert_eq!(job.status()["state"], "running");
    bob.topcluster(&["status", &job.id]).refusal();
    bob.topcluster(&["cancel", &job.id]).refusal();
    assert_eq!(bob.json(&["cancel", "--state", "running"]), serde_json::json!([]));
    assert_eq!(job.status()["state"], "running");
    bob.topcluster(&["nodes", "pause"]).assert_code(1);
    assert_tunnels_need_a_token(&site.alice());
}

#[test]
fn a_token_stands_for_its_account_until_it_expires_or_is_revoked() {
    let site = networked(&["api.requests_per_second=1"]);
    let (root, elsewhere) = (site.root(), site.user("bob").on("host1"));
    let (id, secret) = token(&site, "alice", "1h");
    elsewhere.write("job.jsdl", Jsdl::sh("id -un").to_string());
    let submit = format!(
        "TOPCLUSTER_TOKEN={secret} TOPCLUSTER_MASTER={URL} TOPCLUSTER_CA={CERTIFICATE} topcluster submit job.jsdl --wait"
    );
    assert_eq!(elsewhere.sh(&submit), "alice\n");
    let state = site.dir().join("state/master");
    root.run(&["grep", "-rq", &secret, state.to_str().unwrap()]).assert_code(1);
    let distrustful = submit.replace(CERTIFICATE, "/dev/null");
    assert!(elsewhere.run(&["sh", "-c", &distrustful]).stderr.contains("certificate"));

    let burst = format!(
        "curl -sS --noproxy '*' --cacert {CERTIFICATE} -H 'Authorization: Bearer {secret}' '{URL}/v1/jobs?after=[1-300]'"
    );
    assert!(elsewhere.sh(&burst).contains("more than 1 requests a second"));

    let quiet = site.alice().submit(&Jsdl::sh("echo started; sleep 600"));
    let follow = |secret: &str, command: &str| {
        let settings = format!(
            "TOPCLUSTER_TOKEN={secret} TOPCLUSTER_MASTER={URL} TOPCLUSTER_CA={CERTIFICATE}"
        );
        elsewhere.run(&[
            "sh",
            "-c",
            &format!("{settings} topcluster {command} {} >followed", quiet.id),
        ])
    };
    let assert_cut_off = |output: Output| {
        assert!(
            output.code == Some(1) && output.stderr.contains("expired or revoked"),
            "{output:?}"
        );
    };
    std::thread::scope(|scope| {
        let logs = scope.spawn(|| follow(&secret, "logs -f"));
        wait_until("the log to flow", || elsewhere.run(&["cat", "followed"]).stdout == "started\n");
        root.json(&["token", "revoke", &id]);
        assert_cut_off(logs.join().unwrap());
    });
    assert_cut_off(follow(&token(&site, "root", "3s").1, "wait"));
    assert_eq!(quiet.status()["state"], "running");
    assert_eq!(ask(&root, "GET /v1/jobs", &format!("Bearer {secret}")).0, 401);
    let brief = format!("Bearer {}", token(&site, "bob", "1s").1);
    wait_until("the token to expire", || ask(&root, "GET /v1/jobs", &brief).0 == 401);
    root.topcluster(&["token", "create", "nobody-at-all"]).refusal();
    let unlisted = elsewhere.topcluster(&["jobs", "--master", URL, "--ca", CERTIFICATE]);
    assert!(unlisted.stderr.contains("needs a token"), "{unlisted:?}");
}

#[test]
fn a_munge_credential_serves_once_and_only_for_the_request_that_it_was_made_for() {
    let site = networked(&["api.munge=true"]);
    let bob = site.user("bob").on("host1");
    let job = bob.submit_with(&Jsdl::sh("id -un"), &["--master", URL, "--ca", CERTIFICATE]);
    assert_eq!(site.user("bob").job(&job.id.parse().unwrap()).result(), "bob\n");

    let made_for =
        |purpose| format!("Munge {}", bob.run(&["munge", "--string", purpose]).text().trim());
    let credential = made_for("topcluster GET /v1/jobs");
    assert_eq!(ask(&bob, "GET /v1/jobs", &credential).0, 200);
    assert_eq!(ask(&bob, "GET /v1/jobs", &credential).0, 401);
    assert_eq!(ask(&bob, "GET /v1/nodes", &made_for("topcluster GET /v1/jobs")).0, 401);
    assert_eq!(ask(&bob, "GET /v1/jobs", "Munge MUNGE:nonsense:").0, 401);

    // On a login node, which has no agent, the plug-in asks the master so.
    let keys = format!("host_socket=/absent master={URL} ca={CERTIFICATE}");
    site.root()
        .sh(&format!("echo $(cat /etc/slurm/plugstack.conf) {keys} >/etc/slurm/plugstack.conf"));
    let refused = bob.run(&["sbatch", "--os=plan-9", "--wrap=true"]);
    assert!(refused.code == Some(1) && refused.stderr.contains("debian-13"), "{refused:?}");
}
