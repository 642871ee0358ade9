//! Stock cloud images, imported on a sandbox's host.

mod updates;

use std::path::Path;
use std::process::Command;

use topcluster_integration_tests::{Jsdl, Output, Sandbox, checkout, run, wait_until};

/// The usual directory is common to all sandboxes, and read-only in them.
const IMAGES: &str = "/var/lib/topcluster-host/images";
/// In the cache, as a sandbox sees it.
const STOCK: &str = "/var/cache/topcluster/cloud-images";

/// Prints what it finds of earlier jobs, and the system's state, and leaves a process behind.
const INSPECT: &str = r#"
    grep -sl '^slee[p]$' /proc/[0-9]*/comm || true
    echo $(cat /proc/1/comm) $(findmnt -no FSTYPE /) $(ls /sys/firmware | grep -x efi || echo bios)
    echo $(df --output=size --block-size=1G / | tail -1) GiB
    grep -sx -e cron -e systemd-journal /proc/[0-9]*/comm || true
    setsid sleep 600 </dev/null >/dev/null 2>&1 &"#;

fn site_with_own_images() -> Sandbox {
    let cache = std::env::var("TOPCLUSTER_CACHE").unwrap_or("/var/cache/topcluster".into());
    let mut make = Command::new(checkout("integration-tests/tests/images/cloud-images.sh"));
    run(make.arg(Path::new(&cache).join("cloud-images")), b"").assert_code(0);
    let options = [
        "vms.boot_timeout=10m",
        "vms.heartbeat_grace=2m",
        "pool.paused_memory_mib=0",
        "images.copy=false",
    ];
    let options = options.into_iter().flat_map(|option| ["--set", option]);
    let site = Sandbox::up(&Vec::from_iter(options.chain(["--hosts", "1"])));
    site.root().sh(&format!(
        r#"mkdir {IMAGES}; sed -i 's|^images = .*|images = "{IMAGES}"|' /etc/topcluster/host1.toml"#
    ));
    site.kill("host1-agent");
    site.revive("host1-agent");
    site
}

fn import(site: &Sandbox, file: &str, options: &[&str]) -> Output {
    let host = ["--images", IMAGES, "--host-config", "/etc/topcluster/host1.toml"];
    site.root().topcluster(&[&["--json", "image", "import", file], &host[..], options].concat())
}

#[track_caller]
fn await_offer(site: &Sandbox, os: &str) {
    wait_until(os, || site.root().json(&["nodes"]).to_string().contains(os));
}

#[test]
#[ignore = "long"]
fn a_uefi_image_serves_its_group_and_is_clean_when_restored() {
    let site = site_with_own_images();
    let (alice, root) = (site.alice(), site.root());
    root.sh("echo licensed:x:61100:alice >> /etc/group");
    let options = ["--os", "stock", "--group", "licensed", "--size", "3"];
    import(&site, &format!("{STOCK}/uefi.qcow2"), &options).assert_code(0);
    await_offer(&site, "stock");

    let label = "stat -c %C /etc/systemd/system/topcluster-node.service";
    let inspect = Jsdl::sh(&format!("{label}{INSPECT}")).os("stock");
    assert!(site.user("bob").try_submit(&inspect).refusal().contains("for members of licensed"));
    let first = alice.submit(&inspect).result();
    let system = "system_u:object_r:systemd_unit_file_t:s0\nsystemd ext4 efi\n3 GiB\n";
    assert!(first.starts_with(system) && first.ends_with(":systemd-journal\n"), "{first}");
    assert!(!first.contains("cron"), "{first}");

    wait_until("the VM to be saved", || root.json(&["cache"])[0]["state"] == "saved");
    let second = alice.submit(&inspect);
    // The journal's process is the same one, and the first job's is gone.
    assert_eq!(second.result(), first);
    assert_eq!(second.status()["nodes"][0]["obtained"], "saved");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_bios_image_is_imported_and_one_that_cannot_serve_leaves_nothing() {
    let site = site_with_own_images();
    let (root, raw) = (site.root(), format!("{STOCK}/bios.raw"));
    let original = root.sh(&format!("stat -c %y {raw}"));
    let made = import(&site, &raw, &[]).json();
    assert_eq!([&made["name"], &made["os"]], ["bios", "debian-12"]);
    assert_eq!(root.sh(&format!("stat -c %y {raw}")), original);
    await_offer(&site, "bios");

    let dir = site.dir().display();
    root.sh(&format!(
        "cd {dir}; seq 10000 | gzip > packed.qcow2.gz
        qemu-img create -q -f qcow2 -F raw -b {raw} layered.qcow2
        qemu-img create -q -f vmdk other.vmdk 1M
        head -c 2M {raw} > cut.raw
        qemu-img create -q blank.raw 9M; echo 'start=1MiB' | sfdisk -q blank.raw
        cp --sparse=always {raw} stopped.raw
        printf '\\260\\376\\346\\144' | dd of=stopped.raw conv=notrunc status=none"
    ));
    for (file, cause) in [
        ("missing.qcow2", "No such file"),
        ("packed.qcow2.gz", "unpack it first"),
        ("layered.qcow2", "rests on the file"),
        ("other.vmdk", "vmdk"),
        ("cut.raw", "cut short"),
        ("blank.raw", "no bootloader"),
    ] {
        let refusal = import(&site, &format!("{dir}/{file}"), &[]).refusal();
        assert!(refusal.contains(file) && refusal.contains(cause), "{refusal}");
    }
    // Its first instructions reset the machine.
    let failure = import(&site, &format!("{dir}/stopped.raw"), &["--name", "bios", "--size", "1"]);
    assert!(failure.stderr.contains("the guest did not start"), "{failure:?}");
    let revision = made["revision"].as_str().unwrap();
    let left = root.sh(&format!(
        "cd {IMAGES}; ls -d */*; ls ../host1/vms; virsh list --all --name; losetup -a | grep {IMAGES} || true"
    ));
    assert_eq!(left.trim(), format!("bios/{revision}\nbios/manifest.toml"));
}
