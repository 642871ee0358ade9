//! Queues, and hosts with what they have and what is free.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use topcluster_model::{Inventory, SchedulerHost, SchedulerQueue};

use super::client;
use super::names::is_guest;
use super::records::{self, Record};
use crate::commands::Client;
use crate::error::{Result, refused};

/// Node states in which a job may start, if there is room.
const USABLE: [&str; 2] = ["free", "job-busy"];

/// All the vnodes with one `resources_available.host`.
#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub name: String,
    pub vnodes: Vec<String>,
    /// The listed queues that the host serves.
    pub queues: BTreeSet<String>,
    pub asleep: bool,
    pub closed: Option<String>,
    pub is_offline: bool,
    pub total: BTreeMap<String, i64>,
    pub free: BTreeMap<String, i64>,
    /// The values of resources that are not amounts.
    pub labels: BTreeSet<(String, String)>,
}

pub(super) struct PbsInventory {
    pub hosts: Vec<Host>,
    queues: Vec<Record>,
}

impl PbsInventory {
    pub(super) async fn read(client: &Client, listed: &[String]) -> Result<Self> {
        let (queues, nodes) = tokio::try_join!(client::queues(client), client::nodes(client))?;
        Self::new(&queues, &nodes, listed)
    }

    pub(super) fn new(all: &[Record], nodes: &[Record], listed: &[String]) -> Result<Self> {
        let find = |name: &String| {
            all.iter().find(|queue| queue.name == *name).cloned().ok_or_else(|| {
                let known = all.iter().map(|queue| &queue.name).join(", ");
                refused(format!("PBS has no queue `{name}`, only: {known}"))
            })
        };
        let queues: Vec<_> = listed.iter().map(find).collect::<Result<_, _>>()?;
        let with_own_nodes: BTreeSet<_> = nodes.iter().map(|node| node.get("queue")).collect();
        let mut hosts = BTreeMap::<_, Host>::new();
        for node in nodes.iter().filter(|node| !is_guest(node)) {
            let name = node.get("resources_available.host");
            let served = queues.iter().filter(|queue| {
                let own = if with_own_nodes.contains(&*queue.name) { &*queue.name } else { "" };
                node.is("queue", own) && suits(node, queue)
            });
            let served: Vec<_> = served.map(|queue| queue.name.clone()).collect();
            if !name.is_empty() && !served.is_empty() {
                let host = hosts.entry(name).or_default();
                host.name = name.into();
                host.queues.extend(served);
                host.add(node);
            }
        }
        Ok(Self { hosts: hosts.into_values().collect(), queues })
    }

    pub(super) fn listing(&self) -> Inventory {
        let host = |host: &Host| {
            let total = |resource| host.total.get(resource).copied().unwrap_or(0).unsigned_abs();
            SchedulerHost {
                name: host.name.clone(),
                cores: total("ncpus").try_into().unwrap_or(u32::MAX),
                memory_mib: total("mem") >> 20,
                queues: host.queues.iter().cloned().collect(),
                asleep: host.asleep,
                closed: host.closed.clone(),
                is_drained: host.is_offline,
            }
        };
        let queue = |queue: &Record| SchedulerQueue {
            name: queue.name.clone(),
            max_wall_time: records::duration(queue.get("resources_max.walltime")),
            ..SchedulerQueue::default()
        };
        Inventory {
            hosts: self.hosts.iter().map(host).collect(),
            queues: self.queues.iter().map(queue).collect(),
            requeues_by_default: true,
        }
    }
}

/// Sites also tie a queue to nodes through a scheduler's partition, or a label in `default_chunk`.
fn suits(node: &Record, queue: &Record) -> bool {
    let mut labels =
        queue.resources("default_chunk").filter(|(_, it)| records::amount(it).is_none());
    node.is("partition", queue.get("partition"))
        && labels.all(|(resource, value)| {
            match node.get(&format!("resources_available.{resource}")) {
                "" => value == "False",
                values => values.split(',').any(|has| has == value),
            }
        })
}

impl Host {
    fn add(&mut self, vnode: &Record) {
        self.vnodes.push(vnode.name.clone());
        let states = || vnode.get("state").split(',');
        let is_usable = states().all(|state| USABLE.contains(&state));
        self.is_offline |= states().any(|state| state == "offline");
        self.asleep |= states().any(|state| state == "sleep");
        // A node is `down` without a comment for a moment, as the server starts or gains a guest.
        let is_closed = |state| state == "offline" || state == "down" && !vnode.is("comment", "");
        if !self.asleep && states().any(is_closed) {
            let comment = Some(vnode.get("comment")).filter(|it| !it.is_empty());
            let reason = comment.unwrap_or("no reason is given");
            self.closed = Some(format!("{}: {reason}", vnode.get("state")));
        }
        for (resource, value) in vnode.resources("resources_available") {
            let Some(total) = records::amount(value) else {
                self.labels.extend(value.split(',').map(|one| (resource.into(), one.into())));
                continue;
            };
            let assigned = records::amount(vnode.get(&format!("resources_assigned.{resource}")));
            let free = if is_usable { total.saturating_sub(assigned.unwrap_or(0)) } else { 0 };
            for (sums, amount) in [(&mut self.total, total), (&mut self.free, free)] {
                let sum = sums.entry(resource.into()).or_default();
                *sum = sum.saturating_add(amount);
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Builds an inventory from lines such as `n1 state=free ncpus=2`.
    pub(in crate::pbs) fn inventory(queues: &str, nodes: &[&str]) -> PbsInventory {
        let node = |line: &&str| {
            let (name, rest) = line.split_once(' ').unwrap();
            let defaults = format!("{rest} state=free host={name}");
            let lines = defaults.split(' ').map(|pair| {
                let (key, value) = pair.split_once('=').unwrap();
                let is_own =
                    ["state", "queue", "partition", "comment"].contains(&key) || key.contains('.');
                format!("  {}{key} = {value}\n", if is_own { "" } else { "resources_available." })
            });
            format!("{name}\n{}", lines.collect::<String>())
        };
        let nodes = records::parse(&nodes.iter().map(node).collect::<String>(), "");
        let queues = records::parse(queues, "");
        let listed: Vec<_> = queues.iter().map(|queue| queue.name.clone()).collect();
        PbsInventory::new(&queues, &nodes, &listed).unwrap()
    }

    #[test]
    fn a_host_is_the_sum_of_its_vnodes() {
        let nodes =
            ["n1 ncpus=0", "n1[0] host=n1 ncpus=4 mem=1gb", "n1[1] host=n1 ncpus=4 mem=1gb"];
        let listing = inventory("q\n  resources_max.walltime = 02:00:00", &nodes).listing();
        let host = SchedulerHost {
            name: "n1".into(),
            cores: 8,
            memory_mib: 2048,
            queues: vec!["q".into()],
            ..SchedulerHost::default()
        };
        assert_eq!(listing.hosts, [host]);
        assert_eq!(listing.queues[0].max_wall_time.unwrap().as_secs(), 7200);
    }

    #[test]
    fn a_host_is_closed_while_it_is_offline_or_down_for_a_reason() {
        let nodes =
            ["a state=offline comment=fan", "b state=offline", "c state=down", "d comment=x"];
        let hosts = inventory("q", &nodes).listing().hosts;
        let closed = Vec::from_iter(hosts.iter().map(|host| host.closed.as_deref()));
        assert_eq!(closed, [Some("offline: fan"), Some("offline: no reason is given"), None, None]);
    }

    #[test]
    fn a_queue_has_only_the_hosts_that_the_site_ties_to_it() {
        let queues = "any\nown\nfat\n  default_chunk.Qlist = fat\n  default_chunk.ncpus = 1";
        let nodes = ["a ncpus=1", "b queue=own", "c Qlist=x,fat", "d queue=other", "e partition=p"];
        let hosts = inventory(queues, &nodes).listing().hosts;
        let served: Vec<_> =
            hosts.iter().map(|host| format!("{}:{}", host.name, host.queues.join("+"))).collect();
        assert_eq!(served, ["a:any", "b:own", "c:any+fat"]);
    }
}
