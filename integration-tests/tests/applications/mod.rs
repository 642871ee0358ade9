//! Applications from templates: on hosts, in VMs, and on an author's own machine.

mod faults;
mod guests;
mod hosts;
mod libraries;
mod tutorial;
mod versions;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use topcluster_integration_tests::{Job, Jsdl, Sandbox};

/// Offers `NAME/1`, in place of any earlier one.
#[track_caller]
fn offer(site: &Sandbox, name: &str, body: &str) {
    let (root, file) = (site.root(), site.dir().join(format!("{name}.addl")));
    fs::write(&file, format!("<top name='{name}' version='1'>\n{body}\n</top>")).unwrap();
    root.topcluster(&["apps", "add", file.to_str().unwrap()]).assert_code(0);
}

fn deploy(script: &str) -> String {
    format!("<action name='deploy'><run><![CDATA[{script}]]></run></action>")
}

fn submit_on<'a>(site: &'a Sandbox, host: &str, app: &str, script: &str) -> Job<'a> {
    site.alice().submit(&Jsdl::sh(script).app(app).host(host))
}

/// How the nodes of a job that completes got their applications, in alphabetical order.
#[track_caller]
fn installs(job: &Job) -> Vec<String> {
    let describe = |install: &Value| {
        let how = if install["built"] == true { "built" } else { "unpacked" };
        format!("{} {how}", install["application"].as_str().unwrap())
    };
    let status = job.completed();
    let nodes = status["nodes"].as_array().unwrap().iter();
    let mut all: Vec<_> =
        nodes.flat_map(|node| node["installed"].as_array().unwrap()).map(describe).collect();
    all.sort();
    all
}

fn deploy_log(site: &Sandbox, job: &Job) -> String {
    site.root().topcluster(&["logs", &job.id, "--deploy"]).text()
}

fn kept_builds(site: &Sandbox) -> Vec<PathBuf> {
    let files = fs::read_dir(site.dir().join("state/master/builds")).into_iter().flatten();
    files.map(|file| file.unwrap().path()).collect()
}
