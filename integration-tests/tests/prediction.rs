//! `predict`, and jobs that are sized at submission.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use topcluster_integration_tests::{Jsdl, Output, Sandbox, Shell, checkout, run, topcluster};

const SHOW_SIZE: &str = "echo $TOPCLUSTER_NODES $TOPCLUSTER_CORES";

fn predict(model: &str, options: &str) -> Output {
    let mut command = topcluster();
    command.current_dir(checkout("examples/models"));
    command.args(["predict", model, "--site", "../sites/sixteen-hosts.toml"]);
    run(command.args(options.split_whitespace()), b"")
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn predict_chooses_the_cheapest_configuration_that_meets_the_deadline() {
    let report = predict("stencil.xml", "--target cost --deadline 2s --json").json();
    let evaluated = report["evaluated"].as_array().unwrap();
    let in_time = evaluated.iter().filter(|it| number(&it["seconds"]) <= 2.0);
    let cheapest = in_time.map(|it| number(&it["core_hours"])).reduce(f64::min).unwrap();
    assert!(number(&report["chosen"]["core_hours"]) <= cheapest * 1.00001);
    assert_eq!(report["chosen"]["processes"], 5);
    assert!(evaluated.len() <= 200);
}

#[test]
fn predict_fails_with_the_fastest_configuration_when_none_meets_the_deadline() {
    let output = predict("stencil.xml", "--deadline 0.1 --nodes 1-2");
    output.assert_code(1);
    let (_, fastest) = output.stdout.split_once("No configuration meets the deadline.").unwrap();
    assert!(fastest.contains("with 4 processes on node1:2, node2:2"), "{fastest}");
}

#[test]
fn predict_fits_the_costs_to_runs_and_draws_the_curve() {
    let directory = TempDir::new().unwrap();
    let svg = directory.path().join("curve.svg");
    let options =
        format!("--runs stencil-runs.toml --processes 1,2,4 --json --svg {}", svg.display());
    let report = predict("stencil.xml", &options).json();
    assert!((number(&report["calibration"]["costs"]["cell"]) / 3e-9 - 1.0).abs() < 0.05);
    assert!(fs::read_to_string(svg).unwrap().contains("chosen at 4"));
}

#[test]
fn predict_names_the_file_and_the_line_of_a_mistake() {
    assert!(
        predict("stencil.xml", "--set steps=0.5").refusal().starts_with("error: stencil.xml:16: ")
    );
    assert!(predict("stencil.xml", "--nodes 17").refusal().contains("sixteen-hosts.toml: no conf"));
    assert!(predict("stencil.xml", "--deadline -1").refusal().contains("such as 7200, 2h"));
}

fn sized(job: Jsdl, attributes: &str, content: &str) -> Jsdl {
    job.resource(&format!("<topcluster:Sizing {attributes}>\n{content}</topcluster:Sizing>"))
}

fn computing(seconds: &str) -> String {
    format!(r#"<metapl><compute seconds="{seconds}"/></metapl>"#)
}

#[test]
#[ignore = "long"]
fn jobs_are_sized_by_their_models_and_correct_them() {
    let site = Sandbox::up(&["--hosts", "2"]);
    let (alice, bob) = (site.alice(), site.user("bob"));
    a_deadline_sizes_an_mpi_job_and_its_run_corrects_the_next(&alice, &bob);
    an_applications_model_sizes_its_jobs(&site);
    memory_and_wall_time_bound_the_size(&alice);
    a_job_that_overruns_is_flagged_while_it_runs(&alice);
    what_cannot_be_sized_is_refused_at_its_line(&alice);
    site.assert_nothing_is_left();
}

fn a_deadline_sizes_an_mpi_job_and_its_run_corrects_the_next(alice: &Shell, bob: &Shell) {
    alice.install_mpi_program("examples/models/stencil.c");

    // A cost that is far too high: 4000 s alone, 2000 s on one host and 1000 s on both.
    let model = fs::read_to_string(checkout("examples/models/stencil.xml")).unwrap();
    let model = model.split_once("?>").unwrap().1.replace("2e-9", "0.02");
    let parameters = r#"<topcluster:Parameter name="n">100</topcluster:Parameter>
                        <topcluster:Parameter name="steps">20</topcluster:Parameter>"#;
    let job = Jsdl::sh(r#"mpiexec.mpich -n "$TOPCLUSTER_CORES" ~/stencil 100 20"#);
    let job = job.resource(
        "<TotalResourceCount><UpperBoundedRange>64</UpperBoundedRange></TotalResourceCount>",
    );
    let job = sized(job, r#"deadline="1990""#, &format!("{parameters}{model}"));

    let first = alice.submit(&job);
    let status = first.completed();
    assert!(first.output().contains("processes 4\n"), "{}", first.output());
    assert_eq!(status["nodes"].as_array().unwrap().len(), 2);
    let prediction = &status["prediction"];
    assert!((1000.0..1990.0).contains(&number(&prediction["seconds"])), "{prediction}");
    assert_eq!((&prediction["corrected_by"], &prediction["overrun"]), (&json!(0), &json!(false)));
    let text = alice.topcluster(&["status", &first.id]).text();
    assert!(text.contains("with 4 ranks, deadline 1990; actual "), "{text}");
    assert!(first.explanation().contains("the fewest core-hours within 1990 s: 2 x 2 processes"));

    // Alice's run has shown that fewer cores will do. Bob's predictions are his own.
    for (user, corrected_by, processes) in [(alice, 1, 1.0..=2.0), (bob, 0, 4.0..=4.0)] {
        let next = user.submit_with(&job, &["--hold"]);
        let prediction = &next.cancel()["prediction"];
        assert_eq!(prediction["corrected_by"], corrected_by, "{prediction}");
        assert!(processes.contains(&number(&prediction["processes"])), "{prediction}");
    }
}

fn an_applications_model_sizes_its_jobs(site: &Sandbox) {
    let (root, alice) = (site.root(), site.alice());
    let model = r#"<metapl><parameter name="best" value="1"/>
                   <compute seconds="1 + 100 * abs(size - best)"/></metapl>"#;
    root.write("solver/solver.xml", model.replace("abs", "ab"));
    root.write(
        "solver/1.addl",
        r#"<top name="solver" version="1" model="solver.xml">
           <action name="deploy"><run>true</run></action></top>"#,
    );
    let add = || root.topcluster(&["apps", "add", "solver/1.addl"]);
    let message = add().refusal();
    assert!(message.contains("solver.xml:2: ") && message.contains("`abs`?"), "{message}");
    root.write("solver/solver.xml", model);
    add().assert_code(0);
    let job = Jsdl::sh(SHOW_SIZE).app("solver").cores(1);
    let job = sized(job, "", r#"<topcluster:Parameter name="best">2</topcluster:Parameter>"#);
    assert_eq!(alice.submit(&job).result(), "2 2\n");
}

fn memory_and_wall_time_bound_the_size(alice: &Shell) {
    let nodes = |job: Jsdl| {
        let job = sized(job.cores(1), r#"target="cost""#, &computing("if(size == 1, 100, 51)"));
        alice.submit_with(&job, &["--hold"]).cancel()["prediction"]["nodes"].clone()
    };
    let job = Jsdl::sh("true");
    assert_eq!(nodes(job.clone()), 1);
    assert_eq!(nodes(job.clone().exact("TotalPhysicalMemory", 6 << 30)), 2);
    assert_eq!(nodes(job.posix("<posix:WallTimeLimit>119</posix:WallTimeLimit>")), 2);
}

fn a_job_that_overruns_is_flagged_while_it_runs(alice: &Shell) {
    let job = alice.submit(&sized(Jsdl::sh("sleep 600"), "", &computing("0.01")));
    job.reach("its overrun", |status| status["prediction"]["overrun"] == true);
    assert!(alice.topcluster(&["status", &job.id]).text().contains("OVERRUN"));
    assert!(alice.topcluster(&["jobs"]).text().contains("overrun"));
    job.cancel();
}

fn what_cannot_be_sized_is_refused_at_its_line(alice: &Shell) {
    let unknown =
        format!("<topcluster:Parameter name='m'>1</topcluster:Parameter>\n{}", computing("1"));
    for (attributes, content, place, cause) in [
        ("deadline='1'", &*computing("100 / size"), "Sizing", "1 s; the fastest, 2 x 2 processes"),
        ("", "", "Sizing", "needs a <metapl> model"),
        ("", &unknown, "Parameter", "there is no parameter `m`"),
        ("", "<metapl>\n<barier/></metapl>", "<barier", "did you mean `barrier`?"),
        ("", "<metapl><recv from='0'/></metapl>", "<recv", "the model deadlocks"),
    ] {
        let job = sized(Jsdl::sh("true"), attributes, content);
        let message = alice.try_submit(&job).refusal();
        let start = format!("error: job.jsdl:{}: ", job.line_of(place));
        assert!(message.starts_with(&start) && message.contains(cause), "{message}");
    }
}

#[test]
fn run_sizes_a_job_for_this_machine() {
    let example = checkout("examples/jobs/deadline.jsdl");
    let status = run(topcluster().args(["run", "--json"]).arg(example), b"").json();
    assert_eq!(
        status["prediction"]["seconds"].as_f64().unwrap() * number(&status["nodes"][0]["cores"]),
        4.0
    );
    assert!(number(&status["prediction"]["seconds"]) <= 3.0);
}
