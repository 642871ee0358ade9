//! The choice of a configuration.

use std::collections::HashSet;
use std::time::Duration;

use topcluster_predict::{
    Cause, Counts, Model, Network, Options, Outcome, Request, Share, Target, search, simulate,
};

use crate::examples::{Example, checkout};
use crate::support::*;

/// Small enough that the best size is seldom the largest.
const EXAMPLES: [Example; 4] = [
    Example::new("wavefront", 12, 1),
    Example::new("stencil", 512, 10),
    Example::new("all-to-all", 256, 1),
    Example::new("master-worker", 200_000, 100),
];
/// 100 s that divide, and a second for each process.
const AMDAHL: &str = r#"<compute seconds="100 / size + size"/>"#;

fn example_site(name: &str) -> Network {
    site(&std::fs::read_to_string(checkout(&format!("examples/sites/{name}.toml"))).unwrap())
}

fn counts(text: &str) -> Counts {
    text.parse().unwrap()
}

fn found(model: &Model, site: &Network, request: &Request) -> Outcome {
    search(model, site, request, AMPLE).unwrap()
}

/// Processes and seconds.
fn simulate_each(
    model: &Model,
    site: &Network,
    all: impl Iterator<Item = Vec<Share>>,
) -> Vec<(f64, f64)> {
    let simulated = all.filter_map(|shares| {
        let processes: u32 = shares.iter().map(|share| share.processes).sum();
        let seconds = || simulate(model, site, &shares, Options::default()).unwrap().seconds;
        (processes > 0 && model.admits(processes)).then(|| (processes.into(), seconds()))
    });
    simulated.collect()
}

/// Every way to put up to two processes on each of four hosts, in every order of the hosts.
fn every_allocation() -> impl Iterator<Item = Vec<Share>> {
    let lists = (0..9_u32.pow(4)).map(|code| {
        let digits = (0..4).filter_map(|at| (code / 9_u32.pow(at) % 9).checked_sub(1));
        Vec::from_iter(digits.map(|it| Share { host: it as usize / 2, processes: it % 2 + 1 }))
    });
    let hosts = |shares: &[Share]| HashSet::<_>::from_iter(shares.iter().map(|it| it.host)).len();
    HashSet::<_>::from_iter(lists.filter(|shares| hosts(shares) == shares.len())).into_iter()
}

/// For each target, how the search's choice compares with the best of `all`. The deadline lies
/// half as far again beyond the least time.
fn ratios_to_best(model: &Model, site: &Network, all: &[(f64, f64)]) -> [f64; 3] {
    let least = all.iter().map(|it| it.1).fold(f64::INFINITY, f64::min);
    let cases =
        [(Target::Time, None), (Target::Efficiency, None), (Target::Cost, Some(least * 1.5))];
    cases.map(|(target, deadline)| {
        let figure = |(size, seconds): (f64, f64)| match target {
            _ if deadline.is_some_and(|deadline| seconds > deadline) => f64::INFINITY,
            Target::Time => seconds,
            _ => size * seconds,
        };
        let outcome = found(model, site, &Request { target, deadline, ..Request::default() });
        assert!(outcome.simulations <= 200, "{}", outcome.simulations);
        let best = all.iter().copied().map(figure).fold(f64::INFINITY, f64::min);
        figure((outcome.chosen.processes.into(), outcome.chosen.seconds)) / best
    })
}

#[test]
fn sixteen_hosts_need_one_simulation_for_each_of_their_classes() {
    let outcome = found(&EXAMPLES[1].model(), &example_site("sixteen-hosts"), &Request::default());
    // Each way to have some hosts with two processes and some with one, but for none at all.
    assert_eq!(outcome.evaluated.len(), 17 * 18 / 2 - 1);
    assert!(outcome.is_exhaustive && outcome.simulations == 153);
}

#[test]
fn with_two_load_classes_the_search_ends_within_two_percent_of_the_best_class() {
    let layouts = || {
        let numbers = (0..=8).flat_map(|full| (0..=8 - full).map(move |half| (full, half)));
        numbers
            .map(|(full, half)| [vec![2; full], vec![1; half], vec![0; 8 - full - half]].concat())
    };
    for load in [0.5, 1.5] {
        let site = site(&format!(
            r#"hosts = [{{ name = "idle", count = 8, cpus = 2 }},
                        {{ name = "busy", count = 8, cpus = 2, load = {load} }}]"#
        ));
        for example in EXAMPLES {
            let classes = layouts()
                .flat_map(|idle| layouts().map(move |busy| shares(&[idle.clone(), busy].concat())));
            let all = simulate_each(&example.model(), &site, classes);
            let ratios = ratios_to_best(&example.model(), &site, &all);
            println!("{} at load {load}: {ratios:?}", example.name);
            assert!(
                ratios.iter().all(|ratio| *ratio <= 1.02),
                "{} {load}: {ratios:?}",
                example.name
            );
        }
    }
}

#[test]
fn on_small_sites_the_choice_equals_that_of_trying_every_allocation() {
    for hosts in [
        r#"{ name = "node", count = 4, cpus = 2 }"#,
        r#"{ name = "idle", count = 2, cpus = 2 }, { name = "busy", count = 2, cpus = 2, load = 1 }"#,
        r#"{ name = "old", count = 3, cpus = 2 }, { name = "new", cpus = 2, speed = 2 }"#,
    ] {
        let site = site(&format!("hosts = [{hosts}]"));
        for example in EXAMPLES {
            let all = simulate_each(&example.model(), &site, every_allocation());
            let ratios = ratios_to_best(&example.model(), &site, &all);
            let is_best = ratios.iter().all(|ratio| (ratio - 1.0).abs() < 1e-5);
            assert!(is_best, "{} on {hosts}: {ratios:?}", example.name);
        }
    }
}

#[test]
fn each_target_has_its_own_best_size() {
    let (model, site) = (model(AMDAHL), example_site("sixteen-hosts"));
    let chosen = |target, deadline, processes| {
        let request =
            Request { target, deadline, processes: counts(processes), ..Request::default() };
        found(&model, &site, &request).chosen
    };
    assert_eq!(chosen(Target::Time, None, "1-").processes, 10);
    let cheapest = chosen(Target::Cost, Some(30.0), "1-");
    assert_eq!((cheapest.processes, cheapest.shares.len()), (4, 2));
    assert_exact(cheapest.core_hours, 4.0 * 29.0 / 3600.0);
    let efficient = chosen(Target::Efficiency, None, "5-");
    assert_eq!(efficient.processes, 5);
    assert_exact(efficient.efficiency, 101.0 / 125.0);
}

#[test]
fn a_deadline_that_nothing_meets_gives_the_fastest_and_says_so() {
    let request = Request { target: Target::Cost, deadline: Some(5.0), ..Request::default() };
    let chosen = found(&model(AMDAHL), &example_site("sixteen-hosts"), &request).chosen;
    assert_eq!((chosen.processes, chosen.meets_deadline), (10, false));
}

#[test]
fn every_configuration_keeps_to_the_constraints_and_the_models_requirements() {
    let model = model(&format!(r#"<require test="size % 3 == 0"/>{AMDAHL}"#));
    for uniform in [false, true] {
        let (nodes, processes, per_node) = (counts("2,5-20"), counts("-60"), counts("2-3"));
        let request = Request { nodes, processes, per_node, uniform, ..Request::default() };
        let evaluated = found(&model, &example_site("two-clusters"), &request).evaluated;
        assert!(evaluated.len() > 5);
        for it in evaluated {
            assert!(it.processes % 3 == 0 && it.processes <= 60, "{it:?}");
            assert!(request.nodes.contains(it.shares.len() as u32), "{it:?}");
            let mut each = it.shares.iter().map(|share| share.processes);
            let first = it.shares[0].processes;
            assert!(each.all(|each| (2..=3).contains(&each) && (!uniform || each == first)));
        }
    }
}

#[test]
fn whole_nodes_are_filled_when_they_are_paid_for_whole() {
    let request = Request { target: Target::Cost, exclusive: true, ..Request::default() };
    let chosen = found(&model(AMDAHL), &example_site("sixteen-hosts"), &request).chosen;
    assert_eq!(chosen.shares, shares(&[2]));
}

#[test]
fn a_job_crosses_a_slow_link_only_when_no_cluster_is_large_enough() {
    let (model, site) = (Example::new("stencil", 2048, 10).model(), example_site("two-clusters"));
    let clusters = |processes| {
        let request = Request { processes: counts(processes), ..Request::default() };
        let shares = found(&model, &site, &request).chosen.shares;
        let mut names: Vec<_> = shares.iter().map(|it| site.hosts[it.host].cluster).collect();
        names.dedup();
        names
    };
    assert_eq!([clusters("32"), clusters("80"), clusters("120")], [&[0][..], &[1], &[0, 1]]);
}

#[test]
fn the_best_size_among_thousands_is_found_in_few_simulations() {
    let site = site(r#"hosts = [{ name = "node", count = 200, cpus = 16 }]"#);
    let outcome =
        found(&model(r#"<compute seconds="5e5 / size + size"/>"#), &site, &Request::default());
    assert_near(outcome.chosen.seconds, 2.0 * 5e5_f64.sqrt(), 1e-4);
    assert!(outcome.simulations <= 200 && !outcome.is_exhaustive);
}

#[test]
fn a_request_that_nothing_fits_is_refused_with_what_the_site_has() {
    let request = Request { nodes: counts("17-"), ..Request::default() };
    let message = placed(search(&model(AMDAHL), &example_site("sixteen-hosts"), &request, AMPLE));
    assert!(message.contains("17 or more nodes") && message.contains("16 hosts with 32 CPUs"));
}

#[test]
fn the_budget_ends_a_search_with_the_best_so_far() {
    let with = |count: &str, budget| {
        let body =
            format!(r#"<loop count="{count}" index="i"><compute seconds="i"/></loop>{AMDAHL}"#);
        search(&model(&body), &example_site("sixteen-hosts"), &Request::default(), budget)
    };
    let outcome = with("if(size lt 3, 1, 1e15)", Duration::from_secs(2)).unwrap();
    assert_eq!((outcome.chosen.processes, outcome.is_cut_short), (2, true));
    assert_eq!(with("1e15", Duration::from_millis(20)).unwrap_err().cause, Cause::OutOfTime);
}

#[test]
fn counts_are_read_as_people_write_them() {
    assert_eq!(counts(" 2, 4 - 8,16.. ").to_string(), "2 or 4 to 8 or 16 or more");
    assert!(["", "0", "8-2", "two", "1.5"].iter().all(|text| text.parse::<Counts>().is_err()));
}
