use std::time::Duration;

use topcluster_model::JobId;
use topcluster_model::service::Usage;
use topcluster_services::NodeJob;
use topcluster_services::views::{ServiceState, ServiceStatus};

use crate::site::World;
use crate::{rate, service};

/// A node serves 50 requests a second.
const SHOP: &str = "name = 'shop'
    traffic = { url = 'http://balancer/rate', interval = '1s' }
    nodes = { min = 3, max = 6, wall_time = '1h', lead_time = '2m', shrink_after = '5m' }
    [[component]]
    name = 'web'
    command = 'serve'
    rate_in = 10
    load = 10
    calls = ['db']
    [[component]]
    name = 'db'
    command = 'store'
    rate_in = 10
    load = 10";

fn running(file: &str, hosts: usize) -> World {
    let mut world = World::new(file, hosts);
    world.run(60);
    world
}

/// The instances of a component that a load balancer is told of.
fn published(status: &ServiceStatus, component: &str) -> u32 {
    status.endpoints[component].iter().map(|endpoint| endpoint.weight).sum()
}

#[test]
fn nodes_start_on_different_hosts_each_with_every_component() {
    let world = running(SHOP, 3);
    let status = world.status();
    assert_eq!((status.state, &*world.hosts()), (ServiceState::Available, "h1 h2 h3"));
    assert!(status.endpoints.values().all(|endpoints| endpoints.len() == 3), "{status:?}");
    assert_eq!(world.cluster.jobs.len(), 3);
}

#[test]
fn lost_nodes_are_unpublished_at_once_and_replaced() {
    let mut world = running(SHOP, 3);
    [0, 1].into_iter().for_each(|id| world.cluster.end(JobId(id), "its host failed"));
    world.run(1);
    let status = world.status();
    assert_eq!((status.state, published(&status, "web")), (ServiceState::Degraded, 1));
    world.run(30);
    assert_eq!(world.hosts(), "h1 h2 h3");
}

#[test]
fn a_node_shares_a_host_only_until_another_has_room() {
    let mut world = World::new(SHOP, 3);
    world.cluster.hosts.insert("h3".into(), 0);
    world.run(300);
    assert_eq!(world.hosts(), "h1 h1 h2");
    world.cluster.hosts.insert("h3".into(), 1);
    world.run_checking(120, |status| assert_eq!(status.state, ServiceState::Available));
    assert_eq!((&*world.hosts(), world.status().nodes.len()), ("h1 h2 h3", 3));
}

#[test]
fn a_request_for_a_host_that_goes_down_is_made_again_for_another() {
    let mut world = World::new(SHOP, 3);
    world.cluster.hosts.insert("h3".into(), 0);
    world.run(3);
    world.cluster.hosts.remove("h3");
    world.cluster.hosts.insert("h4".into(), 1);
    world.run(26);
    assert_eq!(world.hosts(), "h1 h2 h4");
}

#[test]
fn a_node_moves_off_a_drained_host_once_its_replacement_serves() {
    let mut world = running(SHOP, 4);
    world.cluster.hosts.remove("h1");
    let (host, since) = ("h1".into(), world.now - Duration::from_secs(60));
    world.cluster.jobs[0].state = NodeJob::Placed { host, since, is_drained: true };
    world.run_checking(60, |status| assert!(published(status, "web") >= 3));
    assert_eq!((&*world.hosts(), world.status().nodes.len()), ("h2 h3 h4", 3));
}

#[test]
fn nodes_are_replaced_before_their_wall_time_with_no_loss_of_capacity() {
    let mut world = World::new(SHOP, 3);
    world.hit_rate = Ok(120.0);
    world.run(900);
    world.run_checking(2 * 3600, |status| {
        assert!(published(status, "web") >= 12 && published(status, "db") >= 12, "{status:#?}");
        assert!(status.nodes.iter().all(|node| node.seconds_left != Some(0)), "{status:#?}");
    });
    assert_eq!((&*world.hosts(), world.cluster.jobs.len() >= 9), ("h1 h2 h3", true));
}

#[test]
fn it_grows_at_once_and_shrinks_only_after_a_quiet_spell() {
    let mut world = running(SHOP, 6);
    world.hit_rate = Ok(900.0);
    world.run(30);
    assert_eq!(world.hosts(), "h1 h2 h3 h4 h5 h6");
    assert!(world.status().notes[0].starts_with("`max` allows 6 nodes, which serve 300 of"));
    world.hit_rate = Ok(1.0);
    world.run(290);
    assert_eq!(world.status().nodes.len(), 6);
    world.run(400);
    assert_eq!((world.status().nodes.len(), published(&world.status(), "web")), (3, 3));
    assert!(world.cluster.jobs.iter().all(|job| !job.was_cancelled));
}

#[test]
fn a_rate_from_scale_overrides_the_url_until_it_is_withdrawn() {
    let mut world = running(SHOP, 6);
    world.deployment.scale(Some(rate(240.0)));
    world.run(30);
    assert_eq!((world.status().nodes.len(), published(&world.status(), "db")), (5, 24));
    world.deployment.scale(None);
    world.run(40);
    assert_eq!(world.status().nodes.len(), 3);
}

#[test]
fn the_last_rate_stands_while_the_url_fails_or_gives_nonsense() {
    let mut world = World::new(SHOP, 6);
    world.hit_rate = Ok(200.0);
    world.run(100);
    for reading in [Err("connection\nrefused".into()), Ok(f64::NAN), Ok(-1.0)] {
        world.hit_rate = reading;
        world.run(400);
        let status = world.status();
        assert_eq!((status.hit_rate.planned, status.nodes.len()), (200.0, 4));
        assert!(status.notes[0].starts_with("the hit rate is not known: "), "{status:?}");
        assert!(!status.notes[0].contains('\n'));
    }
}

#[test]
fn a_restart_of_the_master_changes_nothing() {
    let mut world = World::new(SHOP, 6);
    world.hit_rate = Ok(200.0);
    world.run(100);
    let (before, jobs) = (world.status().endpoints, world.cluster.jobs.len());
    world.restart_master(Duration::from_secs(600));
    assert_eq!(world.status().endpoints, before);
    world.hit_rate = Ok(0.0);
    world.run_checking(60, |status| assert_eq!(status.endpoints, before));
    assert_eq!(world.cluster.jobs.len(), jobs);
}

#[test]
fn a_silent_node_is_replaced_but_silence_everywhere_unpublishes_nothing() {
    let mut world = running(SHOP, 4);
    world.cluster.jobs[0].is_cut_off = true;
    world.run(20);
    assert_eq!(published(&world.status(), "web"), 2);
    world.run(30);
    assert!(world.cluster.jobs[0].was_cancelled);

    world.cluster.hosts.clear();
    world.cluster.jobs.iter_mut().for_each(|job| job.is_cut_off = true);
    world.run_checking(1800, |status| assert!(published(status, "web") > 0));
    assert_eq!(published(&world.status(), "web"), 3);
    world.cluster.jobs.iter_mut().for_each(|job| job.is_cut_off = false);
    world.run(5);
    assert_eq!((world.status().state, world.status().nodes.len()), (ServiceState::Available, 3));
}

#[test]
fn a_draining_node_is_taken_back_when_the_others_fail() {
    let mut world = World::new(SHOP, 4);
    world.deployment.scale(Some(rate(200.0)));
    world.run(60);
    world.deployment.scale(None);
    world.run(10);
    let kept = world.status().endpoints["web"].clone();
    assert_eq!((kept.len(), world.status().nodes.len()), (3, 4));
    kept.iter().for_each(|endpoint| world.cluster.end(endpoint.job, "its host failed"));
    world.run(1);
    assert_eq!(world.status().endpoints["web"].len(), 1);
}

#[test]
fn a_new_command_replaces_the_nodes_and_a_new_limit_does_not() {
    let mut world = running(SHOP, 4);
    world.deployment.update(service(&SHOP.replace("min = 3", "min = 4")), false);
    world.run(60);
    assert_eq!((world.cluster.jobs.len(), &*world.hosts()), (4, "h1 h2 h3 h4"));

    world.deployment.update(service(&SHOP.replace("'db'", "'store'")), false);
    world.run_checking(120, |status| assert!(published(status, "web") >= 3));
    let status = world.status();
    assert_eq!(Vec::from_iter(status.endpoints.keys()), ["store", "web"]);
    assert_eq!((status.state, status.nodes[0].job), (ServiceState::Available, JobId(4)));
}

#[test]
fn a_file_whose_components_do_not_start_leaves_the_old_nodes_serving() {
    let mut world = running(SHOP, 3);
    let before = world.status().endpoints;
    world.deployment.update(service(&SHOP.replace("'store'", "'false'")), false);
    world.run_checking(250, |status| {
        assert_eq!((status.state, &status.endpoints), (ServiceState::Updating, &before));
    });
    assert!(world.status().setback.unwrap().ends_with("did not all start"));
}

#[test]
fn jobs_that_keep_failing_are_tried_ever_less_often() {
    let mut world = World::new(SHOP, 3);
    for _ in 0..1800 {
        world.run(1);
        world.deployment.jobs().for_each(|id| world.cluster.end(id, "no such account"));
    }
    let status = world.status();
    assert!((10..40).contains(&world.cluster.jobs.len()), "{}", world.cluster.jobs.len());
    assert_eq!(status.state, ServiceState::Unavailable);
    assert!(status.setback.unwrap().ends_with("ended: no such account"));
}

#[test]
fn measured_loads_size_the_service_and_never_take_a_component_off_a_node() {
    let mut world = World::new(&SHOP.replace("load = 10", ""), 6);
    world.hit_rate = Ok(50.0);
    world.usage = Some(Usage { busy_cores: 0.05, ..Usage::default() });
    world.run(60);
    assert_eq!(world.status().nodes.len(), 3);
    world.usage = Some(Usage { busy_cores: 0.4, memory_mib: 512.0, network_mbit: 0.0 });
    world.run(60);
    let status = world.status();
    let components = || status.nodes.iter().flat_map(|node| &node.components);
    assert_eq!(Vec::from_iter(components().map(|it| it.healthy)), [1; 10], "{status:#?}");
}

#[test]
fn a_node_that_cannot_hold_a_component_sends_its_calls_to_one_that_does() {
    let world = running(&SHOP.replace("load = 10", "load = 60").replace("min = 3", "min = 2"), 2);
    let assignments = world.cluster.jobs.iter().filter_map(|job| job.assignment.as_ref());
    let caller = assignments.map(|it| &it.components).find(|it| it[0].instances == 1).unwrap();
    assert_eq!(caller[1].instances, 0);
    assert_eq!(caller[1].peers, [(world.status().endpoints["db"][0].address, 1.0)]);
}

#[test]
fn stopping_unpublishes_first_and_ends_the_nodes_after_the_drain() {
    let mut world = running(SHOP, 3);
    world.deployment.stop();
    world.run(29);
    assert_eq!((published(&world.status(), "web"), world.status().nodes.len()), (0, 3));
    world.run(4);
    assert!(world.deployment.has_stopped());
    assert_eq!(world.cluster.jobs.len(), 3);
}
