//! Hosts that can stand in for each other, and allocations that tell only their classes apart.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::repeat_n;

use super::Request;
use crate::simulator::{MAX_PROCESSES, Share};
use crate::site::Site;

/// Hosts are alike if their speeds, with one process and when full, are this close.
const SIMILAR: f64 = 0.02;
const MAX_ENUMERATION_STEPS: u32 = 200_000;
const MAX_ENUMERATION_DEPTH: usize = 512;

pub(super) struct Class {
    pub(super) cluster: usize,
    /// The fastest first.
    pub(super) hosts: Vec<usize>,
    /// The most processes that the request allows on one of them.
    pub(super) room: u32,
}

/// A host's class, and how many processes it runs.
type Part = (usize, Reverse<u32>);

/// How many hosts have each part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Allocation(BTreeMap<Part, u32>);

/// An allocation's hosts as the ranks fill them.
pub(super) struct Order(Vec<Part>);

impl Order {
    /// The next permutation, in lexical order.
    pub(super) fn next(&self) -> Option<Self> {
        let mut parts = self.0.clone();
        let pivot = parts.windows(2).rposition(|pair| pair[0] < pair[1])?;
        let successor = parts.iter().rposition(|part| *part > parts[pivot])?;
        parts.swap(pivot, successor);
        parts[pivot + 1..].reverse();
        Some(Self(parts))
    }
}

impl Allocation {
    /// The fastest and fullest hosts first.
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

/// The allocations that a request admits on a site.
pub(super) struct Space<'a> {
    pub(super) site: &'a Site,
    pub(super) request: &'a Request,
    /// By cluster, and in it the fastest first.
    pub(super) classes: Vec<Class>,
    /// The numbers of processes that both the model and the request admit, in order.
    pub(super) sizes: Vec<u32>,
    /// The model rules out some that the request admits.
    pub(super) is_narrowed: bool,
}

impl<'a> Space<'a> {
    pub(super) fn new(site: &'a Site, request: &'a Request, admits: impl Fn(u32) -> bool) -> Self {
        let speeds = |host: usize| [1, site.hosts[host].cpus].map(|each| site.speed(host, each));
        let kind = |host: usize| {
            let host = &site.hosts[host];
            (host.cluster, host.cpus, host.is_virtual)
        };
        let mut order: Vec<_> = (0..site.hosts.len()).collect();
        order.sort_by_cached_key(|host| {
            (site.hosts[*host].cluster, Reverse(speeds(*host).map(f64::to_bits)))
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
        Self { site, request, classes, sizes, is_narrowed: !ruled_out.is_empty() }
    }

    pub(super) fn speed(&self, class: usize, each: u32) -> f64 {
        self.site.speed(self.classes[class].hosts[0], each)
    }

    pub(super) fn clusters(&self, allocation: &Allocation) -> Vec<usize> {
        let mut clusters: Vec<_> =
            allocation.groups().map(|(class, ..)| self.classes[class].cluster).collect();
        clusters.dedup();
        clusters
    }

    pub(super) fn admits(&self, allocation: &Allocation) -> bool {
        let request = self.request;
        let first = allocation.groups().next().map(|(_, each, _)| each);
        let fits = |(class, each, _): (usize, u32, u32)| {
            each <= self.classes[class].room
                && allocation.used(class) <= self.classes[class].hosts.len()
                && request.per_node.contains(each)
                && (!request.uniform || first == Some(each))
        };
        let are_linked = |clusters: Vec<usize>| {
            clusters.iter().all(|a| clusters.iter().all(|b| self.site.wire(*a, *b).is_some()))
        };
        request.nodes.contains(allocation.nodes())
            && self.sizes.binary_search(&allocation.processes()).is_ok()
            && allocation.groups().all(fits)
            && are_linked(self.clusters(allocation))
    }

    pub(super) fn shares(&self, order: &Order) -> Vec<Share> {
        let mut free: Vec<_> = self.classes.iter().map(|class| class.hosts.iter()).collect();
        let share = |&(class, Reverse(processes)): &Part| {
            Some(Share { host: *free[class].next()?, processes })
        };
        order.0.iter().filter_map(share).collect()
    }

    /// All of them, smallest first, unless there are more than `most`.
    pub(super) fn enumerate(&self, most: usize) -> Option<Vec<Allocation>> {
        let kinds = self.classes.iter().enumerate().flat_map(|(id, class)| {
            self.request.per_node.up_to(class.room).map(move |each| (id, each))
        });
        let kinds: Vec<_> = kinds.take(MAX_ENUMERATION_DEPTH + 1).collect();
        if kinds.len() > MAX_ENUMERATION_DEPTH {
            return None;
        }
        let largest = self.sizes.last().copied().unwrap_or(0);
        let mut found = Vec::new();
        // Each is reached once, by adding its hosts in the order of `kinds`.
        let mut open = vec![(Allocation::default(), 0)];
        for _ in 0..MAX_ENUMERATION_STEPS {
            let Some((allocation, from)) = open.pop() else {
                found.sort_by_key(|it: &Allocation| (it.processes(), it.nodes()));
                return Some(found);
            };
            let first = allocation.groups().next().filter(|_| self.request.uniform);
            for (at, (class, each)) in kinds.iter().copied().enumerate().skip(from) {
                if allocation.used(class) < self.classes[class].hosts.len()
                    && allocation.nodes() < self.request.nodes.most()
                    && allocation.processes() + each <= largest
                    && first.is_none_or(|(_, same, _)| same == each)
                {
                    let mut larger = allocation.clone();
                    larger.add(class, each, 1);
                    open.push((larger, at));
                }
            }
            if self.admits(&allocation) {
                found.push(allocation);
            }
            if found.len() > most {
                break;
            }
        }
        None
    }
}
