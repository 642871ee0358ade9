use topcluster_integration_tests::{Jsdl, wait_until};

use super::support::{kill_qemu, running_again, site_with};

const STATE: &str = "/var/lib/topcluster-host/host1";
/// Somebody else's, under a name like ours. It is never started.
const FOREIGN_DOMAIN: &str = "<domain type='qemu'><name>sandbox-vm99</name><memory>65536</memory>
    <os><type arch='x86_64'>hvm</type></os></domain>";
const TALKATIVE_APP: &str = r#"<top name="talkative" version="1">
    <action name="deploy"><run>printf 'last \033[2Jwords\n' >/dev/console</run></action></top>"#;

#[test]
fn a_killed_qemu_requeues_its_job_and_leaves_its_console_and_disk() {
    let site = site_with("1", &[]);
    let (alice, root) = (site.alice(), site.root());
    root.sh("sed -i 's/^\\[vms\\]/&\\nkeep_failed_disks = 1/' /etc/topcluster/host1.toml");
    site.kill("host1-agent");
    site.revive("host1-agent");
    root.write("/run/talkative.addl", TALKATIVE_APP);
    root.topcluster(&["apps", "add", "/run/talkative.addl"]).assert_code(0);

    let job = alice.submit(&Jsdl::sh("sleep 600").in_direct_vm().app("talkative"));
    let first = job.running();
    wait_until("the console", || job.explanation().contains("last [2Jwords"));
    let inside = root.sh("echo 'id -un; uname -n; ls /nowhere' | topcluster enter sandbox-vm1");
    assert!(inside.starts_with("root\nsandbox-vm1\nls: cannot access"), "{inside}");
    kill_qemu(&site, &first);
    running_again(&job, 2);
    job.cancel();
    assert!(job.explanation().contains("its QEMU ended"), "{}", job.explanation());
    let consoles = alice.topcluster(&["logs", "--console", &job.id]).text();
    assert!(
        consoles.starts_with("==> console of sandbox-vm1 on host1, attempt 1 <=="),
        "{consoles}"
    );
    assert_eq!(root.sh(&format!("ls {STATE}/failed")), "1.log\n1.qcow2\n1.qemu\n");
    alice.run(&["cat", &format!("{STATE}/failed/1.qcow2")]).assert_code(1);
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_damaged_saved_vm_is_replaced_and_orphans_are_collected_but_nothing_foreign() {
    let site = site_with("1", &["pool.paused_memory_mib=0"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    root.write("/run/foreign.xml", FOREIGN_DOMAIN);
    root.sh("virsh define /run/foreign.xml");
    let foreign_job = bob.sh("sbatch --parsable --hold --wrap true");

    alice.submit(&Jsdl::sh("true").in_registered_vm()).completed();
    let memory = format!("{STATE}/vms/1/memory");
    alice.run(&["cat", &memory]).assert_code(1);
    // Any quarter of the key would be a trace, and so would the two keys that munged derives.
    let traces = root.sh(&format!(
        r#"key=/etc/munge/munge.key; test -s {memory}
        {{ fold -w 16 $key; echo
        for suffix in 1 2; do
            {{ cat $key; printf $suffix; }} | sha1sum | cut -c -40 | sed 's/../\\x&/g'
        done; }} | paste -sd '|' >/run/traces
        TRACES=$(cat /run/traces) perl -0777 -ne '
            print scalar(() = /$ENV{{TRACES}}/g), " ", /topcluster-keys/ ? "seen" : "unseen"' {memory}"#
    ));
    assert_eq!(traces, "0 seen");
    root.sh(&format!("truncate --size 1M {memory}"));
    let job = alice.submit(
        &Jsdl::sh(
            "cat /run/topcluster/*/munge.key /etc/munge/munge.key || echo unreadable; sleep 600",
        )
        .in_registered_vm(),
    );
    let status = job.running();
    assert_eq!(
        (status["attempts"].as_u64(), status["nodes"][0]["obtained"].as_str()),
        (Some(1), Some("cold"))
    );
    job.await_output("\n");
    assert_eq!(job.output(), "unreadable\n");

    // A master that has lost its store knows nothing of the placeholder, the VM or its node record.
    alice
        .submit(&Jsdl::sh("true").cores(2))
        .reach("its placeholder", |status| status["placeholder"].is_string());
    site.kill("master");
    site.kill("host1-agent");
    root.sh(&format!(
        "rm -r /var/lib/topcluster/*; mkdir {STATE}/vms/77; touch {STATE}/vms/77/disk.qcow2"
    ));
    site.revive("host1-agent");
    site.revive("master");
    wait_until("the orphans to go", || {
        root.sh(&format!("ls {STATE}/vms; sinfo --noheader --Node --partition virtual; squeue --all --noheader --format=%i")) == foreign_job
    });
    assert_eq!(root.sh("virsh list --all --name").trim(), "sandbox-vm99");
    bob.sh(&format!("scancel {foreign_job}"));
    site.assert_nothing_is_left();
}
