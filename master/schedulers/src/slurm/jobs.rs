//! Marks our jobs, and finds them again in `squeue`.

use topcluster_model::HoldEnd;

use super::client::Client;
pub(super) use crate::mark::mark;
use crate::mark::read_mark;
use crate::{SchedulerError, Sighting, SightingState, unanswered};

const FIELDS: [&str; 7] =
    ["JobID", "UserName", "State", "Reason", "NodeList", "exit_code", "Comment"];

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
    let ours = jobs.iter().filter_map(|&[id, owner, state, reason, hosts, status, comment]| {
        let (role, attempt) = read_mark(comment, site)?;
        // The record of a submission that Slurm refused. Another may follow for the attempt.
        if (state, reason) == ("FAILED", "BadConstraints") {
            return None;
        }
        // No status is `0`, `0:0` or nothing, depending on Slurm's version.
        let never_ran = !hosts.is_empty() && status.trim_matches(['0', ':']).is_empty();
        let state = match state {
            "CANCELLED" if never_ran => SightingState::Ended(HoldEnd::CancelledAtLaunch),
            _ => read_state(state, reason),
        };
        Some(Sighting { attempt, role, id: id.trim().into(), owner: owner.into(), state })
    });
    Ok(ours.collect())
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
        let output = "1<>ann<>RUNNING<>None<>n1<>0<>topcluster:north:hold:7.1<>\n\
            2<>ann<>RUNNING<>None<>n1<>0<>topcluster:north2:hold:7.1<>\n\
            3<>bo<>RUNNING<>None<>n1<>0<>two\nlines|topcluster:north:hold:7.1<>\n\
            4<>bo<>RUNNING<>None<>n1<>0<>(null)<>\n\
            5<>ann<>PENDING<>None<><>0<>topcluster:north:inner:7.1<>\n";
        assert_eq!(ids(output), ["1", "5"]);
        assert!(ids("").is_empty());
    }

    #[test]
    fn a_refused_submission_is_not_a_hold_that_ended() {
        assert!(
            ids("1<>ann<>FAILED<>BadConstraints<><>1<>topcluster:north:hold:7.1<>\n").is_empty()
        );
    }

    #[test]
    fn a_cancelled_job_with_hosts_and_no_status_was_never_launched() {
        for (hosts, status, end) in [
            ("n1", "0", HoldEnd::CancelledAtLaunch),
            ("n[1-2]", "0:0", HoldEnd::CancelledAtLaunch),
            ("n1", "", HoldEnd::CancelledAtLaunch),
            ("n1", "36608", HoldEnd::Cancelled),
            ("n1", "0:15", HoldEnd::Cancelled),
            ("", "0", HoldEnd::Cancelled),
        ] {
            let output =
                format!("1<>ann<>CANCELLED<>None<>{hosts}<>{status}<>topcluster:north:hold:7.1<>");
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
