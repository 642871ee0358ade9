//! Hosts, the cache and applications.

use std::collections::HashMap;

use axum::extract::State;
use maud::{Markup, html};
use topcluster_api::{ApplicationStatus, CacheEntry, CacheState, HostStatus};
use topcluster_control::Counters;

use super::frame::{Page, badge, duration, page, table, tile};
use crate::api::caller::Caller;
use crate::api::{applications, cache, hosts};
use crate::master::Master;

pub(super) async fn hosts(master: State<Master>, caller: Caller) -> Page {
    let hosts = hosts::list(master.clone(), caller.clone()).await?.0;
    let mut vms: HashMap<String, Vec<CacheEntry>> = HashMap::new();
    for vm in cache::list(master, caller.clone()).await?.0 {
        vms.entry(vm.host.clone()).or_default().push(vm);
    }
    let row = |host: &HostStatus| {
        html! {
            td { (host.name) }
            td { (badge(host.state)) @if let Some(reason) = &host.reason { small { (reason) } } }
            td { (host.os.as_deref().unwrap_or_default()) }
            td.number { meter max=(host.cores) value=(host.held_cores) {} " " (host.held_cores) " of " (host.cores) }
            td.number { (host.memory_mib / 1024) " GiB" }
            td { (host.accelerator.as_deref().unwrap_or_default()) }
            td { @for image in &host.images { span.tag title=(image.mode) { (image.name) } } }
            td { @for vm in vms.get(&host.name).into_iter().flatten() { div { (vm.name) " " (badge(vm.state)) } } }
        }
    };
    let headings =
        ["Host", "State", "System", "#Cores held", "#Memory", "Accelerator", "Images", "VMs"];
    let body = html! { h1 { "Hosts" } #hosts data-live { (table(&headings, hosts.iter().map(row), "No host has joined.")) } };
    Ok(page(Some(&caller), "Hosts", &body))
}

pub(super) fn hit_rate(counters: &Counters) -> Markup {
    let (hits, all) =
        (counters.paused + counters.saved, counters.paused + counters.saved + counters.cold);
    let rate = (100 * hits).checked_div(all).map_or("–".into(), |percent| format!("{percent}%"));
    tile(
        "Cache hit rate",
        rate,
        format_args!(
            "{} paused, {} saved, {} cold",
            counters.paused, counters.saved, counters.cold
        ),
    )
}

pub(super) async fn cache(master: State<Master>, caller: Caller) -> Page {
    let counters = master.state.read(|control| control.counters().clone()).await?;
    let mut vms = cache::list(master, caller.clone()).await?.0;
    vms.sort_by(|a, b| b.score.total_cmp(&a.score));
    let in_tier = |state| vms.iter().filter(move |vm| vm.state == state);
    let (paused, saved) = (in_tier(CacheState::Paused), in_tier(CacheState::Saved));
    let row = |vm: &CacheEntry| {
        html! {
            td { (vm.name) @if vm.pinned { " " span.tag { "pinned" } } }
            td { (vm.host) }
            td { (vm.image) small { (vm.cores) " × core, " (vm.memory_mib) " MiB" } }
            td { (badge(vm.state)) }
            td { (vm.owner.as_deref().unwrap_or("anyone")) }
            td.number { (duration(vm.idle_seconds)) }
            td.number { strong { (duration(vm.value)) } }
            td {
                span.tag { "boot " (duration(vm.boot_value)) }
                @for app in &vm.applications { span.tag { (app.application) " " (duration(app.value)) } }
            }
        }
    };
    let body = html! {
        h1 { "Cache" }
        #cache data-live {
            .tiles {
                (hit_rate(&counters))
                (tile("Paused", paused.clone().count(), format_args!("{} MiB of memory", paused.map(|vm| vm.memory_mib).sum::<u64>())))
                (tile("Saved", saved.clone().count(), format_args!("{} MiB of disk", saved.map(|vm| vm.disk_mib).sum::<u64>())))
            }
            (table(&["VM", "Host", "Image", "State", "For", "#Idle", "#Value", "Of which"], vms.iter().map(row), "There are no VMs."))
            p.hint { "A VM's value is the time that it is expected to save the next job. The last one is evicted first." }
        }
    };
    Ok(page(Some(&caller), "Cache", &body))
}

pub(super) async fn applications(master: State<Master>, caller: Caller) -> Page {
    let applications = applications::list(master, caller.clone()).await?.0;
    let tags = |names: &[String]| html! { @for name in names { span.tag { (name) } } };
    let row = |app: &ApplicationStatus| {
        html! {
            td { (app.name) }
            td { (app.version) }
            td { (app.description) @if let Some(problem) = &app.problem { small.bad { (problem) } } }
            td { (tags(&app.systems)) }
            td { (tags(&app.built_for)) }
        }
    };
    let headings = ["Name", "Version", "Description", "Installs on", "Built for"];
    let body = html! { h1 { "Applications" } (table(&headings, applications.iter().map(row), "The site offers no applications.")) };
    Ok(page(Some(&caller), "Applications", &body))
}
