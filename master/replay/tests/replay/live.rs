//! Planning and judging a live replay. One on a real site is among the integration tests.

use std::time::Duration;

use topcluster_model::Obtained;
use topcluster_replay::{LiveHost, LiveNode, LivePlan, MeasuredCosts, Model, Observation};

use crate::support::*;

fn plan(log: &str, rules: &str) -> LivePlan {
    let (name, os, images) = ("host1".into(), "a".into(), vec!["b".into()]);
    let host = LiveHost { name, cores: 1, os, images, applications: Vec::new() };
    LivePlan::new(read(log).unwrap(), scenario(rules).unwrap(), vec![host], 100.0).unwrap()
}

#[test]
fn jobs_are_compressed_and_given_the_time_that_they_really_took() {
    let plan =
        plan(&swf(&[[500, 100, 1, 900], [750, 1234, 1, 100]]), "[jobs]\nsystems = { 'R&D' = 1 }");
    let last = plan.jobs().last().unwrap();
    assert_eq!(last.due, Duration::from_millis(2500));
    for part in ["<Argument>12.340<", "<WallTimeLimit>73<", "Version>R&amp;D<"] {
        assert!(last.document.contains(part), "{}", last.document);
    }
    assert_eq!(plan.least_duration(), Duration::from_millis(14_840));
}

#[test]
fn a_site_with_steady_costs_is_simulated_exactly() {
    let observation = |queued, obtain, obtained| Observation {
        completed: true,
        attempts: 1,
        submitted: 1000.0,
        queued,
        obtain,
        start: 0.25,
        run: 10.25,
        nodes: vec![LiveNode { host: "host1".into(), cores: 1, obtained, ..LiveNode::default() }],
        ..Observation::default()
    };
    // The first ends at 16.5 s and the second at 32 s. Each hands its core on within 3 s.
    let observations = [
        observation(1.0, 5.0, Some(Obtained::Cold)),
        observation(19.5, 2.0, Some(Obtained::Saved)),
        observation(35.0, 2.0, Some(Obtained::Paused)),
    ];
    let plan = plan(&swf(&[[0, 1000, 1, 1000]; 3]), "[jobs]\nsystems = { b = 1 }");
    let results = plan.compare(&observations).unwrap();
    let expected = MeasuredCosts {
        dispatch: Some(1.0),
        boot: Some(5.0),
        restore: Some(2.0),
        launch: Some(0.5),
        shelve: Some(2.0),
        ..MeasuredCosts::default()
    };
    assert_eq!(of(&results, Model::Live).costs, Some(expected));
    assert_eq!(results.remarks()[0], "The site took 47.5 s, +0.0% on the simulation's 47.5 s.");
}

#[test]
fn a_slow_first_start_is_not_charged_to_every_job() {
    let observation = |queued| Observation {
        completed: true,
        attempts: 1,
        queued,
        run: 10.0,
        nodes: vec![LiveNode { host: "host1".into(), cores: 1, ..LiveNode::default() }],
        ..Observation::default()
    };
    // The first waits 4 s for its core, and the others 1 s.
    let results =
        plan(&swf(&[[0, 1000, 1, 1000]; 3]), "").compare(&[4.0, 15.0, 26.0].map(observation));
    let results = results.unwrap();
    assert_eq!(of(&results, Model::Live).costs.unwrap().dispatch, Some(2.0));
    assert_eq!(results.remarks()[0], "The site took 36.0 s, +0.0% on the simulation's 36.0 s.");
}
