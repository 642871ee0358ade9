//! New VMs are clones, and pooled ones take each job's size.

use std::collections::BTreeSet;

use serde_json::Value;
use topcluster_integration_tests::{Jsdl, Sandbox, Shell, wait_until};

use super::support::{await_pool, in_guest, restart, set_budget, summary};

const STATE: &str = "/var/lib/topcluster-host/host1";

const IDENTITY: &str = "hostname; cat /proc/sys/kernel/random/boot_id /etc/machine-id
    cat /sys/class/net/eth0/address; od -An -N16 -tx8 /dev/urandom";

/// Prints the online cores, the network card's queues, and the memory.
const SIZE: &str = "nproc; ls -d /sys/class/net/eth0/queues/rx-* | wc -l
    sed -n 's/^MemTotal: *\\([0-9]*\\).*/\\1/p' /proc/meminfo";

#[track_caller]
fn run(user: &Shell, job: &Jsdl) -> (Value, Vec<String>) {
    let job = user.submit(job);
    let lines = job.result().lines().map(Into::into).collect();
    (job.status()["nodes"].clone(), lines)
}

fn how(nodes: &Value) -> String {
    summary(nodes, &["name", "obtained", "cloned"])
}

#[test]
#[ignore = "long"]
fn clones_differ_and_a_resized_vm_has_exactly_what_its_job_was_given() {
    let site = Sandbox::up(&["--host-spec", "cores=4,memory_mib=8192"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    let mut seen = Vec::new();
    for (user, expected) in [(&alice, "sandbox-vm1 cold false"), (&bob, "sandbox-vm2 cold true")] {
        let (nodes, lines) = run(user, &in_guest(IDENTITY));
        assert_eq!(how(&nodes), expected);
        seen.extend(lines);
    }
    root.topcluster(&["cache", "evict", "sandbox-vm2"]).assert_code(0);
    let (nodes, lines) = run(&bob, &in_guest(IDENTITY).memory_mib(3700));
    assert_eq!(how(&nodes), "sandbox-vm3 cold true");
    let resident = nodes[0]["usage"]["peak_memory_mib"].as_u64().unwrap();
    assert!(resident < 1024, "a guest of 4 GiB that does nothing has {resident} MiB");
    // The third VM has the second's address on the bridge, and with it the MAC address.
    seen.extend(lines.into_iter().filter(|line| !line.starts_with("52:54:")));
    assert_eq!(BTreeSet::from_iter(&seen).len(), 14, "{seen:#?}");

    let mut kept_by_kernel = BTreeSet::new();
    for (cores, mib) in [(3, 2048), (1, 256), (2, 1000)] {
        let (nodes, lines) = run(&alice, &in_guest(SIZE).cores(cores).memory_mib(mib));
        assert_eq!(summary(&nodes, &["name"]), "sandbox-vm1");
        let [online, queues, kib] = [0, 1, 2].map(|line| lines[line].parse::<u64>().unwrap());
        assert_eq!((online, queues), (cores, cores));
        let vm = root.json(&["cache"])[0].clone();
        assert_eq!(vm["cores"], cores);
        kept_by_kernel.insert(vm["memory_mib"].as_u64().unwrap() / 4 * 4096 - kib);
    }
    assert_eq!(kept_by_kernel.len(), 1, "the memory differs from the job's: {kept_by_kernel:?}");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn a_guest_gives_freed_memory_back_and_its_saved_state_is_without_its_jobs_data() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "pool.paused_memory_mib=0"]);
    let (alice, root) = (site.alice(), site.root());
    // The word is put together, so that only the job's data has it.
    let fill = r#"fill() { perl -e 'print +("secret" . "-word") x 95000 for 1 .. 1000' >/dev/shm/data; }
        pause() { echo $1; until rm ~/go 2>/dev/null; do sleep 0.2; done; }
        fill; pause filled; rm /dev/shm/data; pause freed; fill"#;
    let job = alice.submit(&in_guest(fill).memory_mib(1024));
    let resident_mib =
        || root.sh("ps -o rss= -p $(pgrep -f qemu-syste[m])").trim().parse::<u64>().unwrap() >> 10;
    job.await_output("filled");
    assert!(resident_mib() > 1000);
    alice.sh("touch go");
    wait_until("the guest to give its memory back", || resident_mib() < 500);
    alice.sh("touch go");
    job.completed();
    await_pool(&site, "sandbox-vm1 saved");
    // The kernel's last reserve cannot be cleared ahead, but is before anything gets it.
    let found = root.sh(&format!("grep -ao secret-word {STATE}/vms/1/memory | wc -c"));
    assert!(found.trim().parse::<u64>().unwrap() < 32 << 20, "{found} bytes of 1 GiB are left");
}

#[test]
#[ignore = "long"]
fn saved_vms_and_clean_states_outlive_a_reboot_and_a_damaged_state_is_replaced() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let (alice, bob, root) = (site.alice(), site.user("bob"), site.root());
    let job = in_guest("true");
    run(&alice, &job);
    set_budget(&site, "paused_memory_mib", "400");
    run(&bob, &job);
    wait_until("a saved VM to be synced", || {
        root.sh(&format!("find {STATE} -name synced | wc -l")) == "2\n"
    });
    let saved = root.sh(&format!("basename $(dirname {STATE}/vms/*/synced)"));
    let (saved, users) = (saved.trim(), [&alice, &bob]);
    let [owner, other] = if saved == "1" { users } else { [users[1], users[0]] };

    site.kill("host1-agent");
    root.sh("virsh destroy $(virsh list --name)");
    root.on("host1").sh("cat /proc/sys/kernel/random/uuid >/run/boot_id
        mount --bind /run/boot_id /proc/sys/kernel/random/boot_id");
    site.revive("host1-agent");
    await_pool(&site, &format!("sandbox-vm{saved} saved"));
    assert_eq!(how(&run(owner, &job).0), format!("sandbox-vm{saved} saved false"));
    assert_eq!(how(&run(other, &job).0), "sandbox-vm3 cold true");
    let boots = "cat /run/boot_id vms/3/vm.json | grep -c $(cat /run/boot_id)";
    assert_eq!(
        root.on("host1").sh(&format!("cd {STATE}; {boots}")),
        "2\n",
        "the agent saw a reboot"
    );

    root.topcluster(&["cache", "evict", "sandbox-vm3"]).assert_code(0);
    root.sh(&format!("truncate --size=30M {STATE}/clean/*/state"));
    assert_eq!(how(&run(other, &job).0), "sandbox-vm5 cold false");
    restart(&site, "host1-agent");
    root.topcluster(&["cache", "evict", "sandbox-vm5"]).assert_code(0);
    assert_eq!(how(&run(other, &job).0), "sandbox-vm6 cold true");
}

/// This machine's first two processors are made to look like two sockets of four cores.
#[test]
#[ignore = "long"]
fn a_guest_has_the_sockets_and_nodes_of_its_allocation_and_its_vcpus_are_pinned() {
    let site = Sandbox::up(&["--host-spec", "cores=2,memory_mib=4096"]);
    let (alice, root) = (site.alice(), site.root());
    root.sh("sed -i s,task/none,task/affinity, /etc/slurm/slurm.conf; kill $(cat /run/sandbox/host1-slurmd.pid)");
    wait_until("Slurm to bind jobs", || alice.sh("srun nproc || true") == "1\n");
    root.on("host1").sh("cd $(mktemp -d)
        for cpu in 0 1 2 3 4 5 6 7; do
            mkdir -p cpu$cpu/topology cpu$cpu/node$((cpu % 2))
            echo $cpu >cpu$cpu/topology/thread_siblings_list
            echo $((cpu % 2)) >cpu$cpu/topology/physical_package_id
        done
        cp /sys/devices/system/cpu/online /sys/devices/system/cpu/possible .
        mount --bind . /sys/devices/system/cpu");
    restart(&site, "host1-agent");
    wait_until("the agent to look", || site.log("host1-agent").matches("offering").count() == 2);
    root.on("host1").sh("umount /sys/devices/system/cpu");

    let look = "lscpu --online --parse=socket,node | grep -v '#'
        cat /sys/devices/system/node/node*/meminfo | grep -c 'MemTotal: *[56][0-9]\\{5\\} kB' || true
        until rm ~/go 2>/dev/null; do sleep 0.1; done";
    let job = alice.submit(&in_guest(look).cores(2).memory_mib(1024));
    job.running();
    let pins = root.sh("cd /proc/$(pgrep -f qemu-syste[m])/task
        for vcpu in 0 4; do grep Cpus_allowed_list $(dirname $(grep -l \"CPU $vcpu/\" */comm))/status; done");
    assert_eq!(pins, "Cpus_allowed_list:\t0\nCpus_allowed_list:\t1\n");
    alice.sh("touch go");
    assert_eq!(job.result(), "0,0\n1,1\n2\n");

    // That VM cannot show one socket, so it stays for the next job that has two.
    assert_eq!(how(&run(&alice, &in_guest("true")).0), "sandbox-vm2 cold false");
    let again = run(&alice, &in_guest("true").cores(2).memory_mib(1024)).0;
    assert_eq!(summary(&again, &["name"]), "sandbox-vm1");
}

#[test]
#[ignore = "long"]
fn the_pool_warms_itself_while_a_job_waits() {
    let site = Sandbox::up(&["--hosts", "1", "--set", "pool.warm_after=1s"]);
    let (alice, bob) = (site.alice(), site.user("bob"));
    site.add_example_app("greeter/1.0");
    let blocker = bob.sh("sbatch --parsable --time=2:00:00 --mem=100 --wrap 'sleep 3600'");
    let job = alice.submit(&in_guest("greeter").app("greeter").cores(2));
    await_pool(&site, "sandbox-vm1 paused");
    bob.sh(&format!("scancel {blocker}"));
    assert_eq!(summary(&job.completed()["nodes"], &["obtained", "installed"]), "paused []");
    site.assert_nothing_is_left();
}

#[test]
#[ignore = "long"]
fn bench_compares_a_vm_with_bare_metal() {
    let site = Sandbox::up(&["--hosts", "1"]);
    let report = site.root().json(&["bench", "--samples", "1", "--time", "100ms"]);
    let measures = report["measures"].as_array().unwrap();
    assert_eq!(measures.len(), 11, "{report:#}");
    assert!(measures.iter().all(|it| it["ratio"].as_f64().unwrap() > 0.0), "{report:#}");
    assert_eq!(site.root().sh("find /home -name 'topcluster-bench.*'"), "");
    let refused = site.alice().topcluster(&["bench", "--os", "plan-9"]);
    assert!(refused.stderr.contains("no host is up and has an image of plan-9"));
    site.assert_nothing_is_left();
}
