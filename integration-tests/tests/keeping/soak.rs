//! Many real jobs, of which a site must keep nothing. `TOPCLUSTER_SOAK=JOBS` sets how many.

use std::collections::BTreeMap;

use topcluster_integration_tests::{Jsdl, Sandbox, Shell, wait_until};

/// The store's caches fill during the first thousand.
const USUAL_JOBS: usize = 2000;
const ROUNDS: usize = 6;
/// One user's batch: some jobs are in VMs, some fail, and one is given to Slurm itself.
const BATCH: usize = 20;
/// What grew steadily would be half as large again in the last third as in the middle one.
const MOST_GROWTH: f64 = 1.15;

fn submit_batch(user: &Shell) {
    user.sh("for n in $(seq 14); do topcluster submit plain.jsdl; done
        topcluster submit job.sh
        topcluster submit job.sh --app greeter
        topcluster submit failing.jsdl
        topcluster submit vm.jsdl
        topcluster submit vm-app.jsdl
        sbatch -o /dev/null --app greeter --wrap greeter");
}

fn write_documents(user: &Shell) {
    user.write("job.sh", "#!/bin/sh\n#SBATCH -o /dev/null\ntrue\n");
    for (name, document) in [
        ("plain", Jsdl::sh("seq 1000")),
        ("failing", Jsdl::sh("echo no >&2; exit 3")),
        ("vm", Jsdl::sh("seq 1000").in_direct_vm()),
        ("vm-app", Jsdl::sh("greeter").app("greeter").in_direct_vm()),
    ] {
        user.write(&format!("{name}.jsdl"), document.to_string());
    }
}

/// Each figure has beside it how much it may grow in any case, since it moves in steps.
fn measure(root: &Shell) -> BTreeMap<String, (u64, u64)> {
    let number = |script: &str| root.sh(script).trim().parse::<u64>().unwrap();
    let mut figures = BTreeMap::new();
    for daemon in ["master", "host1-agent", "host2-agent"] {
        let process = format!("/proc/$(cat /run/sandbox/{daemon}.pid)");
        let memory = number(&format!("awk '/^RssAnon/ {{ print $2 }}' {process}/status"));
        figures.insert(format!("{daemon}: KiB of memory"), (memory, 4096));
        figures.insert(
            format!("{daemon}: open files"),
            (number(&format!("ls {process}/fd | wc -l")), 4),
        );
    }
    for (name, paths) in [
        ("master", "/var/lib/topcluster"),
        ("hosts", "/var/lib/topcluster-host /var/log/libvirt/qemu"),
    ] {
        let disk = number(&format!("du -kcs {paths} | tail -n 1 | cut -f 1"));
        figures.insert(format!("{name}: KiB on disk"), (disk, 2048));
        figures.insert(
            format!("{name}: files on disk"),
            (number(&format!("find {paths} | wc -l")), 2),
        );
    }
    figures
}

/// The sum of the metrics that begin with `name`.
fn metric(root: &Shell, name: &str) -> usize {
    let metrics =
        root.sh("curl -sS --unix-socket /run/topcluster/master.sock http://localhost/metrics");
    let counts = metrics.lines().filter(|line| line.starts_with(name));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

#[test]
#[ignore = "long"]
fn memory_open_files_and_disk_level_off_under_real_jobs() {
    let options = "--hosts 2 --set jobs.keep=3s --set pool.warms_itself=false";
    let site = Sandbox::up(&Vec::from_iter(options.split(' ')));
    site.add_example_app("greeter/1.0");
    let (users, root) = ([site.alice(), site.user("bob")], site.root());
    users.iter().for_each(write_documents);
    let ended = || metric(&root, "topcluster_jobs_ended_total");
    let jobs = std::env::var("TOPCLUSTER_SOAK").map_or(USUAL_JOBS, |jobs| jobs.parse().unwrap());
    let (mut rounds, mut batches) = (Vec::new(), 0);
    for round in 1..=ROUNDS {
        while batches * BATCH < jobs * round / ROUNDS {
            submit_batch(&users[batches % users.len()]);
            batches += 1;
            wait_until("room for a batch", || ended() + BATCH >= batches * BATCH);
        }
        wait_until("the jobs to end", || ended() == batches * BATCH);
        // The next round needs new VMs, whose remains must go too.
        for vm in root.json(&["cache"]).as_array().unwrap() {
            root.json(&["cache", "evict", vm["name"].as_str().unwrap()]);
        }
        wait_until("the jobs and the VMs to be forgotten", || {
            root.sh("find /var/lib/topcluster/logs /var/lib/topcluster-host/*/vms -mindepth 1")
                .is_empty()
        });
        rounds.push(measure(&root));
    }
    for name in rounds[0].keys() {
        println!("{name}: {:?}", Vec::from_iter(rounds.iter().map(|round| round[name].0)));
    }
    let completed = metric(&root, r#"topcluster_jobs_ended_total{state="completed"}"#);
    println!("{completed} of {} jobs completed, and {} ran in VMs", ended(), 2 * batches);
    assert_eq!(completed, batches * (BATCH - 1));
    for (name, (_, step)) in &rounds[0] {
        let most = |third: usize| {
            let rounds = rounds.chunks(ROUNDS / 3).nth(third).unwrap();
            rounds.iter().map(|round| round[name].0).max().unwrap() as f64
        };
        let allowed = (most(1) * MOST_GROWTH).max(most(1) + *step as f64);
        assert!(most(2) <= allowed, "{name}: from {} to {}", most(1), most(2));
    }
    site.assert_nothing_is_left();
}
