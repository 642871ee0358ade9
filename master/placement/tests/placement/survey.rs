use fastrand::Rng;
use topcluster_placement::{Latencies, Readings, Threshold, Topology};

use crate::networks::{Sample, latency};

fn topology(benchmarks: &[f64], samples: impl IntoIterator<Item = Sample>) -> Topology {
    let latencies = Latencies::new(benchmarks.len(), samples);
    Topology::new(latencies, benchmarks.iter().copied().map(Some).collect(), Threshold::Gap, None)
}

fn members(topology: &Topology) -> Vec<Vec<usize>> {
    topology.grouping().groups.iter().map(|group| group.nodes.clone()).collect()
}

/// Hosts that make 8 probes a round.
struct Hosts {
    racks: Vec<usize>,
    readings: Vec<Readings>,
    topology: Topology,
    random: Rng,
    now: u64,
}

impl Hosts {
    fn new(racks: Vec<usize>) -> Self {
        let (readings, random) = (vec![Readings::default(); racks.len()], Rng::with_seed(7));
        Self { racks, readings, topology: Topology::default(), random, now: 0 }
    }

    fn round(&mut self) {
        let ring = Vec::from_iter(0..self.racks.len());
        self.now += 600;
        for (host, readings) in self.readings.iter_mut().enumerate() {
            let peers = self.topology.probes(&ring, host, 8, self.now << 24 ^ host as u64);
            assert!(peers.len() <= 8 && !peers.contains(&host));
            for peer in peers {
                let is_near = self.racks[host] == self.racks[peer];
                readings.add_latency(self.now, peer, latency(&mut self.random, is_near));
            }
            readings.forget_before(self.now.saturating_sub(24 * 3600));
        }
        let samples = self.readings.iter().enumerate().flat_map(|(host, readings)| {
            readings.latencies().map(move |(peer, latency)| (host, peer, latency))
        });
        self.topology = topology(&vec![1.0; ring.len()], samples);
    }

    fn is_right(&self) -> bool {
        let rack = |host: usize| {
            (0..self.racks.len()).filter(move |&it| self.racks[it] == self.racks[host])
        };
        members(&self.topology).iter().all(|group| rack(group[0]).eq(group.iter().copied()))
    }

    fn rounds_until_right(&mut self, most: usize) -> usize {
        let is_right = |_: &usize| {
            self.round();
            self.is_right()
        };
        (1..=most).find(is_right).unwrap()
    }
}

#[test]
fn a_few_rounds_of_probes_find_the_racks_whatever_the_order_of_the_hosts() {
    let in_order = Vec::from_iter((0..1000).map(|host| host / 50));
    let mut shuffled = in_order.clone();
    Rng::with_seed(1).shuffle(&mut shuffled);
    for (name, racks) in [("in order", in_order), ("shuffled", shuffled), ("flat", vec![0; 1000])] {
        let mut site = Hosts::new(racks);
        let rounds = site.rounds_until_right(12);
        let pairs = site.topology.latencies().pairs().count();
        println!("{name}: {rounds} rounds, {pairs} pairs");
    }
}

#[test]
fn groups_stay_right_as_samples_age_and_follow_a_host_that_is_moved() {
    let mut site = Hosts::new((0..120).map(|host| host / 10).collect());
    site.rounds_until_right(12);
    for round in 0..200 {
        site.round();
        assert!(site.is_right(), "round {round}");
    }
    site.racks[3] = 7;
    println!("moved in {} rounds", site.rounds_until_right(144));
}

#[test]
fn a_spike_is_ignored_and_a_lasting_change_is_not() {
    let mut readings = Readings::default();
    let mut after = |latency| {
        readings.add_latency(0, 1, latency);
        readings.latencies().next().unwrap().1
    };
    let smoothed = [1.0, 90.0, 1.0, 1.0, 1.0, 1.0, 1.0, 5.0, 5.0, 5.0].map(&mut after);
    assert_eq!(smoothed, [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 5.0]);
}

#[test]
fn old_samples_are_forgotten_and_only_the_latest_peers_kept() {
    let mut readings = Readings::default();
    readings.add_benchmark(5, 0.1);
    (0..1000).for_each(|peer| readings.add_latency(peer as u64, peer, 1.0));
    assert!(readings.latencies().map(|(peer, _)| peer).eq(936..1000));
    assert!(readings.forget_before(999) && !readings.forget_before(999));
    assert_eq!((readings.latencies().count(), readings.benchmark()), (1, None));
}

#[test]
fn the_kernels_own_jitter_makes_no_groups() {
    let samples = [(0, 1, 0.004), (2, 3, 0.004), (1, 2, 0.06), (0, 3, 0.06)];
    assert_eq!(members(&topology(&[1.0; 4], samples)), [[0, 1, 2, 3]]);
}

#[test]
fn an_unmeasured_pair_is_estimated_from_its_groups() {
    let samples = [(0, 1, 0.25), (1, 2, 0.75), (3, 4, 0.5), (0, 3, 10.0), (1, 4, 12.0)];
    let site = topology(&[1.0, 1.05, 2.0, 1.0, 1.0, 1.0], samples);
    assert_eq!([2, 4, 5].map(|node| site.latency(0, node)), [Some(0.5), Some(11.0), None]);
    assert_eq!([1, 2, 6].map(|node| site.power(node)), [Some(1.0), Some(0.5), None]);
}
