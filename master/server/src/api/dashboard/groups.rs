//! Latency groups.

use axum::extract::State;
use maud::html;
use topcluster_placement::GroupSummary;

use super::frame::{Page, page};
use super::shapes::Column::{Lead, Number, Text};
use super::shapes::{table, tags, text, tile};
use crate::api::caller::Caller;
use crate::master::Master;

pub(super) async fn show(master: State<Master>, caller: Caller) -> Page {
    let summary = crate::api::groups::list(master, caller.clone()).await?.0;
    let row = |group: &GroupSummary| {
        [
            text(&group.leader),
            html! { @if let Some(latency) = group.mean_latency { (format!("{latency:.3} ms")) } },
            html! { @if let Some(power) = group.power { (format!("{power:.2}")) } },
            tags(&group.nodes),
        ]
    };
    let columns = [Lead("Leader"), Number("Mean latency"), Number("Power"), Text("Hosts")];
    let body = html! {
        h1 { "Latency groups" }
        #groups data-live {
            .tiles {
                (tile("Groups", summary.groups.len(), format_args!("from {} measured pairs", summary.measured_pairs)))
                (tile("Threshold", format_args!("{:.3} ms", summary.threshold), "for a round trip"))
            }
            (table(columns, summary.groups.iter().map(row), "No hosts have been measured."))
        }
    };
    Ok(page(Some(&caller), "Groups", &body))
}
