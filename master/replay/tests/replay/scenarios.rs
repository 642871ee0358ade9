use topcluster_replay::{Model, Overrides, Scenario, replay};

use crate::support::*;

#[test]
fn a_mistake_is_named_with_its_line() {
    let cases = [
        ("[cache]\nvm_per_host = 1", "6: unknown field `vm_per_host`"),
        ("[vms]\nslowdown = 0.5", "6: expected a number from 1 to 1000, found 0.5"),
        ("[costs]\nboot = 20", "6: invalid type: integer `20`, expected a duration"),
        ("[[applications]]\nname = 'x'\npreinstalled = [2]", "7: there is no host 2"),
        ("[[applications]]\nname = 'x'\n[[applications]]\nname = 'x'", "8: `x` is listed twice"),
        ("[failures]\nhost_every = '1h'\nrepair = '2h'", "6: `host_every` must be longer"),
        ("[[hosts]]\ncount = 0\ncores = 1\nos = 'a'", "6: expected a count from 1 to 100000"),
    ];
    for (text, expected) in cases {
        let complaint = complaint(scenario(&(hosts(2, 1, "a") + text)));
        assert!(complaint.starts_with(expected), "{complaint}");
    }
}

#[test]
fn jobs_are_chosen_resized_and_drawn_closer() {
    let rules = "[jobs]\nfirst = 4\ncores = { log2_minus = 4 }\narrival_gaps = 0.5";
    let jobs = [
        [100, 5, 16, 5],
        [110, -1, 32, 5],
        [120, 5, 1024, 5],
        [140, 5, 128, 5],
        [160, 5, 64, 5],
        [170, 5, 64, 5],
    ];
    let results = run(&swf(&jobs), &(hosts(1, 4, "a") + rules));
    let kept: Vec<_> = results.trace.jobs.iter().map(|job| (job.submit, job.cores)).collect();
    assert_eq!(kept, [(0.0, 1), (20.0, 3), (30.0, 2)]);
    assert_eq!(results.trace.skipped.to_string(), "1 without a run time, 1 larger than the site");
}

#[test]
fn a_number_of_cores_is_shared_among_the_systems_that_jobs_need() {
    let scenario = scenario("[jobs]\nsystems = { a = 1, b = 0 }").unwrap().on_cores(14, 4);
    let log = swf(&[[0, 5, 10, 5], [0, 5, 11, 5], [0, 5, 15, 5]]);
    let results = replay(read(log).unwrap(), scenario, |_, _| {}).unwrap();
    let jobs = [Model::Physical, Model::Hybrid].map(|model| of(&results, model).summary.jobs);
    assert_eq!(jobs, [1, 2]);
}

#[test]
fn every_example_runs_all_its_jobs_under_hybrid() {
    for name in ["paper.toml", "site.toml", "cache.toml", "live.toml"] {
        let overrides = Overrides { seeds: Some(1), first_jobs: Some(50), ..Overrides::default() };
        let scenario = Scenario::load(&example(name)).unwrap().with(overrides);
        let scenario = if scenario.has_hosts() { scenario } else { scenario.on_cores(256, 32) };
        let trace = read(std::fs::read(example("example.swf")).unwrap()).unwrap();
        let results = replay(trace, scenario, |_, _| {}).unwrap();
        assert_eq!(of(&results, Model::Hybrid).summary.jobs, 50, "{name}");
    }
}
