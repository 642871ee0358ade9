use fastrand::Rng;
use topcluster_placement::{Grouping, Latencies, Network, Summary, Threshold};

use crate::networks::{Sample, latency, sparse_racks};

fn six_sites(random: &mut Rng) -> Vec<Sample> {
    let pairs = (0..48).flat_map(|a| (0..48).map(move |b| (a, b))).filter(|(a, b)| a != b);
    pairs.map(|(a, b)| (a, b, latency(random, a / 8 == b / 8))).collect()
}

fn members(nodes: usize, samples: &[Sample], threshold: Threshold) -> Vec<Vec<usize>> {
    let grouping = Grouping::new(&Latencies::new(nodes, samples.to_vec()), threshold, None);
    assert!(grouping.groups.iter().all(|group| group.nodes.contains(&group.leader)));
    grouping.groups.into_iter().map(|group| group.nodes).collect()
}

fn sites(count: usize, size: usize) -> Vec<Vec<usize>> {
    (0..count).map(|site| (site * size..(site + 1) * size).collect()).collect()
}

#[test]
fn complete_data_gives_exactly_the_six_sites() {
    for seed in 0..100 {
        let samples = six_sites(&mut Rng::with_seed(seed));
        for threshold in [Threshold::Gap, Threshold::Fixed(1.0)] {
            assert_eq!(members(48, &samples, threshold), sites(6, 8), "seed {seed}");
        }
    }
}

#[test]
fn a_third_of_the_pairs_and_lone_nodes_probes_give_the_six_sites() {
    for threshold in [Threshold::Gap, Threshold::Fixed(1.0)] {
        let mut exact = 0;
        for seed in 0..100 {
            let mut random = Rng::with_seed(seed);
            let all = six_sites(&mut random);
            let mut known = random.choose_multiple(all, 830);
            let latencies = Latencies::new(48, known.clone());
            let first = Grouping::new(&latencies, threshold, None);
            for lone in first.groups.iter().filter(|it| it.nodes.len() == 1).map(|it| it.leader) {
                for leader in first.leaders_to_probe(&latencies, lone, 16) {
                    known.push((lone, leader, latency(&mut random, lone / 8 == leader / 8)));
                }
            }
            let found = members(48, &known, threshold);
            let mut groups = found.iter().chain(first.groups.iter().map(|group| &group.nodes));
            assert!(groups.all(|it| it.iter().all(|node| node / 8 == it[0] / 8)), "seed {seed}");
            exact += usize::from(found == sites(6, 8));
        }
        println!("{threshold:?}: exact in {exact} of 100 seeds");
        assert!(exact >= 97);
    }
}

#[test]
fn one_very_slow_host_does_not_hide_the_gap_between_sites() {
    let mut samples = six_sites(&mut Rng::with_seed(1));
    samples.extend((0..48).map(|node| (48, node, 5000.0)));
    assert_eq!(members(49, &samples, Threshold::Gap), [sites(6, 8), vec![vec![48]]].concat());
}

#[test]
fn a_flat_network_is_one_group() {
    let mut random = Rng::with_seed(2);
    let flat = |(a, b, _)| (a, b, 0.1 + 0.1 * random.f64());
    let samples: Vec<_> = six_sites(&mut Rng::with_seed(2)).into_iter().map(flat).collect();
    assert_eq!(members(48, &samples, Threshold::Gap), sites(1, 48));
    for latency in [0.0, 0.1] {
        let equal: Vec<_> = samples.iter().map(|&(a, b, _)| (a, b, latency)).collect();
        for threshold in [Threshold::Gap, Threshold::Mean, Threshold::Median] {
            assert_eq!(members(48, &equal, threshold), sites(1, 48));
        }
    }
}

#[test]
fn the_mean_and_the_median_are_those_of_the_pairs() {
    let latencies = Latencies::new(3, [(0, 1, 1.0), (1, 0, 3.0), (1, 2, 4.0), (0, 2, 12.0)]);
    let mean = Grouping::new(&latencies, Threshold::Mean, None);
    assert!((mean.threshold - 6.0).abs() < 1e-6);
    assert!((mean.group_threshold - 6.0 - (56.0f64 / 3.0).sqrt()).abs() < 1e-6);
    let median = Grouping::new(&latencies, Threshold::Median, None);
    assert_eq!((median.threshold, median.group_threshold), (4.0, 8.0));
}

#[test]
fn the_group_threshold_cuts_a_chain_of_near_neighbours() {
    let chain: Vec<_> = (1..30).map(|node| (node - 1, node, 1.0)).collect();
    let groups = members(30, &chain, Threshold::Fixed(1.0));
    assert!(groups.iter().all(|group| (2..=6).contains(&group.len())), "{groups:?}");
    let wide = Grouping::new(&Latencies::new(30, chain), Threshold::Fixed(1.0), Some(100.0));
    assert_eq!(wide.groups.len(), 1);
}

#[test]
fn a_node_is_regrouped_with_a_closer_recruiter() {
    let first = [(0, 1, 0.2), (0, 2, 0.2), (0, 3, 0.9), (0, 4, 9.0), (0, 5, 9.0)];
    let samples = [&first[..], &[(4, 3, 0.1), (4, 5, 0.1), (4, 1, 9.0)]].concat();
    assert_eq!(members(6, &samples, Threshold::Fixed(1.0)), sites(2, 3));
}

#[test]
fn sparsely_measured_racks_are_found() {
    let samples = sparse_racks(1000, &mut Rng::with_seed(3));
    assert_eq!(members(1000, &samples, Threshold::Gap), sites(20, 50));
}

#[test]
fn groups_become_leaf_switches_under_one_root() {
    let topology = |text| {
        let network = Network::read(text).unwrap();
        let grouping = Grouping::new(&network.latencies, Threshold::Gap, None);
        Summary::new(&network, &grouping).slurm_topology()
    };
    let text = topology("from,to,ms\nn1,n2,0.1\nn3,n4,0.1\nn1,n3,9").unwrap();
    let expected = [
        "SwitchName=group1 Nodes=n1,n2",
        "SwitchName=group2 Nodes=n3,n4",
        "SwitchName=site Switches=group[1-2]",
    ];
    assert_eq!(text.lines().skip(1).collect::<Vec<_>>(), expected);
    assert!(topology("from,to,ms\nn1,n2 LinkSpeed=1,0.1").is_err());
}
