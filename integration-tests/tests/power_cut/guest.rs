//! The client's side, in the guest. Each line that it prints is a job's id and name.

use std::path::Path;

use nix::unistd::{Uid, gethostname, seteuid};
use topcluster_integration_tests::{Connection, Jsdl, eventually, idle_agent, wait_until};
use topcluster_protocol::tls::Credential;

const SOCKET: &str = "/run/topcluster/master.sock";
const CLIENTS: u64 = 4;

pub(crate) fn submit_until_the_power_is_cut(boot: &str) {
    let credential =
        eventually("the credential", || Credential::load(Path::new("/run/agents.pem")).ok());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async move {
        loop {
            idle_agent(
                gethostname().unwrap().into_string().unwrap(),
                "127.0.0.1:7411",
                &credential,
            )
            .await;
        }
    });
    seteuid(Uid::from_raw(1000)).unwrap();
    let mut master = eventually("the master", || Connection::open(SOCKET).ok());
    wait_until("the host", || master.get("/nodes")[0]["state"] == "up");
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || submit(&format!("{boot}-{client}")));
        }
    });
}

fn submit(series: &str) {
    let mut connection = Connection::open(SOCKET).unwrap();
    for number in 0..100_000 {
        // A few large ones make sled use files beside its log, and fill the journal.
        let (length, count) = if number % 4 == 3 { (100_000, 10) } else { (100, 1) };
        let argument = "x".repeat(length);
        let name = format!("{series}-{number}");
        let identity = format!("<JobIdentification><JobName>{name}</JobName></JobIdentification>");
        let id = connection.submit(
            "hold=true",
            &Jsdl::command("true", &vec![&*argument; count]).description(&identity),
        );
        println!("job {id} {name} .");
    }
}

pub(crate) fn list() {
    seteuid(Uid::from_raw(1000)).unwrap();
    let (mut connection, mut after) =
        (eventually("the master", || Connection::open(SOCKET).ok()), Some(0));
    while let Some(id) = after {
        let page = connection.get(&format!("/jobs?after={id}"));
        for job in page["jobs"].as_array().unwrap() {
            println!("job {} {} .", job["id"], job["name"].as_str().unwrap());
        }
        after = page["next"].as_u64();
    }
}
