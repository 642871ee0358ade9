use std::process::Child;

use serde_json::Value;
use topcluster_integration_tests::{Job, Jsdl, Sandbox};

pub(crate) const NOT_RERUNNABLE: &str = "<topcluster:Rerunnable>false</topcluster:Rerunnable>";

pub(crate) fn site_with(hosts: &str, settings: &[&str]) -> Sandbox {
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    Sandbox::up(&["--hosts", hosts].into_iter().chain(settings).collect::<Vec<_>>())
}

/// On bare metal: adds a line to `~/NAME.runs`, then lasts until `~/NAME.go` exists. If another
/// attempt is alive, the line is `twice`.
pub(crate) fn gated(name: &str) -> Jsdl {
    Jsdl::sh(&format!(
        "cd; exec 9>>{name}.runs; flock -n 9 || echo twice >&9; echo run >&9; echo started
        until [ -e {name}.go ]; do sleep 0.1; done; echo ended"
    ))
}

#[track_caller]
pub(crate) fn running_again(job: &Job, attempt: u64) -> Value {
    job.reach("its next attempt", |status| {
        status["attempts"] == attempt && status["state"] == "running"
    })
}

/// The VM's QEMU, by the process id that libvirt wrote down.
#[track_caller]
pub(crate) fn kill_qemu(site: &Sandbox, status: &Value) {
    let domain = status["nodes"][0]["name"].as_str().unwrap();
    site.root().sh(&format!("kill -9 $(cat /run/libvirt/qemu/{domain}.pid)"));
}

/// A web server at host1's 127.0.0.1:8099, which answers so many requests, each with its own
/// `Authorization`.
pub(crate) fn echo_logins(site: &Sandbox, requests: u32) -> Child {
    const SERVER: &str = r#"
        $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8099", Listen => 2) or die;
        for (1 .. shift) {
            ($client, $/) = (scalar $server->accept, "\r\n\r\n");
            ($login) = <$client> =~ /authorization: ([^\r]*)/i;
            print $client "HTTP/1.1 200 OK\r\nContent-Length: ", length $login, "\r\n\r\n$login";
            close $client;
        }
    "#;
    let words = ["perl", "-MIO::Socket::INET", "-e", SERVER, &requests.to_string()];
    site.root().on("host1").command(&words).spawn().unwrap()
}
