//! Long loops cost little, and skipping their turns changes no result.

use proptest::prelude::*;
use topcluster_predict::{Model, Network, Options, Simulation, simulate};

use crate::examples::Example;
use crate::support::*;

const UNEVEN: &str =
    r#"hosts = [{ name = "a", cpus = 2, speed = 1.3 }, { name = "b", count = 3, cpus = 2 }]"#;

fn both_ways(model: &Model, site: &Network, counts: &[u32]) -> [Simulation; 2] {
    [false, true].map(|every_turn| {
        simulate(model, site, &shares(counts), Options { every_turn, ..Options::default() })
            .unwrap()
    })
}

#[test]
fn a_billion_turns_cost_no_more_than_a_few() {
    let body = r#"<loop count="1e9" index="i">
        <loop count="1000"><compute seconds="1e-6"/></loop>
        <if test="i % 10 == 0"><allreduce bytes="1000"/></if></loop>"#;
    let run = simulate(&model(body), &site(ROUND_NUMBERS), &shares(&[1; 4]), Options::default());
    let Simulation { seconds, work } = run.unwrap();
    assert_exact(seconds, 1e6 + 1e8 * 2.0 * 2e-3);
    assert!(work < 20_000, "{work}");
}

#[test]
fn a_loop_whose_turns_differ_is_simulated_in_full() {
    let by_index = r#"<loop count="1000" index="i"><compute seconds="i"/><barrier/></loop>"#;
    assert_exact(seconds(by_index, 2), 499_501.0);
    let by_variable = r#"<let name="i" value="0"/>
        <procedure name="next"><set name="i" value="i + 1"/></procedure>
        <loop count="1000"><compute seconds="i gt 900"/><call procedure="next"/></loop>"#;
    assert_exact(seconds(by_variable, 1), 99.0);
}

#[test]
fn the_examples_skip_most_of_their_turns_and_end_at_the_same_time() {
    let site = site(r#"hosts = [{ name = "node", count = 8, cpus = 2 }]"#);
    for example in [
        Example::new("wavefront", 40, 60),
        Example::new("stencil", 1000, 2000),
        Example::new("all-to-all", 1000, 300),
        Example::new("master-worker", 100_000, 20_000),
    ] {
        for counts in [&[1, 1][..], &[2, 2, 1], &[2; 6]] {
            let [skipped, full] = both_ways(&example.model(), &site, counts);
            assert_near(skipped.seconds, full.seconds, 0.01);
            assert!(skipped.work * 5 < full.work, "{} {counts:?}: {skipped:?}", example.name);
        }
    }
}

#[test]
fn a_difference_that_is_small_but_growing_is_not_taken_for_a_period() {
    let model = model(r#"<loop count="9"><gather bytes="0"/><allreduce bytes="30000"/></loop>"#);
    let [skipped, full] = both_ways(&model, &site(UNEVEN), &[1, 2, 1]);
    assert_near(skipped.seconds, full.seconds, 1e-3);
}

/// Statements that all ranks can execute together, inside a loop whose index is `i`.
fn statement() -> impl Strategy<Value = String> {
    let bytes = prop::sample::select(&[0, 500, 30_000, 200_000][..]);
    (0..8, bytes, 1..5, 1..40).prop_map(|(kind, bytes, small, count)| match kind {
        0 => format!(r#"<compute seconds="1e-4 * {count} * (1 + rank % {small})"/>"#),
        1 => format!(r#"<if test="i % {small} == 0"><allreduce bytes="{bytes}"/></if>"#),
        2 => format!(r#"<broadcast bytes="{bytes}" root="{small} % size"/>"#),
        3 => format!(r#"<gather bytes="{bytes}"/>"#),
        4 => format!(r#"<alltoall bytes="{bytes}"/>"#),
        5 => format!(r#"<compute seconds="1e-3 * (i % {count} == rank)"/>"#),
        6 => format!(
            r#"<irecv from="(rank - {small}) % size"/><isend to="(rank + {small}) % size" bytes="{bytes}"/>
               <compute seconds="1e-4"/><wait/>"#
        ),
        _ => format!(
            r#"<loop count="{count}"><if test="rank gt 0"><recv from="rank - 1" tag="1"/></if>
               <compute seconds="1e-4 * {small}"/>
               <if test="rank lt size - 1"><send to="rank + 1" tag="1" bytes="{bytes}"/></if></loop>"#
        ),
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn skipping_changes_no_random_program_by_a_percent(
        body in prop::collection::vec(statement(), 1..4),
        turns in 1..250,
        counts in prop::collection::vec(1..3_u32, 1..5),
    ) {
        let model = model(&format!(r#"<loop count="{turns}" index="i">{}</loop>"#, body.concat()));
        let [skipped, full] = both_ways(&model, &site(UNEVEN), &counts);
        assert_near(skipped.seconds, full.seconds, 0.01);
    }
}
