//! Services, with their nodes and endpoints.

use axum::extract::{Query, State};
use maud::{Markup, html};
use topcluster_services::views::{ServiceNode, ServiceState, ServiceStatus};

use super::controls::{Action, CONFIRM, dialog};
use super::frame::{Page, page};
use super::shapes::Column::{Lead, Number, Text};
use super::shapes::{badge, duration, escaped, table, text};
use crate::api::caller::Caller;
use crate::api::services;
use crate::master::Master;

const SCALE: &str = "scale";

pub(super) async fn show(master: State<Master>, caller: Caller) -> Page {
    let all = services::list(master, caller.clone(), Query(Default::default())).await?.0;
    let body = html! {
        h1 { "Services" }
        #services data-live {
            @if all.is_empty() { p.empty { "There are no services." } }
            @for each in &all { (service(each)) }
        }
        (dialog(SCALE, &html! {
            label { "Requests a second" input type="number" name="hit_rate" min="0" step="any"; }
            p.hint { "Without a number, the service follows its file again." }
        }))
    };
    Ok(page(Some(&caller), "Services", &body))
}

fn service(service: &ServiceStatus) -> Markup {
    let row = |node: &ServiceNode| {
        [
            html! { a href={ "/jobs/" (node.job) } { (node.job) } },
            badge(node.state),
            text(node.host.as_deref().unwrap_or_default()),
            text(format_args!("{:.0}%", 100.0 * node.load)),
            html! { @if let Some(seconds) = node.seconds_left { (duration(seconds as f64)) } },
            html! { @for (component, endpoints) in &service.endpoints {
                @for it in endpoints.iter().filter(|it| it.job == node.job) { span.tag { (component) " × " (it.weight) " at " (it.address) } }
            } },
        ]
    };
    let columns = [
        Lead("Job"),
        Lead("State"),
        Text("Host"),
        Number("Planned load"),
        Number("Time left"),
        Text("Endpoints"),
    ];
    let (name, owner) = (&service.name, &service.owner);
    let call = |method, verb| {
        format!("{method} /v1/services/{}{verb}?owner={}", escaped(name), escaped(owner))
    };
    html! {
        .heading {
            h2 { (name) }
            @if service.state != ServiceState::Stopping {
                .buttons {
                    (Action::new("Scale", call("POST", "/scale")).asking(SCALE, format!("Scale {name}")))
                    (Action::new("Stop", call("DELETE", "")).asking(CONFIRM, format!("Stop {name} of {owner}?")).dangerous())
                }
            }
        }
        p.facts {
            (badge(service.state))
            span.soft { "Of " (service.owner) ". Nodes wanted: " (service.wanted_nodes) }
            @if let Some(rate) = service.hit_rate.observed { span.soft { (format!("{rate:.1}")) " requests a second" } }
        }
        @for note in service.start_failure.iter().chain(&service.notes) { p.trouble { (note) } }
        (table(columns, service.nodes.iter().map(row), "It has no nodes."))
    }
}
