//! Health, readiness and Prometheus metrics.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use topcluster_api::HostState;
use topcluster_control::{Control, Counters, Vitals};

use super::caller::Caller;
use super::{ApiError, hosts};
use crate::master::Master;
use crate::room;

const PATIENCE: Duration = Duration::from_secs(5);

/// Whether the task that owns the state answers.
pub(super) async fn health(State(master): State<Master>) -> (StatusCode, &'static str) {
    match tokio::time::timeout(PATIENCE, master.state.read(|_| ())).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the master does not answer\n"),
    }
}

/// Whether a job could be accepted and started.
pub(super) async fn readiness(State(master): State<Master>) -> (StatusCode, &'static str) {
    let objection = match master.state.read(|control| control.sample().cores).await {
        Err(_) => "the master is shutting down\n",
        Ok(0) => "no host is up\n",
        Ok(_) if room::check(&master.config().state_dir).is_err() => "the disk is full\n",
        Ok(_) => return (StatusCode::OK, "ok\n"),
    };
    (StatusCode::SERVICE_UNAVAILABLE, objection)
}

pub(super) async fn metrics(
    master: State<Master>,
    caller: Caller,
) -> Result<impl IntoResponse, ApiError> {
    let read = |control: &Control| {
        (
            control.sample(),
            control.counters().clone(),
            control.engine().is_paused(),
            control.vitals(),
        )
    };
    let (now, ever, is_paused, vitals) = master.state.read(read).await?;
    let for_alerts = for_alerts(&vitals, room::free(&master.config().state_dir).unwrap_or(0));
    let dates = dates(&master);
    let hosts = hosts::list(master, caller).await?.0;
    let in_state = |state| hosts.iter().filter(|host| host.state == state).count() as u64;
    let states = [
        ("up", HostState::Up),
        ("down", HostState::Down),
        ("asleep", HostState::Asleep),
        ("drained", HostState::Drained),
        ("unlisted", HostState::Unlisted),
    ];

    let ended =
        [("completed", ever.completed), ("failed", ever.failed), ("cancelled", ever.cancelled)];
    let obtained = [("cold", ever.cold), ("saved", ever.saved), ("paused", ever.paused)];
    let text = [
        family("hosts", "Hosts", "state", states.map(|(name, state)| (name, in_state(state)))),
        family(
            "jobs",
            "Jobs without hosts and with",
            "state",
            [("queued", now.queued), ("active", now.active)],
        ),
        family(
            "vms",
            "Virtual machines",
            "state",
            [("running", now.running_vms), ("pooled", now.pooled_vms)],
        ),
        single("cores", "Cores of the hosts that are up", now.cores),
        single("held_cores", "Cores that placeholders hold", now.allocated_cores),
        single("paused", "Whether an admin has paused all starts", is_paused.into()),
        family("jobs_ended_total", "Jobs that have ended", "state", ended),
        family("vms_obtained_total", "VMs that ended jobs obtained", "from", obtained),
        family(
            "job_seconds_total",
            "Time that ended jobs spent",
            "phase",
            Counters::PHASES.into_iter().zip(ever.seconds),
        ),
        single(
            "requeues_total",
            "Attempts that a fault of the site cut short",
            ever.requeues + vitals.open_requeues as u64,
        ),
        dates,
        for_alerts,
    ];
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], text.concat()))
}

/// Each is there only at a site that has the thing.
fn dates(master: &Master) -> String {
    let expiry = master.certificate.as_ref().map(|certificate| certificate.expires());
    let term = master.term.as_ref().filter(|_| master.config().masters.len() > 1);
    let dates = [
        ("certificate_expiry_timestamp_seconds", "When the API's certificate expires", expiry),
        (
            "standby_seen_timestamp_seconds",
            "When a standby was last able to take over",
            term.map(|term| term.standby.borrow().last),
        ),
    ];
    let known = dates.into_iter().filter_map(|(name, help, time)| {
        Some(single(name, help, time?.duration_since(UNIX_EPOCH).ok()?.as_secs()))
    });
    known.collect()
}

/// `packaging/alerts.yml` has the rules that read these.
fn for_alerts(vitals: &Vitals, free_bytes: u64) -> String {
    let seen = vitals.scheduler_seen.map_or(0, |at| at.since_epoch().as_secs());
    [
        single(
            "start_timestamp_seconds",
            "When the master started",
            vitals.began.since_epoch().as_secs(),
        ),
        single(
            "scheduler_seen_timestamp_seconds",
            "When the scheduler last listed its hosts, or 0",
            seen,
        ),
        single(
            "failing_hosts",
            "Hosts with an image or their bare metal set aside",
            vitals.failing_hosts as u64,
        ),
        single(
            "longest_release_seconds",
            "How long the slowest job has been giving back its nodes",
            vitals.longest_release.as_secs(),
        ),
        single(
            "lost_hosts",
            "Hosts that are down, though nobody has drained them",
            vitals.lost_hosts as u64,
        ),
        single("ready_jobs", "Jobs that wait for nothing but hosts", vitals.ready_jobs as u64),
        single("disk_free_bytes", "Room on the master's disk until jobs are refused", free_bytes),
    ]
    .concat()
}

fn head(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    format!("# HELP topcluster_{name} {help}.\n# TYPE topcluster_{name} {kind}\n")
}

fn single(name: &str, help: &str, value: u64) -> String {
    format!("{}topcluster_{name} {value}\n", head(name, help))
}

/// Labels are our own words, so nothing needs escaping.
fn family(
    name: &str,
    help: &str,
    label: &str,
    values: impl IntoIterator<Item = (&'static str, impl Display)>,
) -> String {
    let line = |(word, value)| format!("topcluster_{name}{{{label}=\"{word}\"}} {value}\n");
    head(name, help) + &values.into_iter().map(line).collect::<String>()
}
