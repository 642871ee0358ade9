//! A master in a guest whose QEMU is killed during writes, which loses all that its kernel had
//! not written. `TOPCLUSTER_POWER_CUTS` sets how often.

mod guest;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use topcluster_integration_tests::{PATIENCE, Sandbox, run};

/// The guest's kernel passes it on from its command line.
const BOOT: &str = "TOPCLUSTER_BOOT";
const LAST_BOOT: &str = "last";

/// The kernel and the modules are an image's. A second archive replaces its `init`.
const ASSEMBLE: &str = r#"
    image=$(dirname /var/lib/topcluster-images/debian-12/"$(sed -n 's/^kernel = "\(.*\)"/\1/p' \
        /var/lib/topcluster-images/debian-12/manifest.toml)")
    cd "$1"
    cp "$image/vmlinuz" "$image/initrd" .
    chmod u+w initrd
    mkdir root && cd root
    install ../init.sh init
    strip -o topcluster /usr/libexec/topcluster/topcluster
    strip -o client "$2"
    ldd topcluster client | grep -o '/[^ ]*' | sort -u | xargs cp --parents --dereference -t .
    truncate --size %4 ../initrd
    find . | busybox cpio -o -H newc >>../initrd
    mke2fs -q -t ext4 ../disk 1G"#;

/// The jobs that the guest printed. The power is cut a moment after `enough` of them.
fn boot(files: &Path, name: &str, enough: usize, moment: Duration) -> BTreeSet<String> {
    let mut qemu = Command::new("timeout");
    qemu.current_dir(files).arg((PATIENCE * 4).as_secs().to_string()).arg("qemu-system-x86_64");
    qemu.args(
        "-nodefaults -display none -no-reboot -m 1024 -serial stdio -pidfile pid -kernel vmlinuz"
            .split(' '),
    );
    qemu.args(["-initrd", "initrd", "-drive", "file=disk,format=raw,if=virtio", "-append"]);
    qemu.arg(format!(
        "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests {BOOT}={name}"
    ));
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut jobs, mut others) = (BTreeSet::new(), Vec::new());
    for line in BufReader::new(qemu.stdout.take().unwrap()).lines().map_while(Result::ok) {
        match line.trim_end().split_once("job ").and_then(|(_, job)| job.strip_suffix(" .")) {
            Some(job) if jobs.insert(job.to_owned()) && jobs.len() == enough => {
                std::thread::sleep(moment);
                run(Command::new("sh").current_dir(files).args(["-c", "kill -9 $(cat pid)"]), b"")
                    .assert_code(0);
            }
            Some(_) => {}
            None => others.push(line),
        }
    }
    qemu.wait().unwrap();
    let went_well = jobs.len() >= enough || others.iter().any(|line| line.contains("1 passed"));
    assert!(went_well, "boot {name}:\n{}", others.join("\n"));
    jobs
}

#[test]
#[ignore = "long"]
fn every_acknowledged_job_survives_power_cuts() {
    match std::env::var(BOOT).as_deref() {
        Ok(LAST_BOOT) => return guest::list(),
        Ok(boot) => return guest::submit_until_the_power_is_cut(boot),
        Err(_) => {}
    }
    let files = tempfile::tempdir().unwrap();
    std::fs::write(files.path().join("init.sh"), include_str!("init.sh")).unwrap();
    let (directory, this) = (files.path().to_str().unwrap(), std::env::current_exe().unwrap());
    Sandbox::up(&["--hosts", "1"])
        .root()
        .run(&["sh", "-ec", ASSEMBLE, "sh", directory, this.to_str().unwrap()])
        .assert_code(0);

    let cuts = std::env::var("TOPCLUSTER_POWER_CUTS").map_or(2, |cuts| cuts.parse().unwrap());
    let (mut dice, mut acknowledged) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    for cut in 0..cuts {
        let moment = Duration::from_millis(dice.u64(..300));
        acknowledged.extend(boot(files.path(), &cut.to_string(), dice.usize(10..60), moment));
    }
    let found = boot(files.path(), LAST_BOOT, usize::MAX, Duration::ZERO);
    assert_eq!(Vec::from_iter(acknowledged.difference(&found)), [""; 0]);
    println!("all {} acknowledged jobs survived {cuts} power cuts", acknowledged.len());
}
