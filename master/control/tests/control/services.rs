//! Services, whose nodes are jobs that the master submits and replaces by itself.

use topcluster_control::{Command, Outcome, ServiceKey};
use topcluster_engine::HostId;
use topcluster_model::service::{MeterFailure, Usage};
use topcluster_model::{JobEnd, JobId};
use topcluster_services::views::{NodeState, ServiceState, ServiceStatus};
use topcluster_simulation::Work;

use crate::fixtures::*;
use crate::harness::{Harness, submitter};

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

fn key() -> ServiceKey {
    ServiceKey { owner: "alice".into(), name: "shop".into() }
}

/// Each host has room for four nodes.
fn deployed(file: &str, hosts: usize) -> Harness {
    let mut site = Harness::new(config(), (0..hosts).map(|_| host(4)));
    site.behaviour.hit_rate = Some(Ok(0.0));
    site.tell(Command::Deploy(submitter("alice"), service(file)));
    site
}

impl Harness {
    fn status(&self) -> ServiceStatus {
        self.control().service_statuses(None).remove(0)
    }

    fn wait_checking(&mut self, seconds: u64, check: impl Fn(&ServiceStatus)) {
        for _ in 0..seconds {
            self.wait(secs(1));
            check(&self.status());
        }
    }

    /// The hosts of the nodes that serve, sorted.
    fn serving(&self) -> String {
        let nodes = self.status().nodes.into_iter().filter(|node| node.state == NodeState::Serving);
        let mut hosts = Vec::from_iter(nodes.filter_map(|node| node.host));
        hosts.sort();
        hosts.join(" ")
    }

    fn lose(&mut self, node: JobId) {
        let allocation = self.allocation(node).id;
        self.end_placeholder(allocation, JobEnd::NodeFailed);
    }
}

fn running(file: &str, hosts: usize) -> Harness {
    let mut site = deployed(file, hosts);
    site.wait(secs(60));
    site
}

/// The instances of a component that a load balancer is told of.
fn published(status: &ServiceStatus, component: &str) -> u32 {
    status.endpoints[component].iter().map(|endpoint| endpoint.weight).sum()
}

#[test]
fn nodes_start_on_different_hosts_each_with_every_component() {
    let site = running(SHOP, 3);
    let status = site.status();
    assert_eq!((status.state, &*site.serving()), (ServiceState::Available, "host0 host1 host2"));
    assert!(status.endpoints.values().all(|endpoints| endpoints.len() == 3), "{status:?}");
    assert_eq!(site.count("Submit"), 3);
}

#[test]
fn lost_nodes_are_unpublished_at_once_and_replaced() {
    let mut site = running(SHOP, 3);
    [1, 2].into_iter().for_each(|id| site.lose(JobId(id)));
    site.wait(secs(1));
    let status = site.status();
    assert_eq!((status.state, published(&status, "web")), (ServiceState::Degraded, 1));
    site.wait(secs(30));
    assert_eq!(site.serving(), "host0 host1 host2");
}

#[test]
fn a_node_shares_a_host_only_until_another_has_room() {
    let mut site = deployed(SHOP, 3);
    site.scheduler.set_up(HostId(2), false);
    site.wait(secs(300));
    assert_eq!(site.serving(), "host0 host0 host1");
    site.scheduler.set_up(HostId(2), true);
    site.wait_checking(120, |status| assert_eq!(status.state, ServiceState::Available));
    assert_eq!((&*site.serving(), site.status().nodes.len()), ("host0 host1 host2", 3));
}

#[test]
fn a_request_for_a_host_that_goes_down_is_made_again_for_another() {
    let mut site = deployed(SHOP, 4);
    site.scheduler.set_up(HostId(2), false);
    site.disconnect(HostId(3));
    site.wait(secs(3));
    site.disconnect(HostId(2));
    site.connect(HostId(3));
    site.wait(secs(26));
    assert_eq!(site.serving(), "host0 host1 host3");
}

#[test]
fn a_node_moves_off_a_drained_host_once_its_replacement_serves() {
    let mut site = running(SHOP, 4);
    site.tell(Command::Drain {
        host: "host0".into(),
        reason: Some("fan".into()),
        moves_jobs: false,
    });
    site.wait_checking(60, |status| assert!(published(status, "web") >= 3));
    assert_eq!((&*site.serving(), site.status().nodes.len()), ("host1 host2 host3", 3));
}

#[test]
fn nodes_are_replaced_before_their_wall_time_with_no_loss_of_capacity() {
    let mut site = deployed(SHOP, 3);
    site.behaviour.hit_rate = Some(Ok(120.0));
    site.wait(secs(900));
    site.wait_checking(2 * 3600, |status| {
        assert!(published(status, "web") >= 12 && published(status, "db") >= 12, "{status:#?}");
        assert!(status.nodes.iter().all(|node| node.seconds_left != Some(0)), "{status:#?}");
    });
    assert_eq!((&*site.serving(), site.count("Submit") >= 9), ("host0 host1 host2", true));
}

#[test]
fn it_grows_at_once_and_shrinks_only_after_a_quiet_spell() {
    let mut site = running(SHOP, 6);
    site.behaviour.hit_rate = Some(Ok(900.0));
    site.wait(secs(30));
    assert_eq!(site.serving(), "host0 host1 host2 host3 host4 host5");
    assert!(site.status().notes[0].starts_with("`max` allows 6 nodes, which serve 300 of"));
    site.behaviour.hit_rate = Some(Ok(1.0));
    site.wait(secs(290));
    assert_eq!(site.status().nodes.len(), 6);
    site.wait(secs(400));
    assert_eq!((site.status().nodes.len(), published(&site.status(), "web")), (3, 3));
    assert_eq!(site.count("Cancel"), 0);
}

#[test]
fn a_rate_from_scale_overrides_the_url_until_it_is_withdrawn() {
    let mut site = running(SHOP, 6);
    site.tell(Command::Scale(key(), 240.0.try_into().ok()));
    site.wait(secs(30));
    assert_eq!((site.status().nodes.len(), published(&site.status(), "db")), (5, 24));
    site.tell(Command::Scale(key(), None));
    site.wait(secs(40));
    assert_eq!(site.status().nodes.len(), 3);
}

#[test]
fn the_last_rate_stands_while_the_url_fails_or_gives_nonsense() {
    let mut site = deployed(SHOP, 6);
    site.behaviour.hit_rate = Some(Ok(200.0));
    site.wait(secs(100));
    for reading in [Err(MeterFailure("connection\nrefused".into())), Ok(f64::NAN), Ok(-1.0)] {
        site.behaviour.hit_rate = Some(reading);
        site.wait(secs(400));
        let status = site.status();
        assert_eq!((status.hit_rate.planned, status.nodes.len()), (200.0, 4));
        assert!(status.notes[0].starts_with("the hit rate is not known: "), "{status:?}");
        assert!(!status.notes[0].contains('\n'));
    }
}

#[test]
fn a_restart_of_the_master_changes_nothing() {
    let mut site = deployed(SHOP, 6);
    site.behaviour.hit_rate = Some(Ok(200.0));
    site.wait(secs(100));
    let (before, jobs) = (site.status().endpoints, site.count("Submit"));
    let later = site.now() + secs(600);
    // The old master's timers run, but nothing that they change is stored.
    site.advance_to(later);
    (*site).restart(false).unwrap();
    site.connect_all();
    assert_eq!(site.status().endpoints, before);
    site.behaviour.hit_rate = Some(Ok(0.0));
    site.wait_checking(60, |status| assert_eq!(status.endpoints, before));
    assert_eq!(site.count("Submit"), jobs);
}

#[test]
fn a_silent_node_is_replaced_but_silence_everywhere_unpublishes_nothing() {
    let mut site = running(SHOP, 4);
    site.behaviour.silent.insert(JobId(1));
    site.wait(secs(20));
    assert_eq!(published(&site.status(), "web"), 2);
    site.wait(secs(30));
    assert_eq!(site.entry(JobId(1)).outcome(), Some(&Outcome::Cancelled));

    site.scheduler.is_busy = true;
    site.stall(|work| matches!(work, Work::Observe));
    site.wait_checking(1800, |status| assert!(published(status, "web") > 0));
    assert_eq!(published(&site.status(), "web"), 3);
    site.stall(|_| false);
    site.wait(secs(5));
    assert_eq!((site.status().state, site.status().nodes.len()), (ServiceState::Available, 3));
}

#[test]
fn after_silence_everywhere_the_first_node_that_is_heard_costs_the_others_nothing() {
    let mut site = running(SHOP, 3);
    site.scheduler.is_busy = true;
    site.behaviour.silent.extend((1..=3).map(JobId));
    site.wait(secs(1800));
    for node in 1..=3 {
        site.behaviour.silent.remove(&JobId(node));
        site.wait(secs(10));
    }
    assert_eq!(site.serving(), "host0 host1 host2");
}

#[test]
fn a_draining_node_is_taken_back_when_the_others_fail() {
    let mut site = deployed(SHOP, 4);
    site.tell(Command::Scale(key(), 200.0.try_into().ok()));
    site.wait(secs(60));
    site.tell(Command::Scale(key(), None));
    site.wait(secs(10));
    let kept = site.status().endpoints["web"].clone();
    assert_eq!((kept.len(), site.status().nodes.len()), (3, 4));
    kept.iter().for_each(|endpoint| site.lose(endpoint.job));
    site.wait(secs(1));
    assert_eq!(site.status().endpoints["web"].len(), 1);
}

#[test]
fn a_new_command_replaces_the_nodes_and_a_new_limit_does_not() {
    let mut site = running(SHOP, 4);
    site.tell(Command::Deploy(submitter("alice"), service(&SHOP.replace("min = 3", "min = 4"))));
    site.wait(secs(60));
    assert_eq!((site.count("Submit"), &*site.serving()), (4, "host0 host1 host2 host3"));

    site.tell(Command::Deploy(submitter("alice"), service(&SHOP.replace("'db'", "'store'"))));
    site.wait_checking(120, |status| assert!(published(status, "web") >= 3));
    let status = site.status();
    assert_eq!(Vec::from_iter(status.endpoints.keys()), ["store", "web"]);
    assert_eq!((status.state, status.nodes[0].job), (ServiceState::Available, JobId(5)));
}

#[test]
fn a_file_whose_components_do_not_start_leaves_the_old_nodes_serving() {
    let mut site = running(SHOP, 3);
    let before = site.status().endpoints;
    site.tell(Command::Deploy(submitter("alice"), service(&SHOP.replace("'store'", "'false'"))));
    site.wait_checking(250, |status| {
        assert_eq!((status.state, &status.endpoints), (ServiceState::Updating, &before));
    });
    assert!(site.status().start_failure.unwrap().ends_with("did not all start"));
}

#[test]
fn jobs_that_keep_failing_are_tried_ever_less_often() {
    let mut site = deployed(SHOP, 3);
    site.scheduler.mishaps.extend(vec![refused("no such account"); 1000]);
    site.wait(secs(1800));
    let status = site.status();
    assert!((10..40).contains(&site.behaviour.ended.len()), "{:?}", site.behaviour.ended);
    assert_eq!(status.state, ServiceState::Unavailable);
    assert!(
        status.start_failure.unwrap().ends_with("ended: the scheduler refused: no such account")
    );
}

#[test]
fn measured_loads_size_the_service_and_never_take_a_component_off_a_node() {
    let mut site = deployed(&SHOP.replace("load = 10", ""), 6);
    site.behaviour.hit_rate = Some(Ok(50.0));
    site.behaviour.usage = Some(Usage { busy_cores: 0.05, ..Usage::default() });
    site.wait(secs(60));
    assert_eq!(site.status().nodes.len(), 3);
    site.behaviour.usage = Some(Usage { busy_cores: 0.4, memory_mib: 512.0, network_mbit: 0.0 });
    site.wait(secs(60));
    let status = site.status();
    let components = || status.nodes.iter().flat_map(|node| &node.components);
    assert_eq!(Vec::from_iter(components().map(|it| it.healthy)), [1; 10], "{status:#?}");
}

#[test]
fn a_node_that_cannot_hold_a_component_sends_its_calls_to_one_that_does() {
    let site = running(&SHOP.replace("load = 10", "load = 60").replace("min = 3", "min = 2"), 2);
    let nodes = site.hosts.iter().flat_map(|host| host.nodes.values());
    let assignments = nodes.filter_map(|node| node.assignment.as_ref());
    let caller = assignments.map(|it| &it.components).find(|it| it[0].instances == 1).unwrap();
    assert_eq!(caller[1].instances, 0);
    assert_eq!(caller[1].peers, [(site.status().endpoints["db"][0].address, 1.0)]);
}

#[test]
fn stopping_unpublishes_first_and_ends_the_nodes_after_the_drain() {
    let mut site = running(SHOP, 3);
    site.tell(Command::Stop(key()));
    site.wait(secs(29));
    assert_eq!((published(&site.status(), "web"), site.status().nodes.len()), (0, 3));
    site.wait(secs(4));
    assert!(site.control().service(&key()).is_none());
    assert_eq!(site.count("Submit"), 3);
}

#[test]
fn after_a_restore_nodes_that_have_ended_since_are_replaced_and_not_held() {
    for were_running in [false, true] {
        let mut site = deployed(SHOP, 3);
        site.tell(if were_running { Command::Unpause } else { Command::Pause });
        site.wait(secs(60));
        let backup = site.back_up();
        site.tell(Command::Unpause);
        site.wait(secs(60));
        (0..3).for_each(|host| site.crash(HostId(host)));
        site.restore(backup);
        assert!((1..=3).all(|id| site.control().job(JobId(id)).is_none()));
        site.tell(Command::Unpause);
        site.wait(secs(120));
        assert_eq!(site.serving(), "host0 host1 host2");
    }
}
