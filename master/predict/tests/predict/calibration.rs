//! Fitting costs to measured runs.

use topcluster_predict::{Fit, calibrate, read_runs};

use crate::support::*;

const TWO_COSTS: &str = r#"
    <parameter name="n" value="100"/><cost name="serial" value="1"/><cost name="cell" value="1"/>
    <compute seconds="serial + cell * n / size"/><allreduce bytes="1e6"/>"#;

fn fit(body: &str, runs: &str) -> Fit {
    let (model, site) = (model(body), site(ROUND_NUMBERS));
    let runs = read_runs(format!("runs = [{runs}]").as_bytes(), &model, &site).unwrap();
    calibrate(&model, &site, &runs, AMPLE).unwrap()
}

#[test]
fn costs_are_told_apart_from_each_other_and_from_the_network() {
    let fit = fit(
        TWO_COSTS,
        "{ processes = 1, seconds = 25 }, { processes = 4, nodes = 4, seconds = 12.002 },
         { processes = 2, nodes = 2, seconds = 46.001, parameters.n = 400 }",
    );
    assert_near(fit.costs[0].1, 5.0, 0.03);
    assert_near(fit.costs[1].1, 0.2, 0.03);
    assert_near(seconds_on(&fit.model, &site(ROUND_NUMBERS), &[1; 8]), 10.503, 0.02);
}

#[test]
fn one_run_scales_all_costs_alike() {
    let fit = fit(TWO_COSTS, "{ processes = 1, seconds = 303 }");
    fit.costs.iter().for_each(|(_, cost)| assert_near(*cost, 3.0, 0.01));
}

#[test]
fn a_model_without_costs_is_scaled_as_a_whole() {
    let fit = fit(r#"<compute seconds="1 / size"/>"#, "{ processes = 2, seconds = 5000 }");
    assert_near(fit.scale, 1e4, 0.01);
    assert_near(fit.predicted[0], 5000.0, 0.01);
}

#[test]
fn one_disturbed_run_hardly_moves_the_fit() {
    let runs = [10, 10, 50, 10].map(|seconds| format!("{{ processes = 1, seconds = {seconds} }}"));
    assert_near(fit(r#"<compute seconds="1"/>"#, &runs.join(",")).scale, 10.0, 0.03);
}

#[test]
fn a_mistake_in_the_runs_is_reported_with_its_line() {
    for (run, expected) in [
        ("processes = 1, seconds = 0", "`seconds` must be a positive number"),
        (
            "processes = 2, nodes = 3, seconds = 1",
            "`processes` must be at least the number of nodes",
        ),
        ("processes = 99, nodes = 99, seconds = 1", "`nodes` must be at most the site's 64"),
        (r#"processes = 1, hosts = ["nod1"], seconds = 1"#, "did you mean `node1`?"),
        (r#"processes = 2, hosts = ["node1", "node1"], seconds = 1"#, "`node1` is named twice"),
        ("processes = 1, seconds = 1, parameters.m = 1", "there is no parameter `m`"),
    ] {
        let text = format!("runs = [\n{{ {run} }}]");
        let message = placed(read_runs(text.as_bytes(), &model(TWO_COSTS), &site(ROUND_NUMBERS)));
        assert!(message.starts_with("2: ") && message.contains(expected), "{run}: {message}");
    }
}
