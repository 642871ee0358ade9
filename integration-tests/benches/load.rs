//! The master under many clients, many queued jobs and many hosts.
#![cfg(test)]

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, Uid, User, seteuid, sysconf};
use topcluster_integration_tests::{Connection, Jsdl, Sandbox, idle_agent, run, wait_until};
use topcluster_protocol::tls::Credential;

const CLIENTS: usize = 32;
const QUEUED: usize = 100_000;
const AGENTS: usize = 1000;
const PAGES: [&str; 5] = ["/", "/jobs", "/jobs/100", "/jobs?state=failed", "/jobs?name=absent"];
const WINDOW: Duration = Duration::from_secs(30);

fn main() {
    let options = ["--set", "api.requests_per_second=1000000", "--set", "jobs.max_per_user=200000"];
    Sandbox::bench_inside(&options, || {
        many_agents();
        many_jobs();
    });
}

fn sh(script: &str) -> String {
    run(Command::new("sh").args(["-ec", script]), b"").text()
}

fn as_alice() -> Connection {
    seteuid(User::from_name("alice").unwrap().unwrap().uid).unwrap();
    let connection = Connection::open("/run/topcluster/master.sock");
    seteuid(Uid::from_raw(0)).unwrap();
    connection.unwrap()
}

fn of_master(file: &str) -> String {
    let pid = fs::read_to_string("/run/sandbox/master.pid").unwrap();
    fs::read_to_string(format!("/proc/{}/{file}", pid.trim())).unwrap()
}

fn many_agents() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    sh(&format!("prlimit --pid $(cat /run/sandbox/master.pid) --nofile={most}"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let credential = Credential::load(Path::new("/etc/topcluster/agents.pem")).unwrap();
    for number in 0..AGENTS {
        let credential = credential.clone();
        runtime.spawn(async move {
            idle_agent(format!("idle{number}"), "10.77.0.1:7411", &credential).await
        });
    }
    let connected = || as_alice().get("/nodes").to_string().matches("unlisted").count();
    wait_until("the agents", || connected() == AGENTS);
    let ticks = || {
        of_master("stat")
            .split(' ')
            .skip(13)
            .take(2)
            .map(|it| it.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let before = ticks();
    thread::sleep(WINDOW);
    let per_second = sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as f64;
    let share = (ticks() - before) / per_second / WINDOW.as_secs_f64();
    println!("{} idle agents stay connected on {share:.3} of a core", connected());
}

/// Returns their rate.
fn submit(count: usize) -> f64 {
    let (job, clients) =
        (Jsdl::command("true", &[]), Vec::from_iter((0..CLIENTS).map(|_| as_alice())));
    let start = Instant::now();
    thread::scope(|scope| {
        for (first, mut client) in clients.into_iter().enumerate() {
            let job = &job;
            scope.spawn(move || {
                (first..count).step_by(CLIENTS).map(|_| client.submit("", job)).count()
            });
        }
    });
    count as f64 / start.elapsed().as_secs_f64()
}

/// Once the placeholders that it may have pending are in the scheduler.
fn scheduler_calls_per_second(placeholders: usize) -> f64 {
    wait_until("the placeholders", || sh("squeue --noheader").lines().count() > placeholders);
    // Preferences among hosts are revised for some seconds.
    thread::sleep(WINDOW / 3);
    sh("sdiag --reset");
    thread::sleep(WINDOW);
    let calls = sh(
        r"sdiag | sed -n '/by message type/,/by user/p' | grep -v STATS_INFO | sed -n 's/.*count:\([0-9]*\).*/\1/p'",
    );
    calls.lines().map(|count| count.parse::<f64>().unwrap()).sum::<f64>() / WINDOW.as_secs_f64()
}

fn median_microseconds(samples: usize, mut request: impl FnMut(&mut Connection)) -> f64 {
    let mut client = as_alice();
    let mut times = Vec::from_iter((0..samples).map(|_| {
        let start = Instant::now();
        request(&mut client);
        start.elapsed()
    }));
    times.sort();
    times[samples / 2].as_secs_f64() * 1e6
}

fn status_microseconds(id: u64) -> f64 {
    median_microseconds(2001, |client| assert_eq!(client.get(&format!("/jobs/{id}"))["id"], id))
}

fn page_microseconds() -> [f64; PAGES.len()] {
    PAGES.map(|path| {
        median_microseconds(5, |client| assert!(!client.page(path).contains("trouble")))
    })
}

fn many_jobs() {
    const SBATCHES: u32 = 300;
    let first = as_alice().submit("", &Jsdl::command("true", &[]));
    wait_until("a job", || as_alice().get(&format!("/jobs/{first}"))["state"] == "completed");
    sh(
        "cd /tmp; runuser -u bob -- sbatch --nodes=2 --exclusive --output=/dev/null --wrap 'sleep 3600'",
    );
    let idle_status = status_microseconds(first);

    let start = Instant::now();
    sh(&format!(
        "cd /tmp; runuser -u alice -- sh -c 'for n in $(seq {SBATCHES}); do sbatch --quiet --wrap true; done'"
    ));
    let sbatch = f64::from(SBATCHES) / start.elapsed().as_secs_f64();
    sh("scancel --user=alice");

    submit(100);
    let few_calls = scheduler_calls_per_second(100);
    let few_pages = page_microseconds();
    let rate = submit(QUEUED - 100);
    println!("{rate:.0} submissions a second, sbatch {sbatch:.0}: {:.1} times", rate / sbatch);
    let many_calls = scheduler_calls_per_second(1000);
    println!(
        "calls to the scheduler a second: {few_calls:.2} with 100 jobs, {many_calls:.2} with {QUEUED}"
    );
    let busy_status = status_microseconds(first);
    println!(
        "status: {idle_status:.0} µs empty, {busy_status:.0} µs full: {:.2} times",
        busy_status / idle_status
    );
    for ((path, few), many) in PAGES.iter().zip(few_pages).zip(page_microseconds()) {
        println!("dashboard {path}: {few:.0} µs with 100 jobs, {many:.0} µs with {QUEUED}");
    }
    let status = of_master("status");
    status
        .lines()
        .filter(|line| line.starts_with("VmRSS") || line.starts_with("VmHWM"))
        .for_each(|line| println!("{line}"));
}
