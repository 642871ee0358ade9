#![cfg(test)]

mod day;
mod file;
mod paper;
mod planner;

use topcluster_services::{HitRate, Plan, Service};

const SOCIAL_NEWS: &str = include_str!("../../../../examples/services/social-news.toml");

fn service(text: &str) -> Service {
    Service::parse(text.as_bytes()).unwrap()
}

fn rate(per_second: f64) -> HitRate {
    per_second.try_into().unwrap()
}

/// One of each component on each node, no more than the rate needs beyond that, and no overload.
fn assert_highly_available(plan: &Plan) {
    let nodes = &plan.outcome.nodes;
    assert_eq!((plan.outcome.reliability, plan.outcome.served), (1.0, 1.0), "{plan:?}");
    assert!(nodes.iter().all(|node| node.load <= 1.0), "{plan:?}");
    assert!(nodes.len() <= plan.lower_bound + 1, "{plan:?}");
    for (name, needed) in &plan.needed {
        let counts = || nodes.iter().map(|node| node.instances[name]);
        assert!(counts().all(|count| count >= 1), "{plan:?}");
        assert_eq!(counts().sum::<u32>(), *needed.max(&(nodes.len() as u32)), "{name}: {plan:?}");
    }
}
