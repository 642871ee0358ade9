//! What a report rests on: the scenario's values, and what the simulation assumes and ignores.

use std::time::Duration;

use humantime::format_duration;
use itertools::Itertools;
use maud::{Markup, html};

use crate::model::Model;
use crate::results::Results;
use crate::scenario::{Draw, Jobs, Resize};
use crate::setup::Setup;
use crate::tables::{counted, time_span};

/// A long list names only this many items.
const MOST_NAMED: usize = 8;

const ASSUMED: [&str; 7] = [
    "Every decision about VMs, applications and preferred hosts is made by the engine that the master runs.",
    "The engine and the scheduler know a job's requested time, never its true one. No job is killed for overrunning.",
    "A job's cores may lie on any hosts, and a host may serve several jobs.",
    "A job with any VM among its nodes is slowed as a whole.",
    "Each step costs the same every time, however many hosts take it at once.",
    "The pool and the site prefixes start empty. A build is made once for each system, and unpacked afterwards.",
    "All the site's jobs go through TopCluster, and the scheduler hears at once of a change in its preferences.",
];

const IGNORED: [&str; 6] = [
    "Priorities, fair share, partitions, limits and reservations.",
    "Memory, GPUs, licences and the network's shape.",
    "Dependencies between jobs, and how users react to shorter or longer waits.",
    "The real site's outages, and its jobs that never ran.",
    "Staging of files, and contention for disks and the network.",
    "What the jobs really needed: logs name no system or application, so the scenario does.",
];

pub(super) fn section(results: &Results) -> Markup {
    html! {
        section {
            h2 { "What this rests on" }
            dl { @for (name, text) in values(results) { dt { (name) } dd { (text) } } }
            .figures {
                div { h3 { "Assumed" } ul { @for text in ASSUMED { li { (text) } } } }
                div { h3 { "Ignored" } ul { @for text in IGNORED { li { (text) } } } }
            }
        }
    }
}

fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(MOST_NAMED);
    let more = (more > 0).then(|| format!("and {more} more"));
    items.take(MOST_NAMED).chain(more).join(", ")
}

fn values(results: &Results) -> impl Iterator<Item = (&'static str, String)> {
    let Results { scenario, requirements, .. } = results;
    let hosts = scenario.hosts.iter().map(|group| {
        let (hosts, cores) =
            (counted(group.count.0.into(), "host"), counted(group.cores.0.into(), "core"));
        format!("{hosts} with {cores} and {}", group.os)
    });
    let systems =
        scenario.jobs.systems.iter().map(|(os, odds)| format!("{os} (weight {})", odds.0));
    let packages =
        requirements.packages.iter().map(|it| format!("{} ({} MiB)", it.name, it.size_mib));
    let failures = scenario.failures.host_every().map(|every| {
        let repair = format_duration(scenario.failures.repair);
        format!("each host fails every {} on average, for {repair}", format_duration(every))
    });
    let boots =
        scenario.failures.boot_odds.map(|odds| format!("a VM fails to start with odds {}", odds.0));
    let values = [
        ("Hosts", some_of(hosts)),
        ("Jobs", jobs(&scenario.jobs, scenario.rules.len())),
        ("Systems", some_of(systems)),
        ("Applications", some_of(packages)),
        ("Costs", costs(results)),
        ("Cache", cache(results)),
        ("Failures", failures.into_iter().chain(boots).join("; ")),
    ];
    values.into_iter().filter(|(_, text)| !text.is_empty())
}

fn jobs(rules: &Jobs, mapped_by: usize) -> String {
    let who = if rules.draw == Draw::PerUser { "user" } else { "job" };
    let parts = [
        rules.first.map(|first| format!("the first {}", first.0)),
        rules.cores.map(|resize| match resize {
            Resize::Log2Minus(less) => format!("cores are log2 of the log's, less {less}"),
            Resize::DivideBy(divisor) => format!("cores are divided by {}", divisor.0),
        }),
        rules.arrival_gaps.map(|it| format!("gaps between arrivals are multiplied by {}", it.0)),
        Some(match mapped_by as u64 {
            0 => format!("each {who} draws a system and an application"),
            count => format!(
                "systems and applications come from {}, and else each {who} draws among those with a weight",
                counted(count, "rule")
            ),
        }),
    ];
    parts.into_iter().flatten().join("; ")
}

fn costs(Results { scenario, .. }: &Results) -> String {
    let costs = &scenario.costs;
    let steps = [
        ("dispatch", costs.dispatch),
        ("boot", costs.boot),
        ("clone", costs.of_clone()),
        ("restore", costs.restore),
        ("build", costs.build),
        ("build per GiB", costs.build_per_mib.saturating_mul(1024)),
        ("unpack", costs.unpack),
        ("unpack per GiB", costs.unpack_per_mib.saturating_mul(1024)),
        ("launch", costs.launch),
        ("shelve", costs.shelve),
        ("release", costs.release),
    ];
    let of_checkpoints = [("save", costs.save), ("load", costs.load)];
    let steps = steps.into_iter().chain(
        of_checkpoints.into_iter().filter(|_| scenario.models().contains(&Model::Resumable)),
    );
    let paid = steps.filter(|(_, cost)| *cost > Duration::ZERO);
    let mut paid = paid.map(|(name, cost)| format!("{name} {}", time_span(cost.as_secs_f64())));
    format!("{}; a job in VMs runs {} times as long", paid.join(", "), scenario.vms.slowdown.0)
}

fn cache(Results { trace, scenario, requirements, .. }: &Results) -> String {
    let (cache, model) = (&scenario.cache, Model::Hybrid);
    let config = Setup { trace, scenario, requirements, cache, model, seed: 0 }.config();
    let owners = if scenario.vms.shared { "shared between owners" } else { "each for one owner" };
    format!(
        "policy {}; on each host {} MiB of applications, and {} in {} MiB, {owners}",
        config.policy,
        config.room_on_host.mib,
        counted(config.pool.max_vms as u64, "pooled VM"),
        config.pool.disk_mib,
    )
}
