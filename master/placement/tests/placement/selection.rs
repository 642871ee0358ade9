use fastrand::Rng;
use topcluster_placement::{Latencies, Method, Network, Request, SelectError, select};

use crate::networks::{latency, sparse_racks};

fn choose(latencies: &Latencies, nodes: usize, method: Method) -> Vec<usize> {
    let chosen = select(latencies, &Request { method, ..Request::new(nodes) }).unwrap();
    assert!(chosen.len() == nodes && chosen.is_sorted_by(|a, b| a < b), "{chosen:?}");
    chosen
}

fn complete(nodes: usize, mut latency: impl FnMut(usize, usize) -> f64) -> Latencies {
    let pairs = (0..nodes).flat_map(|a| (0..a).map(move |b| (a, b)));
    Latencies::new(nodes, pairs.map(|(a, b)| (a, b, latency(a, b))))
}

/// Whether adding `missing` later nodes to the set can cost less than `budget`.
fn can_beat(matrix: &[Vec<f64>], set: &mut Vec<usize>, missing: usize, budget: f64) -> bool {
    if budget <= 0.0 || missing == 0 {
        return budget > 0.0;
    }
    (set.last().map_or(0, |last| last + 1)..=matrix.len() - missing).any(|node| {
        let cost: f64 = set.iter().map(|&member| matrix[node][member]).sum();
        set.push(node);
        let found = can_beat(matrix, set, missing - 1, budget - cost);
        set.pop();
        found
    })
}

#[test]
fn auto_equals_exhaustive_search_on_twenty_nodes() {
    let is_optimal = |&seed: &u64| {
        let mut random = Rng::with_seed(seed);
        let points: Vec<_> = (0..20).map(|_| (random.f64(), random.f64())).collect();
        let latencies = complete(20, |a, b| match seed % 3 {
            0 => random.f64(),
            1 => (points[a].0 - points[b].0).hypot(points[a].1 - points[b].1),
            _ => latency(&mut random, a % 4 == b % 4),
        });
        let row = |a| (0..20).map(|b| latencies.between(a, b).unwrap_or(0.0)).collect();
        let matrix: Vec<_> = (0..20).map(row).collect();
        let count = 4 + seed as usize % 7;
        let mean = latencies.mean_among(&choose(&latencies, count, Method::Auto));
        let total = mean * (count * (count - 1) / 2) as f64;
        assert!(can_beat(&matrix, &mut Vec::new(), count, total + 1e-9));
        !can_beat(&matrix, &mut Vec::new(), count, total - 1e-9)
    };
    let optimal = (0..210).filter(is_optimal).count();
    println!("optimal in {optimal} of 210 cases");
    assert!(optimal * 100 >= 99 * 210);
}

#[test]
fn two_nodes_come_from_one_pair_although_the_best_ranked_do_not() {
    let latencies = complete(4, |a, b| match (b, a) {
        (0, 1) | (2, 3) => 1.0,
        (0, 3) => 5.0,
        (1, 2) => 20.0,
        _ => 10.0,
    });
    assert_eq!(choose(&latencies, 2, Method::Rank), [0, 3]);
    for method in [Method::Auto, Method::Spectral] {
        assert!([[0, 1], [2, 3]].iter().any(|pair| choose(&latencies, 2, method) == pair));
    }
}

#[test]
fn spectral_selection_mostly_finds_the_tightest_of_four_sites() {
    let is_found = |&seed: &u64| {
        let mut random = Rng::with_seed(seed);
        let latencies = complete(40, |a, b| match (a % 4, b % 4) {
            (2, 2) => 0.01,
            (a, b) => latency(&mut random, a == b),
        });
        choose(&latencies, 10, Method::Spectral) == Vec::from_iter((2..40).step_by(4))
    };
    let found = (0..100).filter(is_found).count();
    println!("the tightest site in {found} of 100 seeds");
    assert!(found >= 75);
}

#[test]
fn lambda_trades_latency_for_computing_power() {
    let latencies = complete(4, |a, b| if a.max(b) == 1 { 1.0 } else { 10.0 });
    let with =
        |lambda| Request { lambda, benchmark: Some(&[9.0, 9.0, 3.0, 3.0]), ..Request::new(2) };
    assert_eq!(select(&latencies, &with(0.8)).unwrap(), [0, 1]);
    assert_eq!(select(&latencies, &with(0.2)).unwrap(), [2, 3]);
    assert_eq!(select(&latencies, &with(f64::NAN)), Err(SelectError::Lambda));
}

#[test]
fn every_method_chooses_any_count_from_tiny_and_unmeasured_networks() {
    for size in 1..7 {
        for latencies in [complete(size, |_, _| 1.0), Latencies::new(size, [])] {
            for method in
                [Method::Auto, Method::Spectral, Method::Greedy, Method::Rank, Method::Random]
            {
                (1..=size).for_each(|count| drop(choose(&latencies, count, method)));
            }
            for wanted in [0, size + 1] {
                let refusal = SelectError::Count { wanted, available: size };
                assert_eq!(select(&latencies, &Request::new(wanted)), Err(refusal));
            }
        }
    }
}

#[test]
fn in_a_large_network_auto_finds_the_best_rack_and_spills_over_if_it_must() {
    let mut samples = sparse_racks(2000, &mut Rng::with_seed(5));
    samples.iter_mut().filter(|it| (it.0 / 50, it.1 / 50) == (31, 31)).for_each(|it| it.2 /= 2.0);
    samples.extend((1550..1566).flat_map(|a| (1550..a).map(move |b| (a, b, 0.2))));
    let latencies = Latencies::new(2000, samples);
    assert_eq!(choose(&latencies, 16, Method::Auto), Vec::from_iter(1550..1566));
    let many = latencies.mean_among(&choose(&latencies, 60, Method::Auto));
    assert!(many < 0.8 * latencies.mean_among(&choose(&latencies, 60, Method::Random)));
}

#[test]
#[ignore = "needs TOPCLUSTER_CORPUS"]
fn corpus_matrices_give_the_best_known_choices() {
    let corpus = std::env::var("TOPCLUSTER_CORPUS").unwrap();
    let cases: [(_, &[_]); 2] = [
        ("PlanetLabData_1", &[(8, 0.2087), (16, 4.4279), (64, 14.2395)]),
        ("SeattleData_1", &[(8, 0.0454), (16, 0.0859)]),
    ];
    for (name, best_known) in cases {
        let text = std::fs::read_to_string(format!("{corpus}/latency/{name}")).unwrap();
        let latencies = Network::read(&text).unwrap().latencies;
        for &(nodes, best) in best_known {
            let methods = [Method::Auto, Method::Spectral, Method::Greedy, Method::Rank];
            let means = methods.map(|it| latencies.mean_among(&choose(&latencies, nodes, it)));
            println!("{nodes} of {name}: {methods:?} give {means:.4?}");
            assert!(means[0] <= 1.01 * best && means.iter().all(|mean| means[0] <= mean + 1e-9));
        }
    }
}
