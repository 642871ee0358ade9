//! When each host measures, and when the groups are computed anew.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use topcluster_engine::{Engine, Host, HostId, Time};
use topcluster_placement::Topology;
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::survey::{self, MeasureOrder};

use super::measurements::Ring;
use crate::timer::Timer;
use crate::{Control, Effect, RecordKey, Task};

const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// The pause after a grouping is at least this many times as long as the grouping took.
const REST: u32 = 20;
/// Hosts that connect together begin to probe at this rate.
const HOSTS_PER_SECOND: u32 = 256;
const AGEING_INTERVAL: Duration = Duration::from_secs(60);

impl Control {
    /// Catches up with the scheduler's list of hosts, or with stored readings.
    pub(crate) fn resume_probes(&mut self) {
        if self.config.probes.is_none() {
            return;
        }
        self.timers.set_by(Timer::AgeReadings, self.now);
        let listed = self.engine.hosts().map(|(_, host)| host.listing.is_some());
        if !listed.eq(self.measurements.listed.iter().copied()) {
            self.regroup();
            for host in Vec::from_iter(self.engine.hosts().map(|(id, _)| id)) {
                self.begin_probing(host);
            }
        }
    }

    pub(crate) fn begin_probing(&mut self, host: HostId) {
        self.measurements.ring = None;
        if self.config.probes.is_some() && !self.measurements.pauses.contains_key(&host) {
            // Rounds begin on whole seconds, so that all those of a second share one ring.
            let second =
                self.now.since_epoch().as_secs() + 1 + u64::from(host.0 / HOSTS_PER_SECOND);
            self.timers.set_by(Timer::Probe(host), Time::after_epoch(Duration::from_secs(second)));
        }
    }

    pub(crate) fn stop_probing(&mut self, host: HostId) {
        self.measurements.ring = None;
        self.measurements.pauses.remove(&host);
        self.timers.stop(&Timer::Probe(host));
    }

    /// A host that has just connected measures often, so that its group is soon known.
    pub(crate) fn probe(&mut self, id: HostId) {
        let (host, link) = (self.engine.host(id), self.links.of(id));
        let Some((settings, link)) =
            self.config.probes.as_ref().zip(link.filter(|_| host.listing.is_some()))
        else {
            return self.stop_probing(id);
        };
        let pause = self.measurements.pauses.entry(id).or_default();
        *pause = pause.saturating_mul(2).min(settings.interval).max(LEAST_PAUSE);
        self.timers.set(Timer::Probe(id), self.now + *pause);

        let ring = self.measurements.ring.get_or_insert_with(|| ring(&self.engine));
        let seed = self.now.since_epoch().as_secs() << 24 ^ u64::from(id.0);
        let place = address(host).and_then(|own| ring.addresses.binary_search(&own).ok());
        let peers =
            place.map(|at| self.engine.topology().probes(&ring.hosts, at, settings.probes, seed));
        let peers = peers.into_iter().flatten().map(|peer| self.engine.host(HostId(peer as u32)));
        let probes = peers.filter(|peer| peer.connected).filter_map(address);
        let probes =
            probes.map(|address| SocketAddr::new(address, settings.probe_port.get())).collect();
        let since = self.now.earlier_by(settings.max_age / 5).since_epoch().as_secs();
        let benchmark =
            self.measurements.readings.get(&id).is_none_or(|it| it.needs_benchmark(since));
        self.emit(Effect::Message(
            link,
            Box::new(MasterToHost::Measure(MeasureOrder { probes, benchmark })),
        ));
    }

    pub(crate) fn measured(&mut self, host: HostId, measured: survey::Measurements) {
        let now = self.now.since_epoch().as_secs();
        let ring = self.measurements.ring.get_or_insert_with(|| ring(&self.engine));
        let readings = self.measurements.readings.entry(host).or_default();
        for (address, time) in measured.round_trips {
            let peer = ring.addresses.binary_search(&address).ok().map(|at| ring.hosts[at]);
            if let Some(peer) = peer.filter(|peer| *peer != host.0 as usize) {
                readings.add_latency(now, peer, time.as_micros() as f64 / 1000.0);
            }
        }
        if let Some(time) = measured.benchmark.filter(|time| !time.is_zero()) {
            readings.add_benchmark(now, time.as_secs_f64());
        }
        self.changed(RecordKey::Readings(host));
        self.regroup();
    }

    pub(crate) fn age_readings(&mut self) {
        let Some(max_age) = self.config.probes.as_ref().map(|settings| settings.max_age) else {
            return;
        };
        self.timers.set(Timer::AgeReadings, self.now + max_age.clamp(LEAST_PAUSE, AGEING_INTERVAL));
        let oldest = self.now.earlier_by(max_age).since_epoch().as_secs();
        let readings = self.measurements.readings.iter_mut();
        for host in Vec::from_iter(
            readings.filter_map(|(host, it)| it.forget_before(oldest).then_some(*host)),
        ) {
            self.changed(RecordKey::Readings(host));
            self.regroup();
        }
    }

    fn regroup(&mut self) {
        self.measurements.is_grouping_stale = true;
        if self.measurements.grouping_since.is_none() {
            self.timers.set_by(Timer::Group, self.measurements.next_grouping.max(self.now));
        }
    }

    pub(crate) fn request_grouping(&mut self) {
        let Some(settings) = self.config.probes.clone() else { return };
        let measurements = &mut self.measurements;
        measurements.listed = self.engine.hosts().map(|(_, host)| host.listing.is_some()).collect();
        (measurements.grouping_since, measurements.is_grouping_stale) = (Some(self.now), false);
        let request = measurements.grouping_request(settings);
        self.emit(Effect::Task(Task::Group(Box::new(request))));
    }

    pub(crate) fn grouped(&mut self, topology: Arc<Topology>) {
        self.engine.set_topology(topology);
        let took = self
            .measurements
            .grouping_since
            .take()
            .map_or(Duration::ZERO, |since| self.now - since);
        self.measurements.next_grouping = self.now + LEAST_PAUSE.max(took.saturating_mul(REST));
        if self.measurements.is_grouping_stale {
            self.regroup();
        }
    }
}

fn ring(engine: &Engine) -> Ring {
    let up = engine.hosts().filter(|(_, host)| host.connected && host.listing.is_some());
    let by_address: BTreeMap<_, _> =
        up.filter_map(|(id, host)| Some((address(host)?, id.0 as usize))).collect();
    let (addresses, hosts) = by_address.into_iter().unzip();
    Ring { addresses, hosts }
}

/// An address by which other hosts can reach this one.
fn address(host: &Host) -> Option<IpAddr> {
    let address = host.facts.as_ref()?.address?.to_canonical();
    (!address.is_loopback() && !address.is_unspecified()).then_some(address)
}
