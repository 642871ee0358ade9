use topcluster_integration_tests::{Sandbox, wait_until};

use super::support::in_guest;

const NC: &str = "/run/topcluster/bin/busybox nc";

/// A blocked call is silent for as long as one waits, so only open ones get time.
fn call(address: &str, port: u16, seconds: u32) -> String {
    format!(
        "{NC} -w {seconds} {address} {port} -e /bin/sh -c 'head -n 1 >&2' 2>&1 | grep -x hello || echo silence"
    )
}

#[test]
fn a_guest_reaches_only_listed_destinations_and_only_from_its_own_address() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    root.sh("sed -i '/^\\[vms\\]/a destinations = [\"10.77.0.0/16:27000-27009\"]' /etc/topcluster/host1.toml");
    site.kill("host1-agent");
    site.revive("host1-agent");
    site.await_master();
    let greet = |port: u16| format!("busybox nc -ll -p {port} -e /bin/echo hello");
    for port in [27000, 27010] {
        root.sh(&format!("{} >/dev/null 2>&1 &", greet(port)));
    }
    let neighbour = bob.submit(&in_guest(&format!("/run/topcluster/bin/{}", greet(7000))));
    neighbour.running();
    for (address, port) in [("10.77.0.1", 27000), ("10.77.0.1", 27010), ("10.77.1.10", 7000)] {
        let from_host = call(address, port, 60).replace(NC, "busybox nc");
        wait_until(address, || root.on("host1").sh(&from_host) == "hello\n");
    }

    // An application's steps are root in the guest.
    let borrow = format!(
        "ip address add 10.77.1.200/16 dev eth0; ip route add 10.77.0.1 dev eth0 src 10.77.1.200
        ({}) >${{prefix}}/bin/as-another
        ip address delete 10.77.1.200/16 dev eth0; ip neighbour flush all",
        call("10.77.0.1", 27000, 2)
    );
    let action = format!(
        r#"<action name="deploy"><run><![CDATA[mkdir -p ${{prefix}}/bin; {borrow}]]></run></action>"#
    );
    root.write("/run/app.addl", format!(r#"<top name="borrower" version="1">{action}</top>"#));
    root.topcluster(&["apps", "add", "/run/app.addl"]).assert_code(0);

    let closed = [call("10.77.0.1", 27010, 2), call("10.77.1.10", 7000, 2)].join(" & ");
    let script = format!(
        "{}; {closed} & cat \"${{PATH%%:*}}/as-another\"; wait",
        call("10.77.0.1", 27000, 60)
    );
    let output = alice.submit(&in_guest(&script).app("borrower")).result();
    assert_eq!(output, "hello\nsilence\nsilence\nsilence\n");
    assert_eq!(root.sh("ip neighbour show 10.77.1.200"), "");
    neighbour.cancel();
    site.assert_nothing_is_left();
}
