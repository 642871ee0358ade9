//! The hosts, and keeping jobs off them.

use std::collections::HashMap;

use axum::extract::State;
use maud::{Markup, html};
use topcluster_api::{CacheEntry, HostStatus};
use topcluster_control::Control;

use super::controls::{Action, CONFIRM, dialog};
use super::frame::{Page, page};
use super::shapes::Column::{Buttons, Lead, Number, Remark, Text};
use super::shapes::{badge, escaped, size, table, text};
use crate::api::caller::Caller;
use crate::api::{cache, hosts};
use crate::master::Master;

const DRAIN: &str = "drain";

/// What `resume` would undo. A drain in the scheduler is the scheduler's to end.
#[derive(Clone, Copy, Default)]
struct Undoable {
    is_drained: bool,
    has_set_aside: bool,
}

fn undoable(control: &Control) -> HashMap<String, Undoable> {
    let hosts = control.engine().hosts().map(|(_, host)| {
        let is_drained = host.health.drained.is_some();
        (
            host.name.to_string(),
            Undoable { is_drained, has_set_aside: !host.health.set_aside.is_empty() },
        )
    });
    hosts.collect()
}

pub(super) async fn show(master: State<Master>, caller: Caller) -> Page {
    let hosts = hosts::list(master.clone(), caller.clone()).await?.0;
    let (is_paused, undoable) =
        master.state.read(|it| (it.engine().is_paused(), undoable(it))).await?;
    let mut vms: HashMap<String, Vec<CacheEntry>> = HashMap::new();
    for vm in cache::list(master, caller.clone()).await?.0 {
        vms.entry(vm.host.clone()).or_default().push(vm);
    }
    let row = |host: &HostStatus| {
        [
            html! { span.whole { (host.name) } },
            badge(host.state),
            html! { @if let Some(reason) = &host.reason { (reason) } },
            html! { @if let Some(os) = &host.os { span.whole { (os) } } @if let Some(it) = &host.accelerator { small { (it) } } },
            html! { meter max=(host.cores) value=(host.held_cores) {} " " (host.held_cores) " of " (host.cores) },
            text(size(host.memory_mib.saturating_mul(1 << 20))),
            html! { @for image in &host.images { span.tag title=(image.mode) { (image.name) } } },
            html! { @for vm in vms.get(&host.name).into_iter().flatten() { .whole { (vm.name) " " (badge(vm.state)) } } },
            html! { @if caller.is_admin { (buttons(&host.name, undoable.get(&host.name).copied().unwrap_or_default())) } },
        ]
    };
    let columns = [
        Lead("Host"),
        Lead("State"),
        Remark("Reason"),
        Text("System"),
        Number("Cores held"),
        Number("Memory"),
        Text("Images"),
        Text("VMs"),
        Buttons,
    ];
    let pause = Action::new("Pause starts", "PUT /v1/pause")
        .asking(CONFIRM, "Start no job on any host? Those that run carry on.");
    let body = html! {
        #hosts data-live {
            .heading { h1 { "Hosts" } @if caller.is_admin && !is_paused { (pause) } }
            @if is_paused { (paused(&caller)) }
            (table(columns, hosts.iter().map(row), "No host has joined."))
        }
        @if caller.is_admin { (drain_dialog()) }
    };
    Ok(page(Some(&caller), "Hosts", &body))
}

pub(super) fn paused(caller: &Caller) -> Markup {
    html! {
        p #paused.notice {
            span { "An admin has paused all starts. Jobs are accepted, and those that run carry on." }
            @if caller.is_admin { (Action::new("Unpause", "DELETE /v1/pause")) }
        }
    }
}

fn buttons(host: &str, Undoable { is_drained, has_set_aside }: Undoable) -> Markup {
    let call = |method| format!("{method} /v1/nodes/{}/drain", escaped(host));
    html! {
        @if is_drained || has_set_aside { (Action::new("Resume", call("DELETE"))) }
        @if !is_drained { (Action::new("Drain", call("PUT")).asking(DRAIN, format!("Drain {host}"))) }
    }
}

fn drain_dialog() -> Markup {
    let fields = html! {
        p.hint { "It gets no new jobs. Those that run carry on." }
        label { "Reason, which all users can read" input name="reason" required pattern=".*\\S.*"; }
        label.inline { input type="checkbox" name="move"; " Move its resumable jobs to other hosts" }
    };
    dialog(DRAIN, &fields)
}
