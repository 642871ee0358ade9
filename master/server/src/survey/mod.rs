//! Has the hosts measure each other, keeps what they report, and gives the engine the groups.
//!
//! ```text
//! each tick: age the readings -> store those that changed -> order the rounds that are due
//!            -> if anything changed, group anew, away from the state's task
//! ```

mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use settings::Settings;
use topcluster_engine::{Host, HostId, Time};
use topcluster_placement::{Latencies, Readings, Topology};
use topcluster_protocol::host::MasterToHost;
use topcluster_protocol::survey::{MeasureOrder, Measurements};

use crate::master::{Master, ServeError};
use crate::state::{State, now};
use crate::store::{Store, StoreError, Table};

const TICK: Duration = Duration::from_secs(1);
/// The pause after a tick is at least this many times as long as the tick took.
const REST: u32 = 20;
/// So that hosts which connect together do not all probe together.
const MAX_ORDERS_PER_TICK: usize = 256;
const AGEING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Survey {
    readings: BTreeMap<HostId, Readings>,
    /// Those that changed since the last tick.
    changed: BTreeSet<HostId>,
    /// Of the connected hosts: when the next round is due, and the pause that led up to it.
    rounds: BTreeMap<HostId, (Time, Duration)>,
    /// The hosts that can be measured. Those of a rack tend to lie side by side.
    by_address: BTreeMap<IpAddr, HostId>,
    /// By id, as of the last grouping.
    listed: Vec<bool>,
    aged: Time,
}

struct Snapshot {
    samples: Vec<(usize, usize, f64)>,
    benchmarks: Vec<Option<f64>>,
}

impl Survey {
    pub(crate) fn load(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { readings: store.all(Table::Readings)?.into_iter().collect(), ..Self::default() })
    }

    fn age(&mut self, now: Time, max_age: Duration) {
        if now - self.aged < AGEING_INTERVAL.min(max_age) {
            return;
        }
        self.aged = now;
        let oldest = now.since_epoch().saturating_sub(max_age).as_secs();
        for (host, readings) in &mut self.readings {
            self.changed.extend(readings.forget_before(oldest).then_some(*host));
        }
    }

    fn snapshot(&self) -> Snapshot {
        let is_listed = |node: usize| self.listed.get(node) == Some(&true);
        let mut snapshot =
            Snapshot { samples: Vec::new(), benchmarks: vec![None; self.listed.len()] };
        for (host, readings) in self.readings.iter().filter(|(host, _)| is_listed(host.0 as usize))
        {
            let (from, peers) = (host.0 as usize, readings.latencies());
            let samples = peers.filter(|(to, _)| is_listed(*to)).map(|(to, ms)| (from, to, ms));
            snapshot.samples.extend(samples);
            snapshot.benchmarks[from] = readings.benchmark();
        }
        snapshot
    }
}

/// Runs as long as the master does.
pub(crate) async fn keep_up(master: Master) -> Result<(), ServeError> {
    let Settings { threshold, group_threshold, .. } = master.config.placement;
    while let Ok(snapshot) = master.state.ask(State::survey_tick).await {
        let began = Instant::now();
        if let Some(Snapshot { samples, benchmarks }) = snapshot? {
            let topology = tokio::task::spawn_blocking(move || {
                let latencies = Latencies::new(benchmarks.len(), samples);
                Arc::new(Topology::new(latencies, benchmarks, threshold, group_threshold))
            });
            let topology = topology.await?;
            master.state.tell(|state| state.engine.set_topology(now(), topology)).await;
        }
        tokio::time::sleep(TICK.max(began.elapsed() * REST)).await;
    }
    Ok(())
}

impl State {
    pub(crate) fn measured(&mut self, host: HostId, measurements: Measurements) {
        let (survey, now) = (&mut self.survey, now().since_epoch().as_secs());
        let readings = survey.readings.entry(host).or_default();
        for (address, time) in measurements.round_trips {
            if let Some(peer) = survey.by_address.get(&address).filter(|peer| **peer != host) {
                readings.add_latency(now, peer.0 as usize, time.as_micros() as f64 / 1000.0);
            }
        }
        if let Some(time) = measurements.benchmark.filter(|time| !time.is_zero()) {
            readings.add_benchmark(now, time.as_secs_f64());
        }
        survey.changed.insert(host);
    }

    /// What to group, if it has changed.
    fn survey_tick(&mut self) -> Result<Option<Snapshot>, StoreError> {
        self.survey.age(now(), self.config.placement.max_age);
        self.order_rounds(now());
        let changed = std::mem::take(&mut self.survey.changed);
        for host in &changed {
            let record = (host, &self.survey.readings[host]);
            self.store.put(Table::Readings, host.0.to_be_bytes(), &record)?;
        }
        let listed: Vec<_> = self.engine.hosts().map(|(_, host)| host.listing.is_some()).collect();
        let is_stale = !changed.is_empty() || listed != self.survey.listed;
        self.survey.listed = listed;
        Ok(is_stale.then(|| self.survey.snapshot()))
    }

    /// A host that has just connected measures often, so that its group is soon known.
    fn order_rounds(&mut self, now: Time) {
        let Self { survey, engine, config, .. } = self;
        let settings = &config.placement;
        let up = || engine.hosts().filter(|(_, host)| host.connected && host.listing.is_some());
        survey.rounds.retain(|host, _| engine.host(*host).connected);
        let is_due = |(id, _): &(HostId, _)| survey.rounds.get(id).is_none_or(|it| it.0 <= now);
        let mut due: Vec<_> = up().filter(is_due).map(|(id, _)| id).collect();
        if due.is_empty() {
            return;
        }
        due.sort_by_key(|id| survey.rounds.get(id).map(|round| round.0));
        survey.by_address = up().filter_map(|(id, host)| Some((address(host)?, id))).collect();
        let (addresses, ring): (Vec<IpAddr>, Vec<_>) =
            survey.by_address.iter().map(|(address, host)| (address, host.0 as usize)).unzip();

        let mut orders = Vec::new();
        for id in due.into_iter().take(MAX_ORDERS_PER_TICK) {
            let (host, round) = (engine.host(id), survey.rounds.entry(id).or_default());
            let pause = round.1.saturating_mul(2).min(settings.interval).max(TICK);
            *round = (now + pause, pause);
            let seed = now.since_epoch().as_secs() << 24 ^ u64::from(id.0);
            let place = address(host).and_then(|own| addresses.binary_search(&own).ok());
            let peers = place.map(|at| engine.topology().probes(&ring, at, settings.probes, seed));
            let peers = peers.into_iter().flatten().map(|peer| engine.host(HostId(peer as u32)));
            let port = settings.probe_port.get();
            let probes = peers.filter(|peer| peer.connected).filter_map(address);
            let probes = probes.map(|address| SocketAddr::new(address, port)).collect();
            let since = now.since_epoch().saturating_sub(settings.max_age / 5).as_secs();
            let benchmark = survey.readings.get(&id).is_none_or(|it| it.needs_benchmark(since));
            orders.push((id, MeasureOrder { probes, benchmark }));
        }
        for (host, order) in orders {
            self.send(host, MasterToHost::Measure(order));
        }
    }
}

/// One that other hosts can reach it by.
fn address(host: &Host) -> Option<IpAddr> {
    let address = host.facts.as_ref()?.address?.to_canonical();
    (!address.is_loopback() && !address.is_unspecified()).then_some(address)
}
