use topcluster_services::{Method, Plan};

use crate::{SOCIAL_NEWS, assert_highly_available, rate, service};

/// `a` calls `b`. The arguments are further lines for the file, for `a` and for `b`.
fn pair(top: &str, a: &str, b: &str, hit_rate: f64) -> Plan {
    let text = format!(
        "name = 'pair'\n{top}\n[[component]]\nname = 'a'\nrate_in = 10\ncalls = ['b']\n{a}\n\
         [[component]]\nname = 'b'\nrate_in = 10\n{b}"
    );
    service(&text).plan(rate(hit_rate), None, 0)
}

#[test]
fn instances_follow_the_hit_rate_through_the_graph() {
    let service = service(SOCIAL_NEWS);
    let plan = service.plan(rate(1000.0), None, 0);
    let needed: Vec<u32> = service.component_names().map(|name| plan.needed[name]).collect();
    assert_eq!(needed, [10, 20, 20, 20, 16, 8]);
}

#[test]
fn scaling_takes_the_queues_out_of_the_response_time() {
    let plan = pair("", "load = 1", "load = 1", 50.0);
    // `a` reads and writes, `b` reads and takes a tenth of a second. Alone, each queue takes 5 s.
    assert_eq!(plan.outcome.response_time_s, Some(3.1));
    assert_eq!(plan.unscaled_response_time_s, Some(15.1));
}

#[test]
fn the_best_mix_keeps_one_of_a_component_that_would_need_less() {
    let text = "name = 's'\n\
        [[component]]\nname = 'slow'\nrate_in = 1\nload = 10\ncalls = ['fast']\n\
        [[component]]\nname = 'fast'\nrate_in = 1000\nload = 20";
    let mix = &service(text).plan(rate(1.0), None, 0).best_mix["default"];
    assert_eq!((mix["slow"], mix["fast"]), (8.0, 1.0));
}

#[test]
fn a_node_that_is_twice_as_fast_takes_twice_the_instances() {
    let classes = "node_class = [{ name = 'old' }, { name = 'new', load_factor = 0.5 }]";
    let plan = pair(classes, "load = 5", "load = 5", 240.0);
    assert_eq!((plan.best_mix["old"]["a"], plan.best_mix["new"]["a"]), (10.0, 20.0));
    assert_eq!(Vec::from_iter(plan.outcome.nodes.iter().map(|node| node.instances["a"])), [8, 16]);
}

#[test]
fn unrelated_nodes_each_take_what_is_light_for_them() {
    let classes = "node_class = [{ name = 'x', loads = { a = 1, b = 10 } }, \
                                 { name = 'y', loads = { a = 10, b = 1 } }]";
    let plan = pair(classes, "", "", 910.0);
    assert_highly_available(&plan);
    assert_eq!(Vec::from_iter(plan.outcome.nodes.iter().map(|node| node.instances["a"])), [90, 1]);
    assert!(plan.round_robin.served < 0.5);
}

#[test]
fn round_robin_leaves_nodes_without_a_component_that_is_seldom_needed() {
    let plan = pair("nodes.min = 4", "load = 1\nrate_out = 1", "load = 1", 80.0);
    assert_highly_available(&plan);
    assert_eq!((plan.round_robin.reliability, plan.round_robin.served_by_last_node), (0.25, 0.0));
}

#[test]
fn a_plan_says_why_one_of_each_does_not_fit() {
    let plan = pair("", "load = 60", "load = 60", 10.0);
    assert_eq!((plan.outcome.reliability, plan.outcome.served), (0.0, 1.0));
    assert!(plan.notes[0].contains("one of each component is a load of 120"), "{:?}", plan.notes);
}

#[test]
fn at_its_node_limit_a_service_stays_available_and_says_what_it_serves() {
    let plan = pair("nodes.max = 2", "load = 10", "load = 10", 400.0);
    assert_eq!((plan.outcome.reliability, plan.outcome.served), (1.0, 0.25));
    assert_eq!(plan.notes, ["`max` allows 2 nodes, which serve 100 of 400 requests a second"]);
}

#[test]
fn unknown_loads_are_assumed_and_placed_by_the_genetic_search() {
    let plan = pair("", "load = 1", "", 500.0);
    assert_highly_available(&plan);
    assert_eq!(plan.method, Method::Genetic);
    assert_eq!(plan.notes, ["loads are assumed until they are measured, for: b"]);
}

#[test]
fn the_greatest_rate_and_the_smallest_loads_are_planned_without_overflow() {
    let plan = pair("nodes.max = 500", "load = 0.001\nrate_out = 1e9", "load = 0.000001", 1e9);
    assert_eq!(plan.outcome.reliability, 1.0);
}

#[test]
fn heavy_instances_never_overload_a_node() {
    let random = &mut fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let [a, b] = [(); 2].map(|()| format!("load = {}", random.u32(1..=50)));
        let b = if random.bool() { b } else { String::new() };
        let plan = pair("nodes.max = 200", &a, &b, random.f64() * 500.0);
        assert_eq!((plan.outcome.reliability, plan.outcome.served), (1.0, 1.0), "{plan:?}");
    }
}
