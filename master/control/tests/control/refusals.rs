//! A job that could never run is refused with the cause and with what the site offers.

use topcluster_engine::Demand;
use topcluster_model::{NodeKind, Shape};

use crate::fixtures::*;
use crate::harness::Harness;

fn refusal(demand: Demand) -> String {
    let mut site = Harness::new(config(), [host(2), host(4)]);
    let text = site.try_submit(demand).unwrap_err().to_string();
    assert_eq!(site.engine().activity(), Default::default());
    text
}

#[test]
fn an_empty_site_refuses_every_job() {
    let refusal = Harness::new(config(), []).try_submit(job());
    assert_eq!(refusal.unwrap_err().to_string(), "no host has joined this site yet");
}

#[test]
fn an_unknown_name_is_refused_with_the_known_ones() {
    assert_eq!(
        refusal(job().needing(|needs| needs.queue = Some("gpu".into()))),
        "there is no queue `gpu`; the site offers batch"
    );
    assert_eq!(
        refusal(job().at("far")),
        "none of the named hosts is in the job's queue; the site offers host0, host1"
    );
    assert_eq!(
        refusal(job().needing(|needs| needs.architecture = Some("sparc".into()))),
        "no host has the architecture `sparc`; the site offers x86_64"
    );
    assert_eq!(
        refusal(job().on("plan9")),
        "no host or image runs `plan9`; the site offers debian-12, debian-13"
    );
}

#[test]
fn a_large_site_names_only_some_of_its_hosts() {
    let mut site = Harness::new(config(), (0..25).map(|_| host(1)));
    assert!(site.try_submit(job().at("far")).unwrap_err().to_string().ends_with(" and 5 more"));
}

#[test]
fn a_system_that_only_images_have_is_refused_on_physical_nodes() {
    assert_eq!(
        refusal(vm_job().needing(|needs| needs.node_kind = Some(NodeKind::Physical))),
        "no physical node can run this job; on physical nodes the site offers debian-12"
    );
}

#[test]
fn an_application_that_cannot_be_installed_is_refused_with_the_reason() {
    let mut old = app("blast", 1);
    old.platforms.truncate(1);
    old.unprivileged_platforms.clear();
    assert_eq!(
        refusal(vm_job().with(old.clone())),
        "`blast/1` cannot be installed on that system; it is offered on debian-12"
    );
    assert_eq!(
        refusal(job().with(old).needing(|needs| needs.node_kind = Some(NodeKind::Physical))),
        "`blast/1` is on no suitable host, and neither a build account nor a VM can install it for this job"
    );
}

#[test]
fn too_large_a_job_is_refused_with_the_most_that_fits() {
    assert_eq!(
        refusal(job().nodes(1, 5)),
        "5 cores on one node are more than any suitable host has; the most is 4"
    );
    assert_eq!(
        refusal(job().nodes(2, 3)),
        "2 nodes are more than the site has for this job; the most is 1"
    );
    assert_eq!(
        refusal(job().shaped(Shape::Cores(u32::MAX))),
        "4294967295 cores are more than the site has for this job; the most is 6"
    );
    assert_eq!(
        refusal(Demand { memory_mib: Some(16_001), ..job() }),
        "16001 MiB of memory are more than any suitable host has; the most is 16000 MiB"
    );
    assert_eq!(
        refusal(Demand { wall_time: Some(secs(7201)), ..job() }),
        "a wall time of 7201 s is more than the 7200 s that queue `batch` allows"
    );
}

#[test]
fn a_job_without_cores_is_refused() {
    for demand in [job().nodes(0, 1), job().nodes(1, 0), job().shaped(Shape::Cores(0))] {
        assert_eq!(refusal(demand), "a job needs at least one core");
    }
}

#[test]
fn a_restricted_image_is_refused_to_others_with_its_groups() {
    let mut agent = host(2);
    agent.facts.images.iter_mut().for_each(|image| image.groups = vec!["a".into(), "b".into()]);
    let mut site = Harness::new(config(), [agent]);
    let member_of =
        |group: &str| job().on("debian-13").needing(|it| it.groups = vec![group.into()]);
    let refusal = site.try_submit(member_of("c")).unwrap_err().to_string();
    assert_eq!(refusal, "the images that could run this job are for members of a, b");
    site.try_submit(member_of("b")).unwrap();
}
