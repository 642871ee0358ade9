//! The driver's reading of what a real server answered, in two versions of its commands.

use serde_json::Value;
use topcluster_model::{JobEnd, SchedulerError, SchedulerJobState};

use super::client::PBS;
use super::inventory::PbsInventory;
use super::jobs::{self, GONE};
use super::records::{self, Record};
use crate::commands::Answer;

fn transcripts(numbers: &[u32]) -> Vec<Value> {
    let path = std::env::var("TOPCLUSTER_CORPUS").unwrap() + "/pbs/transcripts.jsonl";
    let text = std::fs::read_to_string(path).unwrap();
    let find = |number| {
        let name = format!("\"{number:03}-");
        serde_json::from_str(text.lines().find(|line| line.contains(&name)).unwrap()).unwrap()
    };
    numbers.iter().map(find).collect()
}

fn answer(transcript: &Value) -> Answer {
    let text = |key: &str| transcript[key].as_str().unwrap_or_default();
    let messages: Vec<_> = text("stderr").lines().map(String::from).collect();
    let error = (transcript["exit_code"] != 0).then(|| PBS.classify(&messages));
    Answer { output: text("stdout").into(), messages, error }
}

/// The jobs or nodes of a listing in JSON, with the attributes that its text would have.
fn listed(transcript: &Value, key: &str) -> Vec<Record> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let record = |(name, attributes): (&String, &Value)| {
        let mut record = Record { name: name.clone(), ..Record::default() };
        for (name, value) in attributes.as_object().unwrap() {
            match value.as_object() {
                Some(resources) => record.attributes.extend(
                    resources.iter().map(|(each, value)| (format!("{name}.{each}"), text(value))),
                ),
                None => drop(record.attributes.insert(name.clone(), text(value))),
            }
        }
        record
    };
    let listing: Value = serde_json::from_str(&answer(transcript).output).unwrap();
    listing[key].as_object().unwrap().iter().map(record).collect()
}

fn states(numbers: &[u32]) -> Vec<SchedulerJobState> {
    transcripts(numbers).iter().map(|it| jobs::state(&listed(it, "Jobs")[0])).collect()
}

#[test]
#[ignore = "needs the public data"]
fn every_ending_is_told_apart() {
    for (numbers, end) in [
        (&[111, 114, 121, 127, 131][..], JobEnd::Exited),
        (&[78, 81, 140, 143, 326, 564], JobEnd::Cancelled),
        (&[133], JobEnd::TimedOut),
        (&[572], JobEnd::NodeFailed),
    ] {
        assert_eq!(
            states(numbers),
            vec![SchedulerJobState::Ended(end); numbers.len()],
            "{numbers:?}"
        );
    }
}

#[test]
#[ignore = "needs the public data"]
fn a_job_has_not_ended_until_it_is_finished_whatever_its_exit_status() {
    assert_eq!(states(&[35, 129, 146]), vec![SchedulerJobState::Running; 3]);
    for state in states(&[45, 48, 51, 570, 580]) {
        assert!(matches!(state, SchedulerJobState::Pending { .. }), "{state:?}");
    }
}

#[test]
#[ignore = "needs the public data"]
fn folded_and_wide_listings_agree_and_unknown_jobs_are_passed_over() {
    let read = |transcript: &Value| {
        records::parse(&answer(transcript).ignoring(&GONE).unwrap(), "Job Id: ")
    };
    let [folded, wide, mixed] =
        &transcripts(&[39, 40, 156]).iter().map(read).collect::<Vec<_>>()[..]
    else {
        panic!("not three")
    };
    assert_eq!(folded[0].get("Variable_List"), wide[0].get("Variable_List"));
    assert_eq!(jobs::state(&wide[0]), SchedulerJobState::Running);
    assert_eq!(mixed.iter().map(|job| &job.name).collect::<Vec<_>>(), ["25.head", "26.head"]);
}

#[test]
#[ignore = "needs the public data"]
fn a_server_that_is_down_has_not_refused_and_has_no_empty_queue() {
    for transcript in transcripts(&[611, 612, 613, 616, 617, 619, 620, 622]) {
        let outcome = answer(&transcript).ignoring(&GONE);
        assert!(matches!(outcome, Err(SchedulerError::Unanswered { .. })), "{transcript}");
    }
}

#[test]
#[ignore = "needs the public data"]
fn only_the_expected_error_messages_are_ignored() {
    for transcript in transcripts(&[83, 84, 86, 468]) {
        answer(&transcript).ignoring(&[GONE[0], GONE[1], "Unknown node"]).unwrap();
    }
    for transcript in transcripts(&[25, 75, 439, 528]) {
        let outcome = answer(&transcript).ignoring(&[GONE[0], GONE[1], "Unknown node"]);
        assert!(matches!(outcome, Err(SchedulerError::Refused { .. })), "{transcript}");
    }
}

#[test]
#[ignore = "needs the public data"]
fn a_host_that_is_allocated_whole_has_no_room() {
    let queue = Record { name: "workq".into(), ..Record::default() };
    let nodes = listed(&transcripts(&[42])[0], "nodes");
    let hosts = PbsInventory::new(&[queue], &nodes, &["workq".into()]).unwrap().hosts;
    assert_eq!((hosts[0].name.as_str(), hosts[0].free["ncpus"]), ("host1", 0));
    assert!(hosts[0].total["ncpus"] > 0);
}
