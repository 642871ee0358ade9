//! Keeping a service's nodes on different hosts. Nodes that are asked for together get sets of
//! hosts that do not overlap, since a scheduler would otherwise pack them onto one.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::node::{Hosts, Node, Stage};
use super::node_jobs::NodeJobs;
use super::state::Deployment;

const MAX_HOSTS_PER_REQUEST: usize = 256;
/// A scheduler may take this long to start a job on a free host.
const LEAST_WAIT: Duration = Duration::from_secs(10);

impl Node {
    fn claimed_host(&self) -> Option<&str> {
        match (&self.place, &self.asked_for) {
            (None, Hosts::Only(host)) => Some(host),
            _ => self.host(),
        }
    }
}

impl Deployment {
    pub(super) fn request_nodes(&mut self, count: usize, now: Duration, jobs: &mut impl NodeJobs) {
        self.changed = true;
        for hosts in self.divide_hosts(count, now, &jobs.hosts()) {
            let asked_for = match &hosts[..] {
                [] => Hosts::Any,
                [only] => Hosts::Only(only.clone()),
                _ => Hosts::Several,
            };
            let node = Node { revision: self.revision, since: now, asked_for, ..Node::default() };
            match jobs.request(hosts) {
                Ok(id) => self.nodes.insert(id, node),
                Err(refusal) => return self.start_failures.add(now, refusal.to_string()),
            };
        }
    }

    /// Divides the hosts that have the fewest of the service's nodes among the requests.
    fn divide_hosts(&self, requests: usize, now: Duration, hosts: &[String]) -> Vec<Vec<String>> {
        let mut taken: HashMap<&str, usize> = hosts.iter().map(|host| (&**host, 0)).collect();
        for host in self.retained(now).filter_map(|(_, node)| node.claimed_host()) {
            taken.entry(host).and_modify(|count| *count += 1);
        }
        let mut shares = Vec::new();
        while let Some(&least) = taken.values().min().filter(|_| shares.len() < requests) {
            let emptiest: Vec<_> =
                hosts.iter().filter(|host| taken[host.as_str()] == least).collect();
            let parts = emptiest.len().min(requests - shares.len());
            for part in 0..parts {
                let share = emptiest[part..].iter().step_by(parts).take(MAX_HOSTS_PER_REQUEST);
                shares.push(share.copied().cloned().collect());
            }
            taken.values_mut().filter(|count| **count == least).for_each(|count| *count += 1);
        }
        shares.resize(requests, Vec::new());
        shares
    }

    /// Lets overdue requests start on any host, since a node on a shared host is better than none.
    pub(super) fn widen_requests(&mut self, now: Duration, jobs: &mut impl NodeJobs) {
        let is_restricted = |node: &Node| node.place.is_none() && node.asked_for != Hosts::Any;
        let restricted = self.retained(now).filter(|(_, node)| is_restricted(node));
        let restricted: Vec<_> = restricted.map(|(id, _)| id).collect();
        if restricted.is_empty() {
            return;
        }
        let is_short =
            self.retained(now).filter(|(_, it)| it.place.is_some()).count() < self.target;
        let (hosts, timeout) = (jobs.hosts(), LEAST_WAIT.max(self.service.nodes.lead_time / 4));
        for id in restricted {
            let Some(node) = self.nodes.get_mut(&id) else { continue };
            if matches!(&node.asked_for, Hosts::Only(host) if !hosts.contains(host)) {
                self.set_stage(id, Stage::Dismissed, now);
            } else if is_short && now >= node.since + timeout {
                jobs.widen(id);
                (node.asked_for, self.changed) = (Hosts::Any, true);
            }
        }
    }

    /// Whether two nodes share a host while another has none. One more node then moves there.
    pub(super) fn could_spread(&self, now: Duration, jobs: &mut impl NodeJobs) -> bool {
        let serving = self.retained(now).filter(|(_, node)| node.has_served);
        let hosts: Vec<_> = serving.filter_map(|(_, node)| node.host()).collect();
        let used: HashSet<_> = hosts.iter().copied().collect();
        hosts.len() == self.target
            && used.len() < hosts.len()
            && jobs.hosts().iter().any(|host| !used.contains(host.as_str()))
    }
}
