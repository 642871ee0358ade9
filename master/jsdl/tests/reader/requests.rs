use serde_json::json;
use topcluster_jsdl::without_submitter;
use topcluster_model::Shape;

use crate::{accepted, assert_refused, document};

#[test]
fn json_and_jsdl_give_the_same_command() {
    let request = json!({"executable": "x", "arguments": ["a b"], "environment": {"V": "1"}});
    let jsdl = document("<Argument>a b</Argument><Environment name='V'>1</Environment>", "", "");
    assert_eq!(accepted(&request.to_string()).first().command, accepted(&jsdl).first().command);
}

#[test]
fn keys_override_the_enclosed_document() {
    let script = "#!/bin/sh\n#SBATCH -N4 -c2 -A old -p short";
    let request = json!({"document": script, "nodes": 2, "project": "new", "lambda": 0.25});
    let job = accepted(&request.to_string()).first().clone();
    assert_eq!(job.closeness.lambda(), Some(0.25));
    assert_eq!(job.resources.shape.value, Shape::Nodes { nodes: 2, cores_each: 2 });
    assert_eq!([job.project.unwrap().value, job.queue.unwrap().value], ["new", "short"]);
}

#[test]
fn bad_json_is_refused_with_its_line() {
    for (text, line, cause) in [
        ("{\n\"exectuable\": \"x\"}", 2, "did you mean `executable`?"),
        ("{\"executable\": \"x\",\n\"nodes\": 0}", 2, "a positive number"),
        ("{\"executable\": \"x\",\n\"nodes\": \"2\"}", 2, "invalid type"),
        ("{\"executable\": \"x\",\n\"arguments\": [\"\\u0000\"]}", 2, "NUL"),
        ("{\n“executable”: 1}", 2, "straight quotes"),
        ("{}", 1, "nothing to run"),
    ] {
        assert_refused(text, line, cause);
    }
}

#[test]
fn a_shell_takes_the_place_of_the_documents_command() {
    let program = "<Argument filesystemName='HOME'>a</Argument><Output>o</Output>";
    let sweep = crate::sweeps::assign("//Output", "<LoopInteger start='1' end='3'/>");
    let jsdl = document(program, "", &format!("<Sweep>{sweep}</Sweep>"));
    let request =
        json!({"document": jsdl, "executable": "sh", "arguments": ["-i"], "terminal": {}});
    let session = accepted(&request.to_string());
    let job = session.first();
    assert_eq!((session.job_count(), job.rerunnable, &job.command.output), (1, false, &None));
    assert_eq!(job.command.arguments, ["-i"]);
    assert_eq!(job.setup.rooted, []);
}

#[test]
fn a_job_is_the_same_from_whichever_shell_it_is_submitted() {
    let essence = |name: &str, host: &str| {
        let request = json!({"name": name, "submitter": {"host": host}}).to_string();
        without_submitter(request.as_bytes()).into_owned()
    };
    assert_eq!(essence("a", "one"), essence("a", "two"));
    assert_ne!(essence("a", "one"), essence("b", "one"));
}

#[test]
fn a_count_may_be_written_with_a_point_if_it_is_whole() {
    let request = |nodes| format!(r#"{{"executable": "x", "nodes": {nodes}}}"#);
    assert_eq!(accepted(&request("2.0")).first().resources.shape.value.total_cores(), 2);
    for nodes in ["2.5", "-1", "1e30"] {
        assert_refused(&request(nodes), 1, "a whole number");
    }
}

#[test]
fn a_file_in_none_of_the_forms_is_told_what_they_are() {
    assert_refused("sort <in >out", 1, "a batch script with #!");
    assert_refused(" \n", 1, "empty");
}

#[test]
fn members_share_no_allocation_if_the_scheduler_or_their_script_would_tell_them_apart() {
    let swept = |path| {
        let sweep = crate::sweeps::assign(path, "<LoopInteger start='1' end='2'/>");
        document("", "<GPUsPerNode>1</GPUsPerNode>", &format!("<Sweep>{sweep}</Sweep>"))
    };
    let array = |rest| format!("#!/bin/sh\n#SBATCH -a 1-2 {rest}");
    for (text, own_allocation) in [
        (swept("//Executable"), false),
        (swept("//GPUsPerNode"), true),
        (array(""), false),
        (array("-o %4j.out"), true),
        (array("\nmkdir $SLURM_JOB_ID"), true),
    ] {
        assert_eq!(accepted(&text).first().setup.own_allocation, own_allocation, "{text}");
    }
}

#[test]
fn counts_that_are_given_outright_are_not_predicted_again() {
    let sized = include_str!("../../../../examples/jobs/deadline.jsdl");
    let is_sized = |cores: Option<u32>| {
        accepted(&json!({"document": sized, "cores": cores}).to_string()).first().sizing.is_some()
    };
    assert!(is_sized(None) && !is_sized(Some(1)));
}
