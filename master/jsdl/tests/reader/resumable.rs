//! `--resumable` and `--total-time`, in each form of document.

use serde_json::json;

fn total_seconds(text: &str) -> Result<Option<Option<u64>>, String> {
    let document =
        topcluster_jsdl::read(text.as_bytes()).map_err(|it| format!("{}: {it}", it.line))?;
    Ok(document
        .first()
        .resources
        .resumable
        .map(|it| it.value.total_time.map(|time| time.as_secs())))
}

fn script(options: &str) -> String {
    format!("#!/bin/sh\r\n#SBATCH {options}\r\n")
}

fn jsdl(elements: &str) -> String {
    format!(
        r#"<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl" xmlns:tc="urn:topcluster:jsdl:1">
        <JobDescription><Application/><tc:Image>docker://a</tc:Image>{elements}</JobDescription></JobDefinition>"#
    )
}

#[test]
fn a_script_a_document_and_keys_say_the_same() {
    let document = jsdl("<tc:Resumable> true </tc:Resumable><tc:TotalTime> 90000 </tc:TotalTime>");
    let keys = json!({"script": script("-n1"), "resumable": true, "total_time_s": 90_000});
    for text in [&script("--resumable --total-time 1-01"), &document, &keys.to_string()] {
        assert_eq!(total_seconds(text), Ok(Some(Some(90_000))), "{text}");
    }
    assert_eq!(total_seconds(&script("--resumable")), Ok(Some(None)));
    assert_eq!(
        total_seconds(&json!({"document": document, "resumable": false}).to_string()),
        Ok(None)
    );
}

#[test]
fn a_total_time_must_be_a_limit_and_a_resumable_jobs() {
    for (text, cause) in [
        (script("--total-time=10"), "needs --resumable"),
        (jsdl("<tc:TotalTime>60</tc:TotalTime>"), "needs --resumable"),
        (script("--resumable --total-time=0"), "above 0"),
        (script("--resumable --total-time=3651-0"), "at most 3650 days"),
        (
            jsdl("<tc:Resumable>true</tc:Resumable><tc:TotalTime>0</tc:TotalTime>"),
            "a positive number",
        ),
    ] {
        let refusal = total_seconds(&text).unwrap_err();
        assert!(refusal.starts_with("2: ") && refusal.contains(cause), "{refusal}");
    }
}
