//! Root in a VM: what it may do there, and what it may not do outside.

use topcluster_integration_tests::{Sandbox, other_os};

use super::support::{archive_with, make, serve};

/// Makes `debian.tar` in alice's home.
fn debian_with(site: &Sandbox, packages: &str) {
    // A sandbox has no way out, so the system is made beside it.
    let mut bootstrap = std::process::Command::new("mmdebstrap");
    bootstrap.args(["--quiet", "--variant=apt", "--include", packages, "bookworm"]);
    bootstrap.arg(site.dir().join("home/alice/system.tar"));
    topcluster_integration_tests::run(&mut bootstrap, b"").assert_code(0);
    make(
        site,
        "umoci init --layout layout; umoci new --image layout:latest
        umoci raw add-layer --image layout:latest system.tar; tar -C layout -cf debian.tar .",
    );
}

#[test]
#[ignore = "long"]
fn root_installs_a_package_runs_a_container_and_saves_tomorrows_image() {
    let site = Sandbox::up(&["--hosts", "1", "--no-bridge", "--realistic"]);
    debian_with(&site, "podman,crun,iptables");
    archive_with(&site, &[]);
    make(
        &site,
        r#"mkdir -p package/DEBIAN package/usr/bin mirror
        printf '#!/bin/sh\necho greetings\n' >package/usr/bin/greet; chmod 755 package/usr/bin/greet
        printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: greets\n' >package/DEBIAN/control
        dpkg-deb --build package mirror; cd mirror; dpkg-scanpackages . >Packages; echo served >page; cd .."#,
    );
    let alice = site.alice();
    serve(&alice, 8000, "busybox httpd -f -p 8000 -h mirror");
    let script =
        "#SBATCH --image oci-archive:debian.tar --root --mem 1000 --save-image tomorrow.tar -o out
        set -e
        echo 'deb [trusted=yes] http://front:8000 ./' >/etc/apt/sources.list
        { sudo apt-get update; sudo -E apt-get install --yes greet; } >/dev/null 2>&1
        greet; sysctl=/proc/sys/vm/swappiness; echo 7 >$sysctl; cat $sysctl
        podman run --quiet --rm oci-archive:tools.tar wget -qO- http://10.77.0.1:8000/page
        tar -cf - /etc/passwd 2>/dev/null | tar -xf -";
    alice.submit_script(script, &[]).completed();
    assert_eq!(
        alice.sh("grep -v ^topcluster: out; stat -c %U etc/passwd tomorrow.tar"),
        "greetings\n7\nserved\nalice\nalice\n"
    );
    assert_eq!(site.root().json(&["cache"]), serde_json::json!([]));

    let saved = alice.sh("md5sum tomorrow.tar");
    let failing = alice.run(&[
        "srun",
        "--image=oci-archive:tomorrow.tar",
        "--root",
        "--save-image=tomorrow.tar",
        "sh",
        "-c",
        "greet; false",
    ]);
    assert!(failing.stdout == "greetings\n" && failing.stderr.contains("not saved"), "{failing:?}");
    assert_eq!(alice.sh("md5sum tomorrow.tar"), saved);
    let traces = "mkdir saved; tar -C saved -xf tomorrow.tar; umoci unpack --image saved:latest again; cd again/rootfs
        grep -c alice etc/passwd etc/group || true; find usr/local/bin home tmp var/lib/containers -mindepth 1; usr/bin/greet; cd ../..";
    assert_eq!(make(&site, traces), "etc/passwd:0\netc/group:0\ngreetings\n");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn systemd_boots_on_request_or_as_the_images_command_and_removes_nothing_of_the_job() {
    let site = Sandbox::up(&["--hosts", "1", "--no-bridge", "--realistic"]);
    debian_with(&site, "systemd-sysv");
    let alice = site.alice();
    let script = r"#SBATCH --image oci-archive:debian.tar --root --save-image unit.tar -o first
        set -e
        echo kept >/tmp/mine; start-systemd; start-systemd
        printf '[Service]\nType=oneshot\nExecStart=touch /run/greeted\n[Install]\nWantedBy=multi-user.target\n' \
            >/etc/systemd/system/greet.service
        systemctl --quiet enable --now greet; cat /tmp/mine /proc/1/comm; ls /run/greeted";
    alice.submit_script(script, &[]).completed();
    assert_eq!(alice.sh("grep -v ^topcluster: first"), "kept\nsystemd\n/run/greeted\n");

    make(
        &site,
        "mkdir saved; tar -C saved -xf unit.tar; umoci config --image saved:latest --config.cmd /sbin/init
        tar -C saved -cf boots.tar .",
    );
    let script = "ls /run/greeted; timeout 2 entrypoint; echo $?";
    let booted =
        alice.run(&["srun", "--image=oci-archive:boots.tar", "--root", "sh", "-c", script]);
    assert_eq!(booted.stdout, "/run/greeted\n124\n", "{booted:?}");

    let without = alice.run(&["srun", archive_with(&site, &[]), "--root", "start-systemd"]);
    without.assert_code(1);
    assert!(without.stderr.contains("the image has no systemd"), "{without:?}");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn on_a_bridge_a_sites_image_gives_root_no_key_and_no_privileged_port() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, root) = (site.alice(), site.root());
    root.sh("sed -i '/^\\[vms\\]/a destinations = [\"10.77.0.1\"]' /etc/topcluster/host1.toml");
    site.kill("host1-agent");
    site.revive("host1-agent");
    site.await_master();
    serve(&root, 2049, "busybox nc -ll -p 2049 -e /bin/echo hello");
    let call = |port, seconds| {
        format!(
            "perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(PeerAddr => \"front:2049\", LocalPort => {port}, Timeout => {seconds}) ? \"open\\n\" : \"closed\\n\"'"
        )
    };
    let script = format!(
        "id -u; {}; {}; pgrep munged || ls /run/topcluster/scheduler 2>/dev/null | wc -l",
        call(2000, 60),
        call(700, 2)
    );
    for os in [topcluster_integration_tests::host_os(), other_os()] {
        let job = alice.submit_script(&script, &["--root", "--os", os]);
        assert_eq!(job.result(), "0\nopen\nclosed\n0\n");
    }
    assert_eq!(root.json(&["cache"]), serde_json::json!([]));
}
