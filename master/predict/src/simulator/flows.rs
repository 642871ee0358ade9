//! Messages in transit, which share links by max-min fairness.
//!
//! When a flow starts or ends, only the flows that it is connected to through links get new rates.

use rustc_hash::FxHashMap;

use super::time::{Ticks, after, seconds};
use crate::error::Cause;
use crate::network::{Link, Network, Wire};

struct Path {
    wire: Wire,
    channels: Vec<usize>,
}

#[derive(Default)]
struct Channel {
    bandwidth: f64,
    /// The messages that cross the link.
    flows: Vec<usize>,
    is_affected: bool,
    /// While rates are shared out, these are the bandwidth and the number of flows that are left.
    spare: f64,
    unrated: usize,
}

#[derive(Clone, Default)]
struct Flow {
    path: usize,
    /// The bytes that were still to be sent at `since`.
    left: f64,
    since: Ticks,
    rate: f64,
    end: Ticks,
    is_unrated: bool,
}

#[derive(Default)]
pub(super) struct Flows {
    paths: Vec<Path>,
    path_ids: FxHashMap<(usize, usize), usize>,
    channels: Vec<Channel>,
    channel_ids: FxHashMap<Link, usize>,
    /// The flows are indexed by message.
    flows: Vec<Flow>,
    active: Vec<usize>,
    pub(super) next_end: Option<Ticks>,
    affected: Vec<usize>,
    unrated: Vec<usize>,
}

impl Flows {
    pub(super) fn path(
        &mut self,
        network: &Network,
        from: usize,
        to: usize,
    ) -> Result<usize, Cause> {
        if let Some(id) = self.path_ids.get(&(from, to)) {
            return Ok(*id);
        }
        let cluster = |host: usize| network.clusters[network.hosts[host].cluster].name.clone();
        let route =
            network.route(from, to).ok_or_else(|| Cause::Unlinked(cluster(from), cluster(to)))?;
        let channels = route.links.into_iter().map(|(link, bandwidth)| {
            *self.channel_ids.entry(link).or_insert_with(|| {
                self.channels.push(Channel { bandwidth, ..Channel::default() });
                self.channels.len() - 1
            })
        });
        self.paths.push(Path { wire: route.wire, channels: channels.collect() });
        self.path_ids.insert((from, to), self.paths.len() - 1);
        Ok(self.paths.len() - 1)
    }

    /// The part of a message's time that no other message can change.
    pub(super) fn delay(&self, path: usize, bytes: f64) -> f64 {
        let Path { wire, channels } = &self.paths[path];
        wire.latency + if channels.is_empty() { bytes / wire.bandwidth } else { 0.0 }
    }

    /// Returns false if the message needs no flow, because `delay` covered all of its time.
    pub(super) fn start(&mut self, message: usize, path: usize, bytes: f64, now: Ticks) -> bool {
        if bytes == 0.0 || self.paths[path].channels.is_empty() {
            return false;
        }
        if self.flows.len() <= message {
            self.flows.resize(message + 1, Flow::default());
        }
        self.flows[message] = Flow { path, left: bytes, since: now, ..Flow::default() };
        self.active.push(message);
        for channel in &self.paths[path].channels {
            self.channels[*channel].flows.push(message);
            affect(&mut self.channels, &mut self.affected, *channel);
        }
        true
    }

    pub(super) fn end_of(&self, message: usize) -> Ticks {
        self.flows[message].end
    }

    pub(super) fn take_ended(&mut self, now: Ticks, ended: &mut Vec<usize>) {
        if self.next_end != Some(now) {
            return;
        }
        ended.extend(self.active.extract_if(.., |message| self.flows[*message].end == now));
        for message in ended {
            for channel in &self.paths[self.flows[*message].path].channels {
                affect(&mut self.channels, &mut self.affected, *channel);
            }
        }
        for channel in &self.affected {
            self.channels[*channel].flows.retain(|message| self.flows[*message].end != now);
        }
    }

    /// Gives new rates to the flows that this instant has affected. Returns the work it took.
    pub(super) fn share_out(&mut self, now: Ticks) -> u64 {
        if self.affected.is_empty() {
            return 0;
        }
        self.gather_affected(now);
        let mut work = 0;
        // Each pass rates the flows of the narrowest bottleneck.
        while !self.unrated.is_empty() {
            work += self.unrated.len();
            let limit = |message: &usize| {
                let path = &self.paths[self.flows[*message].path];
                let channels = path.channels.iter().map(|channel| &self.channels[*channel]);
                let shares = channels.map(|channel| channel.spare / channel.unrated as f64);
                shares.fold(path.wire.bandwidth, f64::min)
            };
            let rate = self.unrated.iter().map(limit).fold(f64::INFINITY, f64::min);
            self.unrated.retain(|message| {
                let flow = &mut self.flows[*message];
                let path = &self.paths[flow.path];
                let most = rate * (1.0 + 1e-9);
                let is_full = |channel: &usize| {
                    self.channels[*channel].spare <= most * self.channels[*channel].unrated as f64
                };
                if path.wire.bandwidth > most && !path.channels.iter().any(is_full) {
                    return true;
                }
                for channel in &path.channels {
                    self.channels[*channel].spare -= rate;
                    self.channels[*channel].unrated -= 1;
                }
                (flow.rate, flow.end, flow.is_unrated) =
                    (rate, after(now, flow.left / rate), false);
                false
            });
        }
        self.affected.drain(..).for_each(|channel| self.channels[channel].is_affected = false);
        self.next_end = self.active.iter().map(|message| self.flows[*message].end).min();
        (work + self.active.len() / 8) as u64
    }

    fn gather_affected(&mut self, now: Ticks) {
        let mut visited = 0;
        while let Some(&id) = self.affected.get(visited) {
            visited += 1;
            let channel = &mut self.channels[id];
            (channel.spare, channel.unrated) = (channel.bandwidth, channel.flows.len());
            for at in 0..channel.flows.len() {
                let message = self.channels[id].flows[at];
                let flow = &mut self.flows[message];
                if !std::mem::replace(&mut flow.is_unrated, true) {
                    flow.left -= flow.rate * seconds(now - flow.since);
                    flow.since = now;
                    self.unrated.push(message);
                    for other in &self.paths[flow.path].channels {
                        affect(&mut self.channels, &mut self.affected, *other);
                    }
                }
            }
        }
    }
}

fn affect(channels: &mut [Channel], affected: &mut Vec<usize>, id: usize) {
    if !std::mem::replace(&mut channels[id].is_affected, true) {
        affected.push(id);
    }
}
