//! Users' own images, root in VMs, and hosts without a bridge.

use serde_json::json;
use topcluster_control::{Config, ImagePolicy, Outcome, Permission};
use topcluster_engine::{HostId, Placement};
use topcluster_model::{InstallMethod, Obtained};
use topcluster_simulation::Work;

use crate::fixtures::*;
use crate::harness::Harness;

fn image(digit: &str) -> String {
    format!("docker://tool@sha256:{}", digit.repeat(64))
}

#[test]
fn a_hundred_jobs_that_start_together_convert_once_and_other_hosts_copy() {
    let mut site = Harness::new(config(), [(); 10].map(|()| host(10)));
    let jobs = Vec::from_iter((0..100).map(|_| site.submit(job().of_image(&image("1")))));
    jobs.into_iter().for_each(|id| _ = site.succeed(id));
    assert_eq!((site.count("Convert"), site.count("Copy")), (1, 9));
}

#[test]
fn another_user_gets_neither_the_converted_image_nor_its_vm() {
    let mut shared = host(1);
    shared.facts.images.iter_mut().for_each(|image| image.shared = true);
    let mut site = Harness::new(config(), [shared]);
    let mut start = |owner| obtained(&site.run(job().by(owner).of_image(&image("1"))))[0];
    let starts = ["alice", "alice", "bob"].map(&mut start);
    assert_eq!(starts, [Obtained::Cold, Obtained::Paused, Obtained::Cold].map(Some));
    assert_eq!((site.count("Convert"), site.count("Copy")), (2, 0));
}

#[test]
fn a_tag_is_fixed_once_for_all_nodes_members_and_attempts() {
    let mut site = Harness::new(config(), [(); 4].map(|()| host(1)));
    site.stall(is_run);
    let id = site.send(&batch("--image=docker://moving --nodes=2 --array=1-3", ""));
    let (host, node) = site.reach_work(is_run);
    site.fail(host, node, true);
    site.stall(|_| false);
    site.unstall();
    site.settle();
    assert_eq!(site.detail(id), "3 of 3 members completed");
    assert_eq!(site.count("Convert"), 1);
}

#[test]
fn a_waiting_job_takes_over_a_conversion_that_is_broken_off() {
    let mut site = Harness::new(config(), [host(1), host(1)]);
    site.stall(|work| matches!(work, Work::Convert(_)));
    let [first, second] = [(); 2].map(|()| site.submit(job().of_image(&image("1"))));
    let (host, node) = site.reach_work(|work| matches!(work, Work::Convert(_)));
    site.wait(secs(5));
    assert_eq!([site.detail(first), site.detail(second)], ["getting its image"; 2]);
    site.stall(|_| false);
    site.fail(host, node, false);
    let outcomes = [site.outcome(first), site.outcome(second)];
    assert_eq!(outcomes.iter().filter(|it| matches!(it, Outcome::Failed(_))).count(), 1);
    assert_eq!(site.count("Convert"), 2);
}

#[test]
fn a_full_cache_gives_up_the_image_that_is_asked_for_least_and_its_vms() {
    let mut config = config();
    config.pool.images_mib = 2000;
    let mut site = Harness::new(config, [host(1)]);
    ["1", "1", "1", "2", "3"].map(image).iter().for_each(|it| _ = site.run(job().of_image(it)));
    site.settle();
    let last_digit = |digest: &str| digest.chars().last().unwrap();
    let kept = site.hosts[0].own_images.keys().map(|key| last_digit(&key.digest));
    assert_eq!(String::from_iter(kept), "13");
    let resting =
        site.engine().vms().map(|vm| last_digit(&vm.kind.own_image.as_ref().unwrap().digest));
    assert_eq!(String::from_iter(resting), "13");
}

#[test]
fn roots_vm_is_new_direct_and_never_pooled_and_its_builds_are_not_kept() {
    let mut site = Harness::new(config(), [host(1)]);
    site.run(registered_job());
    let rooted = site.run(registered_job().with(app("mpi", 100)).rooted());
    assert_eq!(
        (obtained(&rooted), methods(&rooted)),
        (vec![Some(Obtained::Cold)], vec![InstallMethod::Build])
    );
    assert_eq!((site.count("Enrol"), site.engine().vms().count()), (1, 1));
}

#[test]
fn root_that_stops_its_vm_fails_once_and_closes_no_host() {
    let mut site = Harness::new(config(), [host(1)]);
    site.stall(is_run);
    for _ in 0..4 {
        let id = site.submit(vm_job().rooted());
        let (host, _) = site.reach_work(is_run);
        let vm = site.nodes(id)[0].vm.unwrap();
        site.crash_vm(host, vm);
        assert_eq!(site.outcome(id), Outcome::Failed("its VM on host0 stopped: it crashed".into()));
    }
    assert_eq!(site.engine().host(HostId(0)).health.set_aside, []);
}

#[test]
fn admins_limit_images_and_root_to_groups_and_registries() {
    let images = ImagePolicy {
        root: Permission::Groups(vec!["wheel".into()]),
        registries: Some(vec!["quay.io/physics".into()]),
        ..ImagePolicy::default()
    };
    let mut site =
        Harness::with(Config { engine: config(), images, ..Config::default() }, [host(1)]);
    site.send(&json!({"image": "docker://quay.io/physics/root"}).to_string());
    for (request, cause) in [
        (json!({"image": "docker://quay.io/other/tool"}), "only from: quay.io/physics"),
        (json!({"image": "/tool.sif"}), "only from: quay.io/physics"),
        (json!({"executable": "id", "root": true}), "--root is for members of wheel"),
        (json!({"executable": "id", "save_image": "/a.tar"}), "needs --root"),
        (
            json!({"image": "docker://quay.io/physics/a", "gpus_per_node": 1}),
            "a GPU needs bare metal",
        ),
    ] {
        let refusal = site.try_send("alice", &request.to_string()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    let images = ImagePolicy { own_images: Permission::Everyone(false), ..ImagePolicy::default() };
    let mut site = Harness::with(Config { images, ..Config::default() }, [host(1)]);
    let refusal = site.try_send("alice", r#"{"image": "docker://a"}"#).unwrap_err();
    assert!(refusal.to_string().contains("--image is turned off"), "{refusal}");
}

#[test]
fn without_a_bridge_a_job_has_only_vms_and_nobody_else_can_be_promised_to_reach_them() {
    let mut hosts = [host(1), host_running(GUEST_OS, 1)];
    hosts.iter_mut().for_each(|host| host.facts.lacks_bridge = true);
    let mut site = Harness::new(config(), hosts);
    let mixed = site.run(vm_job().nodes(2, 1));
    let placements = Vec::from_iter(nodes(&mixed).iter().map(|node| node.placement));
    assert_eq!(placements, [Placement::HostRunsOtherOs, Placement::PrivateNetwork]);
    assert!(nodes(&mixed).iter().all(|node| node.vm.is_some()));
    let service = vm_job().in_vms().needing(|needs| needs.takes_connections = true);
    assert!(site.try_submit(service).unwrap_err().to_string().contains("hosts with a bridge"));
}

#[test]
fn an_array_keeps_its_owners_permission_and_a_rerun_is_judged_anew() {
    let images =
        ImagePolicy { root: Permission::Groups(vec!["wheel".into()]), ..ImagePolicy::default() };
    let mut site =
        Harness::with(Config { engine: config(), images, ..Config::default() }, [host(1)]);
    site.groups = vec!["wheel".into()];
    let array = site.try_send("alice", &batch("--root --array=1-3", "")).unwrap();
    site.settle();
    assert_eq!(site.detail(array), "3 of 3 members completed");

    let single = site.try_send("alice", &batch("--root", "")).unwrap();
    site.behaviour.failing.insert(single);
    site.outcome(single);
    let refusal = site.try_rerun(single, false).unwrap_err().to_string();
    assert!(refusal.contains("--root is for members of wheel"), "{refusal}");
}
