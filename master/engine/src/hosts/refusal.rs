//! Why no host or image could ever run a job, and what the site offers instead.

use std::collections::BTreeSet;
use std::time::Duration;

use topcluster_model::{Name, NodeKind, Per, SchedulerHost, Shape};

use super::Cluster;
use super::eligibility::most_room;
use crate::{App, Demand, Host, HostFacts, Needs};

/// A site of 10,000 hosts must not answer with all their names.
const MAX_OFFERS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("no host has joined this site yet")]
    NoHosts,
    #[error("there is no queue `{asked}`; the site offers {offered}")]
    Queue { asked: Name, offered: String },
    #[error("a wall time of {} s is more than the {} s that queue `{queue}` allows", asked.as_secs(), most.as_secs())]
    WallTime { asked: Duration, most: Duration, queue: Name },
    #[error("none of the named hosts is in the job's queue; the site offers {offered}")]
    Hosts { offered: String },
    #[error("no host has the architecture `{asked}`; the site offers {offered}")]
    Architecture { asked: Name, offered: String },
    #[error("no host or image runs `{asked}`; the site offers {offered}")]
    Os { asked: Name, offered: String },
    #[error("the images that could run this job are for members of {groups}")]
    Restricted { groups: String },
    #[error("no {kind} node can run this job; on {kind} nodes the site offers {offered}")]
    NodeKind { kind: NodeKind, offered: String },
    #[error(
        "no host has a kernel for your own image: that comes with an image that the site has built"
    )]
    NoKernel,
    #[error("it would run in VMs, which others can reach only on hosts with a bridge")]
    NoBridge,
    #[error("`{label}` {cause}")]
    Application { label: Name, cause: String },
    #[error("each of {labels} can be had, but no host or image can have them all")]
    Combination { labels: String },
    #[error("{asked} cores on one node are more than any suitable host has; the most is {most}")]
    CoresPerNode { asked: u32, most: u32 },
    #[error(
        "{asked_mib} MiB of memory are more than any suitable host has; the most is {most_mib} MiB"
    )]
    Memory { asked_mib: u64, most_mib: u64 },
    #[error("{asked} nodes are more than the site has for this job; the most is {most}")]
    Nodes { asked: u32, most: u64 },
    #[error("{}", wrong_cores(*asked, *most))]
    Cores { asked: u32, most: u64 },
}

fn wrong_cores(asked: u32, most: u64) -> String {
    match asked {
        0 => "a job needs at least one core".into(),
        _ => format!("{asked} cores are more than the site has for this job; the most is {most}"),
    }
}

fn list<'a, T: AsRef<str> + 'a>(names: impl Iterator<Item = &'a T>) -> String {
    let names: BTreeSet<&str> = names.map(AsRef::as_ref).collect();
    let shown = names.iter().take(MAX_OFFERS).copied().collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "none".into(),
        count if count > MAX_OFFERS => format!("{shown} and {} more", count - MAX_OFFERS),
        _ => shown,
    }
}

fn not_installable(app: &App, needs: &Needs) -> Refusal {
    let supported =
        app.platforms.iter().map(|platform| &platform.os).filter(|os| {
            needs.stack.iter().all(|app| app.platforms.iter().any(|on| on.os == **os))
        });
    let cause = if supported.clone().any(|os| needs.accepts_os(os)) {
        "is on no suitable host, and neither a build account nor a VM can install it for this job"
            .into()
    } else {
        format!("cannot be installed on that system; it is offered on {}", list(supported))
    };
    Refusal::Application { label: app.label.clone(), cause }
}

impl Cluster {
    pub(crate) fn admit(&mut self, demand: &Demand) -> Result<(), Refusal> {
        if demand.shape.total_cores() == 0 {
            return Err(Refusal::Cores { asked: 0, most: 0 });
        }
        if !self.eligibility(demand).could_ever_run(demand.shape) {
            self.check_address(&demand.needs)?;
            self.check_software(&demand.needs)?;
            return Err(self.size_refusal(demand));
        }
        let queues = self.queues_of(&demand.needs);
        let longest = queues.max_by_key(|queue| queue.max_wall_time.unwrap_or(Duration::MAX));
        let queue = longest.ok_or(Refusal::NoHosts)?;
        match (demand.wall_time, queue.max_wall_time) {
            (Some(asked), Some(most)) if asked > most => {
                Err(Refusal::WallTime { asked, most, queue: queue.name.as_str().into() })
            }
            _ => Ok(()),
        }
    }

    fn addressed<'a>(
        &'a self,
        needs: &'a Needs,
    ) -> impl Iterator<Item = (&'a Host, &'a SchedulerHost, &'a HostFacts)> + Clone {
        let hosts = self.hosts().filter(|(_, host)| self.is_addressed(host, needs));
        hosts.filter_map(|(_, host)| Some((host, host.listing.as_ref()?, host.facts.as_ref()?)))
    }

    /// Adds the job's conditions one by one, and blames the first that leaves no host.
    fn check_address(&self, needs: &Needs) -> Result<(), Refusal> {
        if let Some(asked) = self.unknown_queue(needs) {
            let offered = list(self.queues.iter().map(|queue| &queue.name));
            return Err(Refusal::Queue { asked: asked.into(), offered });
        }
        let in_queue = Needs { queue: needs.queue.clone(), ..Needs::default() };
        let named = Needs { hosts: needs.hosts.clone(), ..in_queue.clone() };
        let leaves_none = |needs| self.addressed(needs).next().is_none();
        if leaves_none(&in_queue) {
            return Err(Refusal::NoHosts);
        }
        if leaves_none(&named) {
            let offered = list(self.addressed(&in_queue).map(|(host, ..)| &host.name));
            return Err(Refusal::Hosts { offered });
        }
        match &needs.architecture {
            Some(asked) if leaves_none(needs) => {
                let offered = list(self.addressed(&named).map(|(.., facts)| &facts.architecture));
                Err(Refusal::Architecture { asked: asked.clone(), offered })
            }
            _ => Ok(()),
        }
    }

    fn check_software(&self, needs: &Needs) -> Result<(), Refusal> {
        let hosts = self.addressed(needs).map(|(.., facts)| facts);
        let systems = hosts.clone().flat_map(|facts| facts.systems().collect::<Vec<_>>());
        if let Some(asked) = &needs.os
            && !systems.clone().any(|os| os == asked)
        {
            return Err(Refusal::Os { asked: asked.clone(), offered: list(systems) });
        }
        let placeable = |needs: &Needs| hosts.clone().any(|facts| facts.place(needs).is_some());
        let opens =
            |group: &&Name| placeable(&Needs { groups: vec![(*group).clone()], ..needs.clone() });
        if !placeable(needs) && self.image_groups.iter().any(|group| opens(&group)) {
            return Err(Refusal::Restricted {
                groups: list(self.image_groups.iter().filter(opens)),
            });
        }
        if !placeable(needs) && placeable(&Needs { takes_connections: false, ..needs.clone() }) {
            return Err(Refusal::NoBridge);
        }
        if !placeable(needs) && needs.image.is_some() {
            return Err(Refusal::NoKernel);
        }
        if let Some(kind) = needs.node_kind
            && !placeable(&Needs { stack: Vec::new(), ..needs.clone() })
        {
            let images = hosts.clone().flat_map(|facts| &facts.images);
            let offered = match kind {
                NodeKind::Physical => list(hosts.map(|facts| &facts.os)),
                NodeKind::Virtual => list(images.map(|image| &image.os)),
            };
            return Err(Refusal::NodeKind { kind, offered });
        }
        if needs.stack.is_empty() || placeable(needs) {
            return Ok(());
        }
        for app in needs.applications() {
            let stack = needs.with_requirements([app]).into_iter();
            let stack = stack.map(|it| App { is_named_dependency: false, ..it.clone() }).collect();
            let alone = Needs { stack, ..needs.clone() };
            if !placeable(&alone) {
                return Err(not_installable(app, &alone));
            }
        }
        Err(Refusal::Combination { labels: list(needs.applications().map(|app| &app.label)) })
    }

    fn size_refusal(&self, demand: &Demand) -> Refusal {
        let needs = &demand.needs;
        let suitable = self.addressed(needs).filter(|(.., facts)| facts.place(needs).is_some());
        let listings = suitable.map(|(_, listing, _)| listing);
        let asked = demand.shape.least_per_host();
        let most = listings.clone().map(|listing| listing.cores).max().unwrap_or(0);
        if asked > most {
            return Refusal::CoresPerNode { asked, most };
        }
        let large = listings.clone().filter(|listing| listing.cores >= asked);
        let most_mib = large.map(|listing| listing.memory_mib).max().unwrap_or(0);
        let times = match demand.memory_per() {
            Per::Node => 1,
            Per::Cores(each) => asked.div_ceil(each.max(1)),
        };
        let asked_mib = demand.memory_mib.unwrap_or(0).saturating_mul(times.into());
        if asked_mib > most_mib {
            return Refusal::Memory { asked_mib, most_mib };
        }
        let most = listings.map(|listing| most_room(listing, demand)).sum();
        match demand.shape {
            Shape::Nodes { nodes, .. } => Refusal::Nodes { asked: nodes, most },
            Shape::Cores(cores) => Refusal::Cores { asked: cores, most },
        }
    }
}
