//! The paper's experiments. With `--nocapture` they print the manual's tables.

use std::f64::consts::TAU;
use std::fmt::Write;

use fastrand::Rng;
use topcluster_services::{DayOptions, Method, Outcome, Service, Traffic};

use crate::{SOCIAL_NEWS, assert_highly_available, rate, service};

const METHODS: [Method; 2] = [Method::Mix, Method::Genetic];

#[derive(Clone, Copy, Debug)]
enum Nodes {
    Homogeneous,
    Uniform,
    Unrelated,
}

#[test]
fn the_best_mix_for_scenario_1_is_the_optimum_of_equation_20() {
    let service = service(SOCIAL_NEWS);
    let plan = service.plan(rate(1000.0), None, 0);
    let mix: Vec<f64> = service.component_names().map(|c| plan.best_mix["default"][c]).collect();
    let printed: Vec<String> = mix.iter().map(|count| format!("{count:.2}")).collect();
    assert_eq!(printed, ["18.45", "40.53", "41.01", "41.01", "40.53", "18.45"]);
    assert_eq!(Vec::from_iter(mix.iter().map(|count| *count as u32)), [18, 40, 41, 41, 40, 18]);
}

#[test]
fn scenario_1_takes_exactly_the_nodes_that_its_instances_fill() {
    let service = service(SOCIAL_NEWS);
    for hit_rate in [0.0, 1.0, 100.0, 870.0, 4255.0, 4256.0, 10_000.0, 202_000.0] {
        for method in METHODS {
            let plan = service.plan(rate(hit_rate), Some(method), 0);
            assert_highly_available(&plan);
            let instances: u32 = plan.needed.values().sum();
            assert_eq!(plan.outcome.nodes.len() as u32, instances.div_ceil(200).max(2));
        }
    }
}

#[test]
fn scenario_1_is_reliable_all_day_under_each_kind_of_traffic() {
    let service = service(SOCIAL_NEWS);
    for traffic in [Traffic::Daily, Traffic::Pareto, Traffic::Weibull] {
        for method in METHODS.map(Some) {
            let options =
                DayOptions { traffic, peak: rate(10_000.0), method, forecast: true, seed: 0 };
            let day = service.simulate(options);
            let (planned, dealt) = (day.planned, day.round_robin);
            println!(
                "{traffic:?} {method:?}: reliability {:.3} (round robin {:.3}), served {:.3} ({:.3})",
                planned.reliability, dealt.reliability, planned.served, dealt.served
            );
            assert_eq!(planned.reliability, 1.0);
        }
    }
}

fn normal(random: &mut Rng, mean: f64, deviation: f64) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    (mean + deviation * radius * (TAU * random.f64()).cos()).max(0.01)
}

/// A `samepred` graph with two callers for each component on average, and the paper's variates.
fn scenario_2(types: usize, nodes: Nodes, seed: u64) -> Service {
    let random = &mut Rng::with_seed(seed);
    let mut text = String::from("name = 'random'\nnodes = { min = 1, max = 64 }\n");
    let loads: Vec<f64> = (0..types).map(|_| normal(random, 0.5, 0.25)).collect();
    for (index, load) in loads.iter().enumerate() {
        let callees = (index + 1..types).filter(|callee| random.usize(0..*callee) < 2);
        let calls: Vec<String> = callees.map(|callee| format!("c{callee}")).collect();
        let (taken, sent) = (normal(random, 175.0, 25.0), normal(random, 160.0, 20.0));
        let rates = format!("rate_in = {taken}\nrate_out = {sent}");
        writeln!(
            text,
            "[[component]]\nname = 'c{index}'\n{rates}\nload = {load}\ncalls = {calls:?}"
        )
        .unwrap();
    }
    let mut factor = || random.f64().max(0.001);
    for class in 0..32 {
        let weights = match nodes {
            Nodes::Homogeneous => break,
            Nodes::Uniform => format!("load_factor = {}\n", factor()),
            Nodes::Unrelated => {
                let own = |(index, load)| format!("loads.c{index} = {}\n", load * factor());
                loads.iter().enumerate().map(own).collect()
            }
        };
        write!(text, "[[node_class]]\nname = 'n{class}'\n{weights}").unwrap();
    }
    service(&text)
}

fn check_scenario_2(nodes: Nodes) {
    for types in (10..=60).step_by(10) {
        let mut plans = Vec::new();
        for seed in 0..10 {
            let service = scenario_2(types, nodes, seed);
            // From a trickle to thousands of instances.
            let hit_rate = rate(100.0 * 1.75_f64.powi(seed as i32));
            for method in METHODS {
                let plan = service.plan(hit_rate, Some(method), seed);
                assert_highly_available(&plan);
                plans.push(plan);
            }
        }
        let sizes = || plans.iter().map(|plan| (plan.outcome.nodes.len(), plan.lower_bound));
        let dealt = |of: fn(&Outcome) -> f64| {
            plans.iter().map(|plan| of(&plan.round_robin)).sum::<f64>() / plans.len() as f64
        };
        println!(
            "{nodes:?}, {types} types: {} of {} plans above the bound, up to {} nodes; round \
             robin has reliability {:.3} and serves {:.3}",
            sizes().filter(|(size, bound)| size > bound).count(),
            plans.len(),
            sizes().max().unwrap().0,
            dealt(|outcome| outcome.reliability),
            dealt(|outcome| outcome.served),
        );
    }
}

#[test]
fn scenario_2_is_reliable_on_homogeneous_nodes() {
    check_scenario_2(Nodes::Homogeneous);
}

#[test]
fn scenario_2_is_reliable_on_uniform_nodes() {
    check_scenario_2(Nodes::Uniform);
}

#[test]
fn scenario_2_is_reliable_on_unrelated_nodes() {
    check_scenario_2(Nodes::Unrelated);
}
