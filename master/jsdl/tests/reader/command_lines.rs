//! `--os`, `--app` and the options of `sbatch`, over a job in each form.

use serde_json::{Value, json};
use topcluster_jsdl::JobDescription;
use topcluster_model::Shape;

use crate::{accepted, assert_refused, document};

fn request(text: &str, options: &str, environment: &Value) -> String {
    let options = Vec::from_iter(options.split_whitespace());
    json!({"document": text, "options": options, "submitter": {"environment": environment}})
        .to_string()
}

fn job(text: &str, options: &str) -> JobDescription {
    accepted(&request(text, options, &json!({}))).first().clone()
}

fn software(job: &JobDescription) -> String {
    let labels = Vec::from_iter(job.applications.iter().map(|it| it.value.to_string()));
    format!("{}:{}", job.resources.os.as_ref().map_or("", |os| &os.value), labels.join(","))
}

fn naming(name: &str, more: &str) -> String {
    let name = format!("<ApplicationName>{name}</ApplicationName>{more}<POSIX");
    let os =
        "<OperatingSystem><OperatingSystemVersion>f</OperatingSystemVersion></OperatingSystem>";
    document("", os, "").replacen("<POSIX", &name, 1)
}

#[test]
fn a_scripts_system_is_replaced_and_its_applications_add_up() {
    let defaults = json!({"TOPCLUSTER_OS": "v", "TOPCLUSTER_APP": "x,y/1"});
    for (lines, options, expected) in [
        ("", "", "v:x,y/1"),
        ("#SBATCH --os A\n#SBATCH --os=B --app a", "", "b:a"),
        ("#SBATCH --os=a --app=a/1,b\n#SBATCH --app c", "--os c --app A/2", "c:b,c,A/2"),
        ("#SBATCH --os=a --app=a", "--os= --app= --app b", ":b"),
        ("#SBATCH --os= --app=", "", ":"),
        ("#PBS -N a", "--app a --app b", "v:a,b"),
    ] {
        let document = accepted(&request(&format!("#!/bin/sh\n{lines}"), options, &defaults));
        assert_eq!(software(document.first()), expected, "{lines}");
        assert_eq!((&document.first().directives, &document.warnings), (&vec![], &vec![]));
    }
}

#[test]
fn options_replace_the_software_of_other_files_and_variables_do_not() {
    let defaults = json!({"TOPCLUSTER_OS": "v", "TOPCLUSTER_APP": "x"});
    for text in [
        naming("a, b/1", ""),
        json!({"executable": "x", "os": "f", "application": "a,b/1"}).to_string(),
        json!({"script": "#SBATCH --app=z", "os": "f", "application": ["a", "b/1"]}).to_string(),
    ] {
        for (options, expected) in
            [("", "f:a,b/1"), ("--app c --app d --os g", "g:c,d"), ("--app= --os=", ":")]
        {
            let document = accepted(&request(&text, options, &defaults));
            assert_eq!(software(document.first()), expected, "{text}");
        }
    }
    let versioned = job(&naming("a,b", "<ApplicationVersion>1</ApplicationVersion>"), "");
    assert!(versioned.unsupported[0].value.contains("is for one application"));
}

#[test]
fn the_number_of_applications_is_limited() {
    let labels = Vec::from_iter((0..257).map(|n| format!("a{n}"))).join(",");
    assert_refused(&format!("#!/bin/sh\n#SBATCH --app={labels}"), 2, "limit of 256");
    assert_refused(&json!({"application": labels}).to_string(), 1, "limit of 256");
}

#[test]
fn counts_replace_the_cores_of_a_job_that_is_not_for_sbatch() {
    let nodes = |nodes, cores_each| Shape::Nodes { nodes, cores_each };
    let jsdl = document("", "<IndividualCPUCount><Exact>4</Exact></IndividualCPUCount>", "");
    let json = json!({"executable": "x", "cores_per_node": 4}).to_string();
    for text in [&jsdl, &json, "#PBS -l select=1:ncpus=4"] {
        for (options, shape) in [
            ("-N2", nodes(2, 4)),
            ("-c2", nodes(1, 2)),
            ("-n3 -c2", Shape::Cores(6)),
            ("-N2 --ntasks-per-node 3", nodes(2, 3)),
        ] {
            assert_eq!(job(text, options).resources.shape.value, shape, "{options} on {text}");
        }
    }
}

#[test]
fn options_apply_to_jsdl_unless_they_need_a_script() {
    let text = document("", "", "");
    let found = job(&text, "-J n -t 0:05 --mem 1G -o out -q long -H --gpus-per-node 2");
    let resources = &found.resources;
    assert_eq!((found.name.as_deref(), found.command.output.as_deref()), (Some("n"), Some("out")));
    assert_eq!(resources.wall_time.unwrap().value.as_secs(), 5);
    assert_eq!(resources.memory_mib.unwrap().value, 1024);
    assert_eq!((resources.gpus_per_node.unwrap().value, found.held), (2, true));
    assert_eq!(found.directives[0].value.words, ["--qos=long"]);
    for options in ["--export=NONE", "--signal=USR1", "-o %j.out"] {
        assert!(job(&text, options).unsupported[0].value.ends_with("a batch script"), "{options}");
    }
    assert_refused(&request(&text, "-N x", &json!({})), 0, "--nodes has \"x\"");
}
