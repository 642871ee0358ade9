//! `run` and `check`, which need no site.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use topcluster_integration_tests::{Jsdl, Output, checkout, run, topcluster};

fn in_directory(directory: &TempDir, document: &Jsdl, arguments: &[&str]) -> Output {
    fs::write(directory.path().join("job.jsdl"), document.to_string()).unwrap();
    run(topcluster().current_dir(directory).args(arguments).arg("job.jsdl"), b"")
}

fn with(document: &Jsdl, arguments: &[&str]) -> Output {
    in_directory(&TempDir::new().unwrap(), document, arguments)
}

#[test]
fn the_first_example_runs() {
    let hello = run(topcluster().arg("run").arg(checkout("examples/jobs/hello.jsdl")), b"");
    assert!(hello.text().starts_with("Hello"));
}

#[test]
fn run_passes_on_both_streams_and_the_exit_code() {
    let output = with(&Jsdl::sh("echo out; echo err >&2; exit 7"), &["run"]);
    output.assert_code(7);
    assert_eq!(output.stdout, "out\n");
    assert!(output.stderr.starts_with("err\n"), "{output:?}");
}

#[test]
fn arguments_and_variables_reach_the_payload_byte_for_byte() {
    let text = "it's \"$(id)\" %j\n#SBATCH --hold é";
    let job = Jsdl::command("/bin/sh", &["-c", r#"printf '%s|%s' "$0" "$TEXT""#, text]);
    let job = job.posix(&format!(r#"<posix:Environment name="TEXT">{text}</posix:Environment>"#));
    assert_eq!(with(&job, &["run"]).text(), format!("{text}|{text}"));
}

#[test]
fn input_and_output_are_files_of_the_current_directory() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("in"), "b\na\n").unwrap();
    let job = Jsdl::command("sort", &[]).posix("<posix:Input>in</posix:Input>");
    in_directory(&directory, &job.posix("<posix:Output>out</posix:Output>"), &["run"]).text();
    assert_eq!(fs::read_to_string(directory.path().join("out")).unwrap(), "a\nb\n");
}

#[test]
fn a_job_is_ended_at_its_wall_time() {
    let job = Jsdl::sh("sleep 600").posix("<posix:WallTimeLimit>1</posix:WallTimeLimit>");
    with(&job, &["run"]).assert_code(124);
}

#[test]
fn run_refuses_a_system_that_this_machine_lacks() {
    let job = Jsdl::sh("true").os("plan-9");
    let message = with(&job, &["run"]).refusal();
    assert!(message.starts_with(&format!("error: job.jsdl:{}: ", job.line_of("plan-9"))));
}

#[test]
fn check_reads_a_job_without_running_it() {
    let directory = TempDir::new().unwrap();
    let job = Jsdl::command("touch", &["a file"]);
    let report = in_directory(&directory, &job, &["check", "--json"]).json();
    assert_eq!(report["jobs"], 1);
    assert_eq!(report["first"]["executable"], "touch");
    assert_eq!(report["first"]["arguments"], json!(["a file"]));
    assert!(!directory.path().join("a file").exists());
}
