//! What has become of one owner's jobs that have our mark or are adopted.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use topcluster_model::{
    AttemptId, JobEnd, JobRole, Obstacle, SchedulerJob, SchedulerJobId, SchedulerJobState,
};

use super::inventory::parse_time;
use super::marks::Marks;
use super::squeue::{self, Row};
use crate::commands::Client;
use crate::error::Result;
use crate::owner::Owner;

const IDS_PER_CALL: usize = 1000;

/// Looks in every partition, since a user or a plug-in can move a job.
pub(super) async fn list(
    client: &Client,
    marks: &Marks,
    owner: &Owner,
    placeholders: &[(AttemptId, SchedulerJobId)],
) -> Result<Vec<SchedulerJob>> {
    let rows = squeue::of(client, owner).await?;
    let marks = marks.of(client, owner, &rows).await?;
    let adopted = placeholders.iter().filter(|(attempt, _)| attempt.job.is_adopted());
    let adopted: HashMap<_, _> =
        adopted.map(|(attempt, id)| (id, (JobRole::Placeholder, *attempt))).collect();
    let runs_others = rows.iter().any(|row| row.state == "RUNNING");
    let ours = rows
        .iter()
        .zip(marks)
        .filter_map(|(row, mark)| Some((row, adopted.get(&row.id).copied().or(mark)?)));
    Ok(ours.filter_map(|(row, mark)| read_job(row, mark, &owner.name, runs_others)).collect())
}

/// Looks up, in the site's accounting, the ends of placeholders that the controller forgot.
pub(super) async fn recall(
    client: &Client,
    owner: &Owner,
    placeholders: &[(AttemptId, SchedulerJobId)],
    listed: &[SchedulerJob],
) -> Vec<SchedulerJob> {
    let listed: HashSet<_> = listed.iter().map(|job| &job.id).collect();
    let missing = placeholders.iter().filter(|(_, id)| !listed.contains(id));
    let missing: HashMap<_, _> = missing.map(|(attempt, id)| (id.as_str(), *attempt)).collect();
    let ended = |line: &str| {
        let [id, uid, state, status] = line.split('|').collect::<Vec<_>>()[..] else { return None };
        // As in `CANCELLED by 1000`.
        let state = state.split(' ').next()?.into();
        let row = Row { id: id.into(), state, status: status.into(), ..Row::default() };
        let found = read_job(&row, (JobRole::Placeholder, *missing.get(id)?), &owner.name, false)?;
        let has_ended = matches!(found.state, SchedulerJobState::Ended(_));
        (has_ended && uid == owner.uid.to_string()).then_some(found)
    };
    let mut recalled = Vec::new();
    for ids in Vec::from_iter(missing.keys().copied()).chunks(IDS_PER_CALL) {
        let sacct = client.call("sacct").args(["--allocations", "--noheader", "--parsable2"]);
        let asked = ["--format=JobID,UID,State,ExitCode", &format!("--jobs={}", ids.join(","))];
        let accounts = sacct.args(asked).run().await.unwrap_or_default();
        recalled.extend(accounts.lines().filter_map(ended));
    }
    recalled
}

fn read_job(
    row: &Row,
    (role, attempt): (JobRole, AttemptId),
    owner: &str,
    runs_others: bool,
) -> Option<SchedulerJob> {
    // This is the record of a submission that Slurm refused. Another may follow for the attempt.
    if (&*row.state, &*row.reason) == ("FAILED", "BadConstraints") {
        return None;
    }
    let unlimited = (row.time_limit == "UNLIMITED").then_some(Duration::MAX);
    Some(SchedulerJob {
        attempt,
        role,
        id: row.id.clone(),
        owner: owner.into(),
        state: state(row, runs_others),
        restarts: row.restarts.parse().unwrap_or(0),
        is_preempted: row.preempted.parse::<u64>().is_ok(),
        time_limit: unlimited.or(parse_time(&row.time_limit)),
        time_used: parse_time(&row.time_used),
        exit_code: exit_code(row),
    })
}

fn exit_code(row: &Row) -> Option<u8> {
    let (code, signal) = match row.status.split_once(':') {
        Some((code, signal)) => (code.parse().ok()?, signal.parse().ok()?),
        None => row.status.parse::<u16>().ok()?.to_be_bytes().into(),
    };
    // A shell reports 128 plus the signal. The signal's own highest bit tells of a core dump.
    let code = if signal == 0_u8 { code } else { signal | 0x80 };
    ((code == 0) == (row.state == "COMPLETED")).then_some(code)
}

/// Classifies a job that had hosts. slurmd cancels a job that it cannot launch, as admins do.
fn cancellation(row: &Row) -> JobEnd {
    match (&*row.status, &*row.time_used) {
        (_, "0:00" | "0:01") => {
            JobEnd::CancelledAtOnce { started: row.started.parse().unwrap_or_default() }
        }
        // A missing status is printed in one of these ways, depending on Slurm's version.
        ("" | "0" | "0:0", _) => JobEnd::CancelledAtLaunch,
        _ => JobEnd::Cancelled,
    }
}

fn state(row: &Row, runs_others: bool) -> SchedulerJobState {
    let Row { state, reason, .. } = row;
    SchedulerJobState::Ended(match state.as_str() {
        "COMPLETED" | "FAILED" => JobEnd::Exited,
        "CANCELLED" if !row.hosts.is_empty() => cancellation(row),
        "CANCELLED" => JobEnd::Cancelled,
        "TIMEOUT" | "DEADLINE" => JobEnd::TimedOut,
        "OUT_OF_MEMORY" => JobEnd::OutOfMemory,
        "PREEMPTED" => JobEnd::Preempted,
        "NODE_FAIL" | "BOOT_FAIL" => JobEnd::NodeFailed,
        "RUNNING" | "COMPLETING" | "SUSPENDED" | "STOPPED" | "SIGNALING" | "RESIZING"
        | "STAGE_OUT" => return SchedulerJobState::Running,
        _ => {
            let obstacle = obstacle(reason, runs_others);
            let reason =
                if state == "PENDING" { reason.clone() } else { format!("{state} ({reason})") };
            return SchedulerJobState::Pending { reason, obstacle };
        }
    })
}

/// Slurm has over a hundred reasons for limits, each named for whose it is and what it counts.
fn obstacle(reason: &str, runs_others: bool) -> Obstacle {
    let has = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    let is_limit = ["QOS", "Assoc", "Max", "Partition"].iter().any(|it| reason.starts_with(it));
    // A limit that jobs share is freed when one of them ends.
    let is_shared = has(&["Grp", "PerUser", "PerAccount"]);
    let (on_time, on_memory) =
        (has(&["Wall", "Time", "Minutes", "Mins"]), has(&["Mem", "Billing"]));
    match reason {
        "Resources" => Obstacle::Resources,
        "Priority" => Obstacle::Priority,
        _ if reason.starts_with("launch") && reason.ends_with("held") => Obstacle::LaunchFailed,
        _ if is_limit && (on_time || on_memory) && !(is_shared && runs_others) => {
            Obstacle::Limit { on_time, on_memory }
        }
        _ => Obstacle::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(row: &Row) -> Option<SchedulerJob> {
        read_job(row, (JobRole::Placeholder, "7.1".parse().unwrap()), "ann", false)
    }

    fn row(state: &str, reason: &str) -> Row {
        Row { state: state.into(), reason: reason.into(), started: "9".into(), ..Row::default() }
    }

    #[test]
    fn a_refused_submission_is_not_a_placeholder_that_ended() {
        assert_eq!(read(&row("FAILED", "BadConstraints")), None);
    }

    #[test]
    fn a_cancellation_tells_how_far_the_job_had_come() {
        for (hosts, status, time, end) in [
            ("", "0", "0:00", JobEnd::Cancelled),
            ("n1", "0", "0:03", JobEnd::CancelledAtLaunch),
            ("n[1-2]", "0:0", "0:03", JobEnd::CancelledAtLaunch),
            ("n1", "", "0:03", JobEnd::CancelledAtLaunch),
            ("n1", "36608", "0:01", JobEnd::CancelledAtOnce { started: 9 }),
            ("n1", "36608", "0:02", JobEnd::Cancelled),
            ("n1", "0:15", "1:00:00", JobEnd::Cancelled),
        ] {
            let [hosts, status, time_used] = [hosts, status, time].map(Into::into);
            let row = Row { hosts, status, time_used, ..row("CANCELLED", "None") };
            assert_eq!(read(&row).unwrap().state, SchedulerJobState::Ended(end));
        }
    }

    #[test]
    fn an_exit_code_is_read_in_both_forms_and_never_guessed() {
        let code =
            |state, status: &str| exit_code(&Row { status: status.into(), ..row(state, "") });
        assert_eq!([code("FAILED", "768"), code("FAILED", "3:0")], [Some(3); 2]);
        assert_eq!(code("COMPLETED", "0:0"), Some(0));
        assert_eq!(
            [code("FAILED", "11"), code("FAILED", "139"), code("FAILED", "0:11")],
            [Some(139); 3]
        );
        assert_eq!(code("FAILED", "0"), None);
    }

    #[test]
    fn an_unknown_state_is_pending_under_its_own_name() {
        let (reason, obstacle) = ("EXPEDITING (None)".into(), Obstacle::Other);
        assert_eq!(
            state(&row("EXPEDITING", "None"), false),
            SchedulerJobState::Pending { reason, obstacle }
        );
    }

    #[test]
    fn a_shared_limit_is_blamed_only_while_nothing_of_the_owners_runs() {
        let limit = |on_time, on_memory| Obstacle::Limit { on_time, on_memory };
        assert_eq!(obstacle("QOSMaxWallDurationPerJobLimit", true), limit(true, false));
        assert_eq!(obstacle("AssocMaxMemPerJob", true), limit(false, true));
        assert_eq!(obstacle("AssocGrpMemLimit", false), limit(false, true));
        for reason in ["AssocGrpMemLimit", "QOSMaxMemoryPerUser", "BeginTime", "AssocMaxJobsLimit"]
        {
            assert_eq!(obstacle(reason, true), Obstacle::Other, "{reason}");
        }
    }
}
