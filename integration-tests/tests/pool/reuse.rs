use topcluster_integration_tests::{Sandbox, Shell, other_os};

use super::support::{await_pool, edit_image, in_guest, now, obtain, set_budget, summary};

const LITTER: &str = r#"
    for directory in . /tmp /var/tmp /dev/shm /run/lock; do echo x >$directory/litter; done
    mkdir -p /tmp/closed/litter; chmod 0 /tmp/closed
    ipcmk --shmem 4096; ipcmk --queue; ipcmk --semaphore 1
    trap '' TERM HUP; setsid sleep 31337 </dev/null >/dev/null 2>&1 &"#;

/// Prints the time, and then whatever it finds.
const SEARCH: &str = r#"
    date +%s.%N
    find /tmp /var/tmp /dev/shm /run -name 'litte[r]' -o -name 'close[d]' 2>/dev/null || true
    pgrep --list-full --exact sleep || true
    env | grep 'LITTE[R]' || true
    tail -q -n +2 /proc/sysvipc/*"#;

#[track_caller]
fn litter(user: &Shell) -> String {
    obtain(
        user,
        &in_guest(LITTER).posix(r#"<posix:Environment name="LITTER">1</posix:Environment>"#),
    )
}

#[track_caller]
fn assert_clean(user: &Shell, vm: &str) {
    let submitted = now();
    let job = user.submit(&in_guest(SEARCH));
    let output = job.result();
    let (time, found) = output.split_once('\n').unwrap();
    assert_eq!(summary(&job.status()["nodes"], &["name", "obtained"]), vm);
    assert_eq!(found, "");
    assert!((submitted..now()).contains(&time.parse().unwrap()), "{time} after {submitted}");
}

#[test]
fn a_reused_vm_has_its_applications_the_right_time_and_nothing_of_the_last_job() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    site.add_example_app("greeter/1.0");
    let warm = ["cache", "warm", "--os", other_os(), "--wait"];
    assert_ne!(alice.topcluster(&warm).code, Some(0));
    root.topcluster(&warm).assert_code(0);
    root.topcluster(&[&warm[..], &["--app", "greeter"]].concat()).assert_code(0);
    await_pool(&site, "sandbox-vm1 paused, sandbox-vm2 paused");

    let greeting = alice.submit(&in_guest("greeter").app("greeter"));
    let nodes = &greeting.completed()["nodes"];
    assert_eq!(summary(nodes, &["name", "obtained", "installed"]), "sandbox-vm2 paused []");
    assert!(greeting.explanation().contains("paused in the pool; greeter/1.0 was there already"));
    let entry = &root.json(&["cache"])[1];
    let part = |name: &str| entry["applications"][0][name].as_f64().unwrap();
    assert!(part("value") > 0.0, "{entry:#}");
    let equation_4 = part("deploy_seconds") * part("probability") / part("replicas");
    assert!((part("value") - equation_4).abs() < 1e-9, "{entry:#}");
    root.topcluster(&["cache", "evict", "sandbox-vm1"]).assert_code(0);
    await_pool(&site, "sandbox-vm2 paused");

    assert_eq!(litter(&alice), "sandbox-vm2 paused");
    assert_clean(&alice, "sandbox-vm2 paused");

    litter(&alice);
    set_budget(&site, "paused_memory_mib", "0");
    await_pool(&site, "sandbox-vm2 saved");
    edit_image(&site, "shared", "true");
    assert_clean(&bob, "sandbox-vm2 saved");

    root.topcluster(&["cache", "pin", "sandbox-vm2"]).assert_code(0);
    edit_image(&site, "revision", "\"rebuilt\"");
    await_pool(&site, "");
    site.assert_nothing_is_left();
}
