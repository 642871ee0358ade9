//! Health, readiness and Prometheus metrics.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::caller::Caller;
use super::{ApiError, hosts};
use crate::history::Sample;
use crate::master::Master;
use crate::room;
use crate::state::Tallies;
use crate::views::HostState;

const PATIENCE: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Label = [(&'static str, &'static str); 1];

/// Whether the task that owns the state answers.
pub(super) async fn health(State(master): State<Master>) -> (StatusCode, &'static str) {
    match tokio::time::timeout(PATIENCE, master.state.ask(|_| ())).await {
        Ok(Ok(())) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the master does not answer\n"),
    }
}

/// Whether a job could be accepted and started.
pub(super) async fn readiness(State(master): State<Master>) -> (StatusCode, &'static str) {
    let objection = match master.state.ask(|state| Sample::of(state).cores).await {
        Err(_) => "the master is shutting down\n",
        Ok(0) => "no host is up\n",
        Ok(_) if room::check(&master.config.state_dir).is_err() => "the disk is full\n",
        Ok(_) => return (StatusCode::OK, "ok\n"),
    };
    (StatusCode::SERVICE_UNAVAILABLE, objection)
}

pub(super) async fn metrics(
    master: State<Master>,
    caller: Caller,
) -> Result<impl IntoResponse, ApiError> {
    let read = |state: &mut crate::state::State| {
        (Sample::of(state), state.tallies.clone(), state.engine.is_paused())
    };
    let (now, ever, is_paused) = master.state.ask(read).await?;
    let hosts = hosts::list(master, caller).await?.0;
    let in_state = |state| hosts.iter().filter(|host| host.state == state).count() as u64;
    let states = [
        ("up", HostState::Up),
        ("down", HostState::Down),
        ("drained", HostState::Drained),
        ("unlisted", HostState::Unlisted),
    ];

    let mut all = Registry::with_prefix("topcluster");
    all.register(
        "hosts",
        "Hosts",
        gauges("state", states.map(|(name, state)| (name, in_state(state)))),
    );
    all.register(
        "jobs",
        "Jobs that wait for hosts or have them",
        gauges("state", [("queued", now.queued), ("active", now.active)]),
    );
    all.register(
        "vms",
        "Virtual machines",
        gauges("state", [("running", now.running_vms), ("pooled", now.pooled_vms)]),
    );
    all.register("cores", "Cores of the hosts that are up", ConstGauge::new(now.cores));
    all.register("held_cores", "Cores that placeholders hold", ConstGauge::new(now.held_cores));
    all.register(
        "paused",
        "Whether an admin has paused all starts",
        ConstGauge::new(u64::from(is_paused)),
    );
    let ended =
        [("completed", ever.completed), ("failed", ever.failed), ("cancelled", ever.cancelled)];
    all.register(
        "jobs_ended",
        "Jobs that have ended",
        counters("state", ended.map(|(name, count)| (name, count as f64))),
    );
    let obtained = [("cold", ever.cold), ("saved", ever.saved), ("paused", ever.paused)];
    all.register(
        "vms_obtained",
        "VMs that ended jobs obtained",
        counters("from", obtained.map(|(name, count)| (name, count as f64))),
    );
    all.register(
        "job_seconds",
        "Time that ended jobs spent in each phase",
        counters("phase", Tallies::PHASES.into_iter().zip(ever.seconds)),
    );
    let requeues = Counter::<u64>::default();
    requeues.inc_by(ever.requeues);
    all.register("requeues", "Attempts of ended jobs that a fault of the site cut short", requeues);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &all).map_err(std::io::Error::other)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}

fn gauges<const N: usize>(
    label: &'static str,
    values: [(&'static str, u64); N],
) -> Family<Label, Gauge<u64, AtomicU64>> {
    let family = Family::<Label, Gauge<u64, AtomicU64>>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).set(value);
    }
    family
}

fn counters(
    label: &'static str,
    values: impl IntoIterator<Item = (&'static str, f64)>,
) -> Family<Label, Counter<f64, AtomicU64>> {
    let family = Family::<Label, Counter<f64, AtomicU64>>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).inc_by(value);
    }
    family
}
