//! Latency groups.

use axum::extract::State;
use maud::html;
use topcluster_placement::GroupSummary;

use super::frame::{Page, page, table, tile};
use crate::api::caller::Caller;
use crate::master::Master;

pub(super) async fn show(master: State<Master>, caller: Caller) -> Page {
    let summary = crate::api::groups::list(master, caller.clone()).await?.0;
    let row = |group: &GroupSummary| {
        html! {
            td { (group.leader) }
            td.number { @if let Some(latency) = group.mean_latency { (format!("{latency:.3} ms")) } }
            td.number { @if let Some(power) = group.power { (format!("{power:.2}")) } }
            td { @for node in &group.nodes { span.tag { (node) } } }
        }
    };
    let body = html! {
        h1 { "Latency groups" }
        .tiles {
            (tile("Groups", summary.groups.len(), format_args!("from {} measured pairs", summary.measured_pairs)))
            (tile("Threshold", format_args!("{:.3} ms", summary.threshold), "for a round trip"))
        }
        (table(&["Leader", "#Mean latency", "#Power", "Hosts"], summary.groups.iter().map(row), "No hosts have been measured."))
    };
    Ok(page(Some(&caller), "Groups", &body))
}
