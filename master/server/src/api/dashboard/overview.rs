//! The site at a glance.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use topcluster_api::{HostState, HostStatus, JobFilter, Order};
use topcluster_control::Control;

use super::frame::{Page, page};
use super::shapes::{tile, word};
use super::utilisation::{Span, charts};
use super::{cache, hosts, jobs};
use crate::api::caller::Caller;
use crate::clock::now;
use crate::master::Master;

const RECENT_JOBS: usize = 6;
const HOSTS_NAMED: usize = 3;

#[derive(Deserialize)]
pub(super) struct Options {
    #[serde(default)]
    span: Span,
}

pub(super) async fn show(
    master: State<Master>,
    caller: Caller,
    Query(Options { span }): Query<Options>,
) -> Page {
    let since = now().since_epoch().saturating_sub(span.length());
    let mut samples = master.stored(move |archive| archive.samples(since)).await?;
    let read = |it: &Control| (it.sample(), it.counters().clone(), it.engine().is_paused());
    let (current, counters, is_paused) = master.state.read(read).await?;
    samples.push(current);
    let all_hosts = crate::api::hosts::list(master.clone(), caller.clone()).await?.0;
    let newest =
        JobFilter { order: Order::Newest, limit: Some(RECENT_JOBS), ..JobFilter::default() };
    let recent = crate::api::jobs::list(master, caller.clone(), Query(newest)).await?;
    let body = html! {
        #summary data-live {
            @if is_paused { (hosts::paused(&caller)) }
            (out_of_use(&all_hosts))
            .tiles {
                (tile("Jobs with hosts", current.active, format_args!("{} queued", current.queued)))
                (tile("Cores held", current.allocated_cores, format_args!("of {} that are up", current.cores)))
                (hosts_tile(&all_hosts))
                (tile("VMs running", current.running_vms, format_args!("{} in the pool", current.pooled_vms)))
                (cache::hit_rate(&counters))
            }
            (charts(span, &samples, now()))
            h2 { "Latest jobs" }
            (jobs::listing(&recent.jobs))
        }
    };
    Ok(page(Some(&caller), "Overview", &body))
}

fn hosts_tile(hosts: &[HostStatus]) -> Markup {
    let count = |state| hosts.iter().filter(|host| host.state == state).count();
    let others = [HostState::Drained, HostState::Down, HostState::Asleep, HostState::Unlisted];
    let others = others.into_iter().filter(|state| count(*state) > 0);
    let others = String::from_iter(others.map(|it| format!(", {} {}", count(it), word(it))));
    tile("Hosts up", count(HostState::Up), format_args!("of {}{others}", hosts.len()))
}

fn out_of_use(hosts: &[HostStatus]) -> Markup {
    let is_out = |host: &&HostStatus| matches!(host.state, HostState::Drained | HostState::Down);
    let out = Vec::from_iter(hosts.iter().filter(is_out));
    html! {
        @if !out.is_empty() {
            p #out-of-use.notice {
                span { @for host in out.iter().take(HOSTS_NAMED) {
                    span.line { (host.name) " is " (word(host.state)) @if let Some(reason) = &host.reason { ": " (reason) } }
                } }
                a href="/hosts" { @if out.len() > HOSTS_NAMED { (out.len() - HOSTS_NAMED) " more" } @else { "Hosts" } }
            }
        }
    }
}
