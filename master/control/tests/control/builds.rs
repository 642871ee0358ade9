//! An application is built once, on a node that no payload could have altered.

use topcluster_control::{Command, Outcome};
use topcluster_engine::{App, Demand, HostId, Node};
use topcluster_model::InstallMethod::{Build, BuildAndKeep, Unpack};

use crate::fixtures::*;
use crate::harness::{Harness, Phase};

fn blast(demand: Demand) -> Demand {
    demand.with(app("blast", 100))
}

#[test]
fn one_node_builds_and_the_others_wait_and_unpack() {
    for demand in [job(), vm_job()] {
        let mut site = Harness::new(config(), [host(1), host(1), host(1)]);
        assert_eq!(methods(&site.run(blast(demand).nodes(3, 1))), [BuildAndKeep, Unpack, Unpack]);
        site.drain();
    }
}

#[test]
fn nodes_install_system_packages_side_by_side() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    let packages = App { unprivileged_platforms: Vec::new(), ..app("packages", 100) };
    site.stall(is_install);
    let id = site.submit(vm_job().with(packages).nodes(2, 1));
    site.run_until(|site| site.nodes(id).iter().filter_map(Node::installing).count() == 2);
    site.drain();
    assert_eq!(methods(&site.job(id)), [BuildAndKeep, Build]);
}

#[test]
fn two_jobs_on_one_host_install_once() {
    let mut config = config();
    config.keeps_builds = false;
    let mut site = Harness::new(config, [host(2)]);
    let jobs = [(); 2].map(|()| site.submit(blast(job())));
    assert_eq!(jobs.map(|id| methods(&site.succeed(id))), [vec![Build], vec![]]);
}

#[test]
fn a_waiter_takes_over_from_a_builder_that_fails() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    let [first, second] = [(); 2].map(|()| site.submit(blast(job())));
    site.run_until(|site| site.engine().activity().blocked_nodes == 1);
    let (host, node) = site.reach_work(is_install);
    site.fail(host, node, false);
    assert_eq!(site.outcome(first), Outcome::Failed("it broke".into()));
    assert_eq!(methods(&site.succeed(second)), [BuildAndKeep]);
    site.drain();
}

#[test]
fn nobody_waits_for_a_builder_that_is_out_of_reach() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    let [first, second] = [(); 2].map(|()| site.submit(blast(job())));
    site.run_until(|site| site.engine().activity().blocked_nodes == 1);
    site.disconnect(HostId(0));
    assert_eq!(methods(&site.succeed(second)), [Build]);
    assert_eq!(site.phase(first), Phase::Preparing);
    site.drain();
}

#[test]
fn nodes_build_side_by_side_once_a_build_was_not_kept() {
    let mut site = Harness::new(config(), [host(1), host(1), host(1)]);
    site.hosts[0].stores_builds = false;
    assert_eq!(methods(&site.run(blast(job()).nodes(3, 1))), [BuildAndKeep, BuildAndKeep, Build]);
}

#[test]
fn a_build_from_a_used_vm_is_not_kept() {
    let mut site = Harness::new(config(), [host(1)]);
    site.run(vm_job());
    assert_eq!(methods(&site.run(blast(vm_job()))), [Build]);
    assert_eq!(site.engine().builds().count(), 0);
}

#[test]
fn a_build_serves_only_the_same_system_and_processor() {
    let mut other = host(1);
    other.facts.microarchitecture = "x86-64-v2".into();
    let mut site = Harness::new(config(), [host(1), other]);
    for demand in [job().at("host0"), job().at("host1"), vm_job().at("host0")] {
        assert_eq!(methods(&site.run(blast(demand))), [BuildAndKeep]);
    }
}

#[test]
fn a_forgotten_build_is_made_again() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    site.run(blast(job()).at("host0"));
    let build = site.engine().builds().next().unwrap().clone();
    site.tell(Command::BuildLost(build));
    assert_eq!(methods(&site.run(blast(job()).at("host1"))), [BuildAndKeep]);
}
