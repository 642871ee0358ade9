//! A site without a bridge.

use topcluster_integration_tests::{Sandbox, other_os, wait_until};

use super::support::{archive_with, serve};

/// Answers every question with the front node's address.
const NAME_SERVER: &str = r#"use IO::Socket::INET;
my $socket = IO::Socket::INET->new(LocalAddr => "127.0.0.1:53", Proto => "udp");
while ($socket->recv(my $question, 512)) {
    my ($header, $answer) = (pack("n5", 0x8180, 1, 1, 0, 0), pack("n3NnC4", 0xc00c, 1, 1, 1, 4, 10, 77, 0, 1));
    $socket->send(substr($question, 0, 2) . $header . substr($question, 12) . $answer);
}"#;

#[test]
fn mpi_runs_across_two_hosts_without_a_bridge() {
    let site = Sandbox::up(&["--no-bridge"]);
    let alice = site.alice();
    alice.install_mpi_program("integration-tests/tests/adoption/ring.c");
    let image = archive_with(&site, &["mpiexec.hydra", "hydra_pmi_proxy", "./ring"]);
    let script = "mpiexec.hydra ring; srun --label ip -o -4 address show eth0 | grep -o '198[^ ]*/15' | sort";
    let job = alice
        .job(&alice.json(&["submit", image, "-N2", "-n2", "--mem=400", "--wrap", script])["id"]);
    assert_eq!(
        job.result(),
        "2 ranks on 2 nodes, sum 1, token 2\n198.18.0.10/15\n198.18.0.11/15\n"
    );
    site.assert_nothing_is_left();
}

#[test]
fn root_has_its_owners_files_and_sockets_and_cannot_reach_another_job() {
    let site = Sandbox::up(&["--hosts", "1", "--no-bridge", "--host-spec", "cores=3"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    let (image, host) = (archive_with(&site, &[]), root.on("host1"));
    bob.sh("echo secret >secret; chmod 600 secret");
    let servers = "nc -ll -p 7000 -e echo unpublished & nc -ll -p 8888 -e echo published";
    let neighbour =
        bob.job(&bob.json(&["submit", image, "--publish=8888", "--wrap", servers])["id"]);
    // This tells a caller whose socket it has on the host, and whether its port is an ordinary one.
    root.write(
        "/run/whose",
        r#"#!/bin/sh
        ss -Htne dst 10.77.0.11:4000 | awk '{split($4, own, ":"); print $6, (own[2] > 1023)}'"#,
    );
    serve(&host, 4000, "busybox nc -ll -p 4000 -e sh /run/whose");
    alice.sh("head -c 30000000 /dev/urandom >large");
    serve(&alice, 8000, "busybox httpd -f -p 8000");
    // It answers only when the caller has closed its half.
    serve(&alice, 8001, "busybox nc -ll -p 8001 -e md5sum");
    neighbour.running();
    wait_until("the published port", || {
        root.run(&["busybox", "nc", "host1", "8888", "-e", "sh", "-c", "cat >&2"]).stderr
            == "published\n"
    });

    let script = r#"ask() { nc -w 3 $* -e sh -c 'cat >&2' 2>&1 | grep -v ^nc: || echo nobody; }
        id -u; cat /home/bob/secret 2>&1 | grep -o denied; touch own
        for place in 198.18.0.10 198.18.0.11 198.18.0.1 10.77.0.11; do ask $place 7000; done
        ask -p 700 10.77.0.11 4000
        wget -qO /tmp/large front:8000/large; nc front 8001 </tmp/large
        ip address add 198.18.0.77/15 dev eth0; ip route add 10.77.0.11 via 198.18.0.1 src 198.18.0.77; ask 10.77.0.11 4000"#;
    alice.write("script", script);
    let output = alice.sh(&format!("srun {image} --root sh script 2>/dev/null"));
    let sum = alice.sh("md5sum <large");
    assert_eq!(output, format!("0\ndenied\n{}uid:61001 1\n{sum}nobody\n", "nobody\n".repeat(4)));
    assert_eq!(alice.sh("stat -c %U own"), "alice\n");
    let taken = alice.run(&["srun", image, "--publish=8888", "true"]).stderr;
    assert!(taken.contains("cannot publish port 8888 on host1"), "{taken}");
    neighbour.cancel();
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_routed_vm_has_names_keeps_to_its_destinations_and_outlives_its_agent() {
    let site = Sandbox::up(&["--hosts", "1", "--no-bridge", "--set", "pool.paused_memory_mib=0"]);
    let (alice, root) = (site.alice(), site.root());
    let host = root.on("host1");
    root.sh("sed -i '/^\\[vms\\]/a destinations = [\"10.77.0.1:8000\"]\\nname_servers = [\"127.0.0.1\"]' /etc/topcluster/host1.toml");
    let restart = || {
        site.kill("host1-agent");
        site.revive("host1-agent");
        site.await_master();
    };
    restart();
    host.write("/run/names.pl", NAME_SERVER);
    host.sh("perl /run/names.pl </dev/null >/dev/null 2>&1 &");
    for port in [8000, 8001] {
        serve(&root, port, &format!("busybox nc -ll -p {port} -e /bin/echo hello"));
    }
    let script = "getent ahostsv4 mirror.test | head -n 1 | cut -d ' ' -f 1; until [ -e go ]; do sleep 0.2; done
        cat </dev/tcp/10.77.0.1/8000; (cat </dev/tcp/front/8001) 2>&1 | grep -m 1 -o refused; srun echo step";
    let expected = "10.77.0.1\nhello\nrefused\nstep\n";
    let first = alice.submit_script(script, &["--os", other_os()]);
    first.await_output("10.77.0.1");
    restart();
    alice.sh("touch go");
    assert_eq!(first.result(), expected);
    // The second member takes over the first one's allocation.
    let array = alice
        .submit_script(script, &["--os", other_os(), "--array=1-2%1", "-t5", "-o", "member%a"]);
    array.completed();
    assert_eq!(alice.sh("cat member1 member2"), expected.repeat(2));
    assert_eq!(root.json(&["cache"]).as_array().unwrap().len(), 1);
    site.assert_nothing_is_left();
    assert_eq!(
        root.sh(
            "ip -o link | grep -c ': route' || true; pgrep -fc 'topcluster-node [r]oute' || true"
        ),
        "0\n0\n"
    );
}
