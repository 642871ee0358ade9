//! Keeping a service's nodes on different hosts. Nodes that are asked for together get sets of
//! hosts that do not overlap, since a scheduler would otherwise pack them onto one.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::member::{Hosts, Member, Stage};
use super::{Deployment, Site};

/// A scheduler is given no longer list of hosts.
const MAX_HOSTS_PER_REQUEST: usize = 256;
/// A scheduler may take this long to start a job on a free host.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

impl Member {
    fn claimed_host(&self) -> Option<&str> {
        match (&self.place, &self.asked_for) {
            (None, Hosts::Only(host)) => Some(host),
            _ => self.host(),
        }
    }
}

impl Deployment {
    pub(super) fn request_nodes(&mut self, count: usize, now: Duration, site: &mut impl Site) {
        self.changed = true;
        for hosts in self.deal_hosts(count, now, &site.hosts()) {
            let asked_for = match &hosts[..] {
                [] => Hosts::Any,
                [only] => Hosts::Only(only.clone()),
                _ => Hosts::Several,
            };
            let member =
                Member { revision: self.revision, since: now, asked_for, ..Member::default() };
            match site.request(hosts) {
                Ok(id) => self.members.insert(id, member),
                Err(reason) => return self.setbacks.add(now, reason),
            };
        }
    }

    /// The hosts with the fewest of its nodes, dealt among the requests.
    fn deal_hosts(&self, requests: usize, now: Duration, hosts: &[String]) -> Vec<Vec<String>> {
        let mut taken: HashMap<&str, usize> = hosts.iter().map(|host| (&**host, 0)).collect();
        for host in self.lasting(now).filter_map(|(_, member)| member.claimed_host()) {
            taken.entry(host).and_modify(|count| *count += 1);
        }
        let mut shares = Vec::new();
        while let Some(&least) = taken.values().min().filter(|_| shares.len() < requests) {
            let emptiest: Vec<_> =
                hosts.iter().filter(|host| taken[host.as_str()] == least).collect();
            let hands = emptiest.len().min(requests - shares.len());
            for hand in 0..hands {
                let share = emptiest[hand..].iter().step_by(hands).take(MAX_HOSTS_PER_REQUEST);
                shares.push(share.copied().cloned().collect());
            }
            taken.values_mut().filter(|count| **count == least).for_each(|count| *count += 1);
        }
        shares.resize(requests, Vec::new());
        shares
    }

    /// A node on a shared host is better than none, so one that is needed does not wait for long.
    pub(super) fn widen_requests(&mut self, now: Duration, site: &mut impl Site) {
        let is_choosy = |member: &Member| member.place.is_none() && member.asked_for != Hosts::Any;
        let choosy = self.lasting(now).filter(|(_, member)| is_choosy(member));
        let choosy: Vec<_> = choosy.map(|(id, _)| id).collect();
        if choosy.is_empty() {
            return;
        }
        let is_short = self.lasting(now).filter(|(_, it)| it.place.is_some()).count() < self.target;
        let (hosts, patience) =
            (site.hosts(), LEAST_PATIENCE.max(self.service.nodes.lead_time / 4));
        for id in choosy {
            let Some(member) = self.members.get_mut(&id) else { continue };
            if matches!(&member.asked_for, Hosts::Only(host) if !hosts.contains(host)) {
                self.move_on(id, Stage::Dismissed, now);
            } else if is_short && now >= member.since + patience {
                site.widen(id);
                (member.asked_for, self.changed) = (Hosts::Any, true);
            }
        }
    }

    /// Whether two nodes share a host while another has none. One more node then moves there.
    pub(super) fn could_spread(&self, now: Duration, site: &mut impl Site) -> bool {
        let serving = self.lasting(now).filter(|(_, member)| member.has_served);
        let hosts: Vec<_> = serving.filter_map(|(_, member)| member.host()).collect();
        let used: HashSet<_> = hosts.iter().copied().collect();
        hosts.len() == self.target
            && used.len() < hosts.len()
            && site.hosts().iter().any(|host| !used.contains(host.as_str()))
    }
}
