//! Each case is one script, run by plain `sbatch` and then by us on bare metal and in VMs. All must
//! leave the same files, exit status, variables, allocation and accounting.
//!
//! `TOPCLUSTER_CASES=a,b` picks cases by the start of their names, and
//! `TOPCLUSTER_WAYS=BareMetal,Direct` the ways in which we run them.

mod case;
mod observation;
mod options;
mod runtime;

use topcluster_integration_tests::{Sandbox, wait_until};

use self::case::{Case, Way};
use self::observation::Observation;

const TABLES: &[&[Case]] = &[runtime::CASES];

#[test]
fn common_scripts_do_what_they_do_under_sbatch() {
    compare(
        all().filter(|case| case.is_short),
        |_| (),
        &[Way::BareMetal, Way::Direct, Way::PluginVm],
    );
}

#[test]
#[ignore = "long"]
fn every_script_does_what_it_does_under_sbatch() {
    compare(all(), |_| (), &[Way::BareMetal, Way::Direct, Way::Registered]);
}

#[test]
#[ignore = "long"]
fn through_the_plugin_every_script_does_what_it_does_without() {
    compare(all(), |_| (), &[Way::PluginBareMetal, Way::PluginVm]);
}

fn all() -> impl Iterator<Item = &'static Case> {
    TABLES.iter().copied().flatten()
}

/// `equip` adds to the site what these cases need.
fn compare(cases: impl Iterator<Item = &'static Case>, equip: fn(&Sandbox), ways: &[Way]) {
    let picked = std::env::var("TOPCLUSTER_CASES").unwrap_or_default();
    let is_picked = |case: &&Case| picked.split(',').any(|start| case.name.starts_with(start));
    let cases = Vec::from_iter(cases.filter(is_picked));
    assert!(!cases.is_empty(), "no case's name starts with {picked}");

    let named = std::env::var("TOPCLUSTER_WAYS").ok();
    let is_named = |way: &Way| {
        named.as_ref().is_none_or(|it| it.split(',').any(|name| name == format!("{way:?}")))
    };
    let ways = Vec::from_iter(ways.iter().copied().filter(is_named));
    assert!(!ways.is_empty(), "there is no way among {named:?}");

    let site = Sandbox::up(&["--realistic"]);
    add_gpus(&site);
    equip(&site);
    let observe = |way| Vec::from_iter(cases.iter().map(|case| Observation::of(&site, case, way)));
    let (plain, ours) = std::thread::scope(|scope| {
        let ours = Vec::from_iter(ways.iter().map(|way| scope.spawn(|| observe(*way))));
        (observe(Way::Sbatch), Vec::from_iter(ours.into_iter().map(|it| it.join().unwrap())))
    });
    let mut report = String::new();
    for (index, case) in cases.iter().enumerate() {
        let faults = ways
            .iter()
            .zip(&ours)
            .map(|(way, ours)| (*way, ours[index].differences(&plain[index], case, *way)));
        for (way, fault) in faults.chain([(Way::Sbatch, plain[index].lacks(case))]) {
            if !fault.is_empty() {
                report += &format!("--- {}, {way:?}\n{}\n", case.name, fault.join("\n"));
            }
        }
    }
    assert!(report.is_empty(), "- is under sbatch, and + is ours\n{report}");
    site.assert_nothing_is_left();
}

/// Two on each host, which are devices that do nothing.
fn add_gpus(site: &Sandbox) {
    site.root().sh("mknod /home/gpu0 c 1 3; mknod /home/gpu1 c 1 5");
    let slurm = site.dir().join("etc/slurm");
    let settings = std::fs::read_to_string(slurm.join("slurm.conf")).unwrap();
    let settings = settings.replace(" RealMemory=", " Gres=gpu:2 RealMemory=") + "GresTypes=gpu\n";
    std::fs::write(slurm.join("slurm.conf"), settings).unwrap();
    let devices = "NodeName=host[1-2] Name=gpu File=/home/gpu[0-1]\n";
    std::fs::write(slurm.join("gres.conf"), devices).unwrap();
    for daemon in ["slurmctld", "host1-slurmd", "host2-slurmd"] {
        site.kill(daemon);
        site.revive(daemon);
    }
    let states = ["sinfo", "--noheader", "--partition=batch", "--format=%G %t"];
    wait_until("the hosts' GPUs", || site.root().run(&states).stdout == "gpu:2 idle\n");
}
