//! Hosts that can stand in for each other, and layouts that tell only their classes apart.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::repeat_n;

use itertools::Itertools;
use topcluster_model::sizing::Request;

use crate::network::Network;
use crate::simulator::{MAX_PROCESSES, Share};

/// Hosts are alike if their speeds, with one process and when full, are this close.
const SIMILAR: f64 = 0.02;
const MAX_ENUMERATION_STEPS: u32 = 200_000;
const MAX_ENUMERATION_DEPTH: usize = 512;

pub(super) struct Class {
    pub(super) cluster: usize,
    /// The hosts of the class, the fastest first.
    pub(super) hosts: Vec<usize>,
    /// The most processes that the request allows on one of these hosts.
    pub(super) room: u32,
}

/// A host's class, and how many processes it runs.
type Part = (usize, Reverse<u32>);

/// How many hosts have each part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Layout(BTreeMap<Part, u32>);

/// A layout's hosts, in the order in which the ranks fill them.
pub(super) struct Order(Vec<Part>);

impl Order {
    pub(super) fn next(&self) -> Option<Self> {
        let mut parts = self.0.clone();
        let pivot = parts.windows(2).rposition(|pair| pair[0] < pair[1])?;
        let successor = parts.iter().rposition(|part| *part > parts[pivot])?;
        parts.swap(pivot, successor);
        parts[pivot + 1..].reverse();
        Some(Self(parts))
    }
}

impl Layout {
    /// The order with the fastest and fullest hosts first.
    pub(super) fn first_order(&self) -> Order {
        Order(self.0.iter().flat_map(|(part, hosts)| repeat_n(*part, *hosts as usize)).collect())
    }

    /// The class, the processes on each host, and the number of such hosts.
    pub(super) fn groups(&self) -> impl Iterator<Item = (usize, u32, u32)> {
        self.0.iter().map(|((class, Reverse(each)), hosts)| (*class, *each, *hosts))
    }

    pub(super) fn nodes(&self) -> u32 {
        self.0.values().sum()
    }

    pub(super) fn processes(&self) -> u32 {
        self.groups().map(|(_, each, hosts)| each * hosts).sum()
    }

    pub(super) fn used(&self, class: usize) -> usize {
        let groups = self.0.range((class, Reverse(u32::MAX))..=(class, Reverse(0)));
        groups.map(|(_, hosts)| *hosts as usize).sum()
    }

    pub(super) fn add(&mut self, class: usize, each: u32, hosts: u32) {
        if each > 0 && hosts > 0 {
            *self.0.entry((class, Reverse(each))).or_default() += hosts;
        }
    }

    /// Gives one host of `class` that runs `from` processes `to` instead. Either may be 0.
    pub(super) fn change(&mut self, class: usize, from: u32, to: u32) {
        let key = (class, Reverse(from));
        if let Some(hosts) = self.0.remove(&key) {
            self.add(class, from, hosts - 1);
        }
        self.add(class, to, 1);
    }
}

/// The layouts that a request admits on a network.
pub(super) struct Space<'a> {
    pub(super) network: &'a Network,
    pub(super) request: &'a Request,
    /// The classes are sorted by cluster, and then with the fastest first.
    pub(super) classes: Vec<Class>,
    /// The numbers of processes that both the model and the request admit, in order.
    pub(super) sizes: Vec<u32>,
    /// Whether the model rules out some sizes that the request admits.
    pub(super) is_narrowed: bool,
}

impl<'a> Space<'a> {
    pub(super) fn new(
        network: &'a Network,
        request: &'a Request,
        admits: impl Fn(u32) -> bool,
    ) -> Self {
        let speeds =
            |host: usize| [1, network.hosts[host].cpus].map(|each| network.speed(host, each));
        let kind = |host: usize| {
            let host = &network.hosts[host];
            (host.cluster, host.cpus, host.is_virtual)
        };
        let order = (0..network.hosts.len()).sorted_by_cached_key(|host| {
            (network.hosts[*host].cluster, Reverse(speeds(*host).map(f64::to_bits)))
        });
        let mut classes: Vec<Class> = Vec::new();
        for host in order {
            let (cluster, cpus, _) = kind(host);
            let Some(room) = request.per_node.up_to(cpus).next_back() else { continue };
            let is_close =
                |first, at: usize| (speeds(host)[at] / speeds(first)[at]).ln().abs() <= SIMILAR;
            let recent = classes.iter_mut().rev();
            let mut recent =
                recent.take_while(|it| it.cluster == cluster && is_close(it.hosts[0], 0));
            match recent.find(|it| kind(it.hosts[0]) == kind(host) && is_close(it.hosts[0], 1)) {
                Some(class) => class.hosts.push(host),
                None => classes.push(Class { cluster, hosts: vec![host], room }),
            }
        }
        let room = classes.iter().map(|class| class.room * class.hosts.len() as u32).sum::<u32>();
        let asked = request.processes.up_to(room.min(MAX_PROCESSES));
        let (sizes, ruled_out): (Vec<_>, Vec<_>) = asked.partition(|size| admits(*size));
        Self { network, request, classes, sizes, is_narrowed: !ruled_out.is_empty() }
    }

    pub(super) fn speed(&self, class: usize, each: u32) -> f64 {
        self.network.speed(self.classes[class].hosts[0], each)
    }

    pub(super) fn clusters(&self, layout: &Layout) -> Vec<usize> {
        layout.groups().map(|(class, ..)| self.classes[class].cluster).dedup().collect()
    }

    pub(super) fn admits(&self, layout: &Layout) -> bool {
        let request = self.request;
        let first = layout.groups().next().map(|(_, each, _)| each);
        let fits = |(class, each, _): (usize, u32, u32)| {
            each <= self.classes[class].room
                && layout.used(class) <= self.classes[class].hosts.len()
                && request.per_node.contains(each)
                && (!request.uniform || first == Some(each))
        };
        let are_linked = |clusters: Vec<usize>| {
            clusters.iter().all(|a| clusters.iter().all(|b| self.network.wire(*a, *b).is_some()))
        };
        request.nodes.contains(layout.nodes())
            && self.sizes.binary_search(&layout.processes()).is_ok()
            && layout.groups().all(fits)
            && are_linked(self.clusters(layout))
    }

    pub(super) fn shares(&self, order: &Order) -> Vec<Share> {
        let mut free: Vec<_> = self.classes.iter().map(|class| class.hosts.iter()).collect();
        let share = |&(class, Reverse(processes)): &Part| {
            Some(Share { host: *free[class].next()?, processes })
        };
        order.0.iter().filter_map(share).collect()
    }

    /// Lists all layouts, smallest first, unless there are more than `most`.
    pub(super) fn enumerate(&self, most: usize) -> Option<Vec<Layout>> {
        let kinds = self.classes.iter().enumerate().flat_map(|(id, class)| {
            self.request.per_node.up_to(class.room).map(move |each| (id, each))
        });
        let kinds: Vec<_> = kinds.take(MAX_ENUMERATION_DEPTH + 1).collect();
        if kinds.len() > MAX_ENUMERATION_DEPTH {
            return None;
        }
        let largest = self.sizes.last().copied().unwrap_or(0);
        let mut found = Vec::new();
        // Each layout is reached once, by adding its hosts in the order of `kinds`.
        let mut open = vec![(Layout::default(), 0)];
        for _ in 0..MAX_ENUMERATION_STEPS {
            let Some((layout, from)) = open.pop() else {
                found.sort_by_key(|it: &Layout| (it.processes(), it.nodes()));
                return Some(found);
            };
            let first = layout.groups().next().filter(|_| self.request.uniform);
            for (at, (class, each)) in kinds.iter().copied().enumerate().skip(from) {
                if layout.used(class) < self.classes[class].hosts.len()
                    && layout.nodes() < self.request.nodes.most()
                    && layout.processes() + each <= largest
                    && first.is_none_or(|(_, same, _)| same == each)
                {
                    let mut larger = layout.clone();
                    larger.add(class, each, 1);
                    open.push((larger, at));
                }
            }
            if self.admits(&layout) {
                found.push(layout);
            }
            if found.len() > most {
                break;
            }
        }
        None
    }
}
