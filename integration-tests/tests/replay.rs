//! `topcluster replay`, as a user runs it.

use topcluster_integration_tests::{Output, Sandbox, checkout, run, topcluster};

fn replay(arguments: &[&str]) -> Output {
    run(topcluster().current_dir(checkout("examples/scenarios")).arg("replay").args(arguments), b"")
}

#[test]
fn a_log_gives_an_object_for_each_model_a_report_and_a_table_of_jobs() {
    let directory = tempfile::tempdir().unwrap();
    let [report, csv] = ["r.html", "r.csv"].map(|name| directory.path().join(name));
    let outputs = ["--report", report.to_str().unwrap(), "--csv", csv.to_str().unwrap(), "--json"];
    let results =
        replay(&[&["example.swf", "--cores", "32", "--first", "50"], &outputs[..]].concat());
    let results = results.json();
    let jobs = results["ideal"]["jobs"].as_u64().unwrap();
    for model in ["ideal", "physical", "virtual", "hybrid"] {
        let figure = |key: &str| results[model][key].as_f64().unwrap();
        assert_eq!((figure("jobs"), figure("skipped")), (jobs as f64, 50.0 - jobs as f64));
        assert!(figure("makespan_s") > figure("mean_wait_s") && figure("utilization") > 0.0);
    }
    assert!(std::fs::read_to_string(report).unwrap().contains("<h1>Replay of example.swf</h1>"));
    assert_eq!(std::fs::read_to_string(csv).unwrap().lines().count() as u64, 1 + 4 * jobs);
}

#[test]
fn bad_input_exits_with_2_and_names_the_file_and_the_cause() {
    let cases: [(&[&str], &str); 4] = [
        (&["site.toml", "--cores", "8"], "site.toml:3: this is not a workload log"),
        (&["example.swf", "--scenario", "cache.toml"], "cache.toml: it lists no `[[hosts]]`"),
        (&["example.swf", "--cores", "8", "--model", "live"], "expected one of `ideal`"),
        (&["example.swf", "--cores", "8", "--csv", "/nowhere/x"], "/nowhere/x: No such file"),
    ];
    for (arguments, expected) in cases {
        let message = replay(arguments).refusal();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_log_is_never_overwritten_with_its_own_results() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let text = replay(&["--generate", "5", "--cores", "8"]).text();
    std::fs::write(&log, &text).unwrap();
    let path = log.path().to_str().unwrap();
    replay(&[path, "--cores", "8", "--report", path]).assert_code(2);
    assert_eq!(std::fs::read_to_string(log).unwrap(), text);
}

#[test]
#[ignore = "long"]
fn a_live_replay_runs_the_jobs_on_the_site_and_measures_their_costs() {
    let sandbox = Sandbox::up(&[]);
    let alice = sandbox.alice();
    for name in ["example.swf", "live.toml"] {
        alice.write(name, std::fs::read(checkout("examples/scenarios").join(name)).unwrap());
    }
    let options = ["--live", "--first", "6", "--speedup", "100000", "--scenario", "live.toml"];
    let results = alice.json(&[&["replay", "example.swf"], &options[..]].concat());
    let (live, simulated) = (&results["live"], &results["hybrid"]);
    assert_eq!((&live["jobs"], &simulated["jobs"]), (&6.into(), &6.into()), "{results:#}");
    assert!(live["virtual_share"].as_f64().unwrap() > 0.0, "{results:#}");
    assert_eq!(live["virtual_share"], simulated["virtual_share"]);
    assert!(live["costs"]["boot"].as_f64().unwrap() > 0.0, "{results:#}");
    assert_eq!(alice.json(&["jobs"]).as_array().unwrap().len(), 6);
    sandbox.assert_nothing_is_left();
}
