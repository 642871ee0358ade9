//! Marks our jobs, and finds them again in `squeue`.

use topcluster_model::HoldEnd;

use super::client::Client;
pub(super) use crate::mark::mark;
use crate::mark::read_mark;
use crate::{SchedulerError, Sighting, SightingState, unanswered};

const FIELDS: [&str; 9] = [
    "JobID",
    "UserName",
    "State",
    "Reason",
    "NodeList",
    "exit_code",
    "TimeUsed",
    "StartTime",
    "Comment",
];

/// Our jobs in one partition, or in all, since a user can move a job.
pub(super) async fn list(
    client: &Client,
    site: &str,
    partition: Option<&str>,
) -> Result<Vec<Sighting>, SchedulerError> {
    // A comment can hold any separator that its author knows, so this one is new every time,
    // and passed in the environment, which `ps` does not show.
    let random = getrandom::u64().map_err(|error| unanswered(error.to_string()))?;
    let separator = format!("<{random:x}>");
    let output = client
        .call("squeue")
        .args(["--noheader", "--all", "--states=all"])
        .args(partition.map(|partition| format!("--partition={partition}")))
        .env("SQUEUE_FORMAT2", &FIELDS.map(|field| format!("{field}:{separator}")).join(","))
        .env("SLURM_TIME_FORMAT", "%s")
        .run()
        .await?;
    parse(&output, &separator, site)
}

fn parse(output: &str, separator: &str, site: &str) -> Result<Vec<Sighting>, SchedulerError> {
    let fields: Vec<_> = output.split(separator).collect();
    let (jobs, rest) = fields.as_chunks::<{ FIELDS.len() }>();
    // A job that is missed counts as ended, so half an answer is no answer.
    if !matches!(rest, [end] if end.trim().is_empty()) {
        return Err(unanswered("squeue's output is cut short or not in the format asked for"));
    }
    let ours = jobs.iter().filter_map(
        |&[id, owner, state, reason, hosts, status, time, start, comment]| {
            let (role, attempt) = read_mark(comment, site)?;
            // The record of a submission that Slurm refused. Another may follow for the attempt.
            if (state, reason) == ("FAILED", "BadConstraints") {
                return None;
            }
            let state = match state {
                "CANCELLED" if !hosts.is_empty() => {
                    SightingState::Ended(cancellation(status, time, start))
                }
                _ => read_state(state, reason),
            };
            Some(Sighting { attempt, role, id: id.trim().into(), owner: owner.into(), state })
        },
    );
    Ok(ours.collect())
}

/// Of a job that had hosts. slurmd cancels one that it cannot launch, just as an admin would.
fn cancellation(status: &str, time_used: &str, start: &str) -> HoldEnd {
    match (status, time_used) {
        (_, "0:00" | "0:01") => {
            HoldEnd::CancelledAtOnce { started: start.parse().unwrap_or_default() }
        }
        // How no status is printed depends on Slurm's version.
        ("" | "0" | "0:0", _) => HoldEnd::CancelledAtLaunch,
        _ => HoldEnd::Cancelled,
    }
}

fn read_state(state: &str, reason: &str) -> SightingState {
    SightingState::Ended(match state {
        "COMPLETED" | "FAILED" => HoldEnd::Exited,
        "CANCELLED" => HoldEnd::Cancelled,
        "TIMEOUT" | "DEADLINE" => HoldEnd::TimedOut,
        "OUT_OF_MEMORY" => HoldEnd::OutOfMemory,
        "PREEMPTED" => HoldEnd::Preempted,
        "NODE_FAIL" | "BOOT_FAIL" => HoldEnd::NodeFailed,
        "RUNNING" | "COMPLETING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING"
        | "STAGE_OUT" => return SightingState::Running,
        "PENDING" => return SightingState::Pending { reason: reason.into() },
        _ => return SightingState::Pending { reason: format!("{state} ({reason})") },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(output: &str) -> Vec<String> {
        parse(output, "<>", "north").unwrap().into_iter().map(|job| job.id).collect()
    }

    #[test]
    fn only_jobs_with_exactly_this_sites_mark_are_seen() {
        let output = "1<>ann<>RUNNING<>None<>n1<>0<>0:00<>9<>topcluster:north:hold:7.1<>\n\
            2<>ann<>RUNNING<>None<>n1<>0<>0:00<>9<>topcluster:north2:hold:7.1<>\n\
            3<>bo<>RUNNING<>None<>n1<>0<>0:00<>9<>two\nlines|topcluster:north:hold:7.1<>\n\
            4<>bo<>RUNNING<>None<>n1<>0<>0:00<>9<>(null)<>\n\
            5<>ann<>PENDING<>None<><>0<>0:00<>9<>topcluster:north:inner:7.1<>\n";
        assert_eq!(ids(output), ["1", "5"]);
        assert!(ids("").is_empty());
    }

    #[test]
    fn a_refused_submission_is_not_a_hold_that_ended() {
        assert!(
            ids("1<>ann<>FAILED<>BadConstraints<><>1<>0:00<>9<>topcluster:north:hold:7.1<>\n")
                .is_empty()
        );
    }

    #[test]
    fn a_cancellation_tells_how_far_the_job_had_come() {
        for (hosts, status, time, end) in [
            ("", "0", "0:00", HoldEnd::Cancelled),
            ("n1", "0", "0:03", HoldEnd::CancelledAtLaunch),
            ("n[1-2]", "0:0", "0:03", HoldEnd::CancelledAtLaunch),
            ("n1", "", "0:03", HoldEnd::CancelledAtLaunch),
            ("n1", "36608", "0:01", HoldEnd::CancelledAtOnce { started: 9 }),
            ("n1", "36608", "0:02", HoldEnd::Cancelled),
            ("n1", "0:15", "1:00:00", HoldEnd::Cancelled),
        ] {
            let output = format!(
                "1<>ann<>CANCELLED<>None<>{hosts}<>{status}<>{time}<>9<>topcluster:north:hold:7.1<>"
            );
            assert_eq!(parse(&output, "<>", "north").unwrap()[0].state, SightingState::Ended(end));
        }
    }

    #[test]
    fn output_that_is_cut_short_is_not_an_empty_queue() {
        assert!(parse("1<>ann<>RUNN", "<>", "north").is_err());
        assert!(parse("1 batch job ann R\n", "<>", "north").is_err());
    }

    #[test]
    fn an_unknown_state_is_pending_under_its_own_name() {
        let reason = "EXPEDITING (None)".into();
        assert_eq!(read_state("EXPEDITING", "None"), SightingState::Pending { reason });
    }
}
