//! The VMs with their values, and warming, pinning and evicting them.

use std::collections::BTreeSet;

use axum::extract::State;
use maud::{Markup, html};
use topcluster_api::{CacheEntry, CacheState};
use topcluster_control::Counters;

use super::controls::{Action, CONFIRM, dialog};
use super::frame::{Page, page};
use super::shapes::Column::{Buttons, Lead, Number, Text};
use super::shapes::{badge, duration, escaped, size, table, text, tile};
use crate::api::caller::Caller;
use crate::api::{ApiError, applications, cache, hosts};
use crate::master::Master;

const WARM: &str = "warm";

pub(super) fn hit_rate(&Counters { paused, saved, cold, .. }: &Counters) -> Markup {
    let percent = (100 * (paused + saved)).checked_div(paused + saved + cold);
    let rate = percent.map_or("–".into(), |percent| format!("{percent}%"));
    tile("Cache hit rate", rate, format_args!("{paused} paused, {saved} saved, {cold} cold"))
}

pub(super) async fn show(master: State<Master>, caller: Caller) -> Page {
    let counters = master.state.read(|control| control.counters().clone()).await?;
    let mut vms = cache::list(master.clone(), caller.clone()).await?.0;
    vms.sort_by(|a, b| b.score.total_cmp(&a.score));
    let warm_dialog = if caller.is_admin {
        warm_dialog(master, &caller).await?
    } else {
        html! {}
    };
    let tier = |label, state, what, mib: fn(&CacheEntry) -> u64| {
        let vms = vms.iter().filter(|vm| vm.state == state);
        let taken = size(vms.clone().map(mib).sum::<u64>().saturating_mul(1 << 20));
        tile(label, vms.count(), format_args!("{taken} of {what}"))
    };
    let row = |vm: &CacheEntry| {
        [
            html! { span.whole { (vm.name) } },
            html! { (badge(vm.state)) @if vm.pinned { " " span.tag { "pinned" } } },
            html! { strong { (duration(vm.value)) } },
            html! {
                span.tag { "boot " (duration(vm.boot_value)) }
                @for app in &vm.applications { span.tag { (app.application) " " (duration(app.value)) } }
            },
            text(&vm.host),
            html! { (vm.image) small { (vm.cores) " × core, " (vm.memory_mib) " MiB" } },
            text(vm.owner.as_deref().unwrap_or("anyone")),
            text(duration(vm.idle_seconds)),
            html! { @if caller.is_admin { (buttons(vm)) } },
        ]
    };
    let columns = [
        Lead("VM"),
        Lead("State"),
        Number("Value"),
        Text("Of which"),
        Text("Host"),
        Text("Image"),
        Text("For"),
        Number("Idle"),
        Buttons,
    ];
    let body = html! {
        #cache data-live {
            .heading {
                h1 { "Cache" }
                @if caller.is_admin { (Action::new("Warm a VM", "POST /v1/preparations").asking(WARM, "Warm a VM")) }
            }
            .tiles {
                (hit_rate(&counters))
                (tier("Paused", CacheState::Paused, "memory", |vm| vm.memory_mib))
                (tier("Saved", CacheState::Saved, "disk", |vm| vm.disk_mib))
            }
            (table(columns, vms.iter().map(row), "There are no VMs."))
            p.hint { "A VM's value is the time that it is expected to save the next job. The last one is evicted first." }
        }
        (warm_dialog)
    };
    Ok(page(Some(&caller), "Cache", &body))
}

fn buttons(vm: &CacheEntry) -> Markup {
    let path = format!("/v1/cache/{}", escaped(&vm.name));
    let (label, method) = if vm.pinned { ("Unpin", "DELETE") } else { ("Pin", "PUT") };
    let evict = Action::new("Evict", format!("DELETE {path}"))
        .asking(CONFIRM, format!("Destroy {} on {}?", vm.name, vm.host));
    html! {
        (Action::new(label, format!("{method} {path}/pin")))
        @if vm.state != CacheState::InUse { (evict.dangerous()) }
    }
}

async fn warm_dialog(master: State<Master>, caller: &Caller) -> Result<Markup, ApiError> {
    let hosts = hosts::list(master.clone(), caller.clone()).await?.0;
    let applications = applications::list(master, caller.clone()).await?.0;
    let systems = BTreeSet::from_iter(hosts.iter().flat_map(|host| &host.images).map(|it| &it.os));
    let fields = html! {
        p.hint { "A job of low priority makes a VM that anyone's next job can use." }
        input type="hidden" name="kind" value="virtual";
        label { "System" select name="os" {
            option value="" { "The host's" }
            @for os in systems { option { (os) } }
        } }
        label { "Application" select name="application" {
            option value="" { "None" }
            @for app in applications.iter().filter(|app| app.problem.is_none()) { option { (app.name) "/" (app.version) } }
        } }
        label { "Host" select name="host" {
            option value="" { "The scheduler's choice" }
            @for host in &hosts { option { (host.name) } }
        } }
        details {
            summary { "Size, for an image that cannot be resized" }
            label { "Cores" input type="number" name="cores" min="1" max=(u32::MAX); }
            label { "Memory in MiB" input type="number" name="memory_mib" min="1" max=(u32::MAX); }
        }
    };
    Ok(dialog(WARM, &fields))
}
