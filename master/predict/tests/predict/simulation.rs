//! Times that can be worked out by hand.

use std::sync::Arc;

use topcluster_predict::{Host, ProcessorModel};

use crate::support::*;

/// What rank 0 does, and what the others do.
fn roles(first: &str, others: &str) -> String {
    format!("<if test=\"rank == 0\">{first}</if>\n<else>{others}</else>")
}

#[test]
fn a_message_takes_the_latency_and_its_size_over_the_bandwidth() {
    let body = roles(r#"<send to="1" bytes="2e6"/>"#, r#"<recv from="0"/>"#);
    assert_exact(seconds(&body, 2), 2.001);
    assert_exact(seconds_on(&model(&body), &site(ROUND_NUMBERS), &[2]), 0.5e-6 + 2e6 / 5e9);
    let with_headers = site(&ROUND_NUMBERS.replace("header_bytes = 0", "header_bytes = 1000"));
    assert_exact(seconds_on(&model(&body), &with_headers, &[1, 1]), 2.002);
}

#[test]
fn a_small_message_leaves_at_once_and_a_large_one_waits_for_its_receiver() {
    let with = |bytes: u32| {
        let sender = format!(r#"<send to="1" bytes="{bytes}"/><compute seconds="5"/>"#);
        seconds(&roles(&sender, r#"<compute seconds="3"/><recv from="0"/>"#), 2)
    };
    assert_exact(with(1000), 5.0);
    assert_exact(with(1_000_000), 9.001);
}

#[test]
fn a_non_blocking_message_overlaps_computation_until_its_own_wait() {
    let sender = r#"<isend to="1" bytes="1e6" request="soon"/><isend to="2" bytes="1e6" request="late"/>
                    <wait request="soon"/><compute seconds="10"/><wait/>"#;
    let receiver = r#"<compute seconds="5 * (rank - 1)"/><irecv from="0"/><wait/>"#;
    assert_exact(seconds(&roles(sender, receiver), 3), 11.001);
}

#[test]
fn a_receive_takes_the_message_with_its_tag_and_can_learn_the_source() {
    let first = r#"<recv from="any" tag="2" source-into="who"/><compute seconds="10 * who"/>
                   <recv from="any" tag="any" tag-into="which"/><compute seconds="100 * which"/>"#;
    let others = r#"<compute seconds="rank"/><send to="0" tag="rank" bytes="0"/>"#;
    assert_exact(seconds(&roles(first, others), 3), 122.001);
}

#[test]
fn messages_share_a_link_and_speed_up_when_one_ends() {
    let first = r#"<irecv from="1"/><irecv from="2"/><wait/>"#;
    let others = r#"<send to="0" bytes="1e6 * rank"/><compute seconds="if(rank == 1, 10, 0)"/>"#;
    assert_exact(seconds(&roles(first, others), 3), 12.001);
    let model = model(&roles(first, r#"<send to="0" bytes="1e6 * rank"/>"#));
    assert_exact(seconds_on(&model, &site(ROUND_NUMBERS), &[1; 3]), 3.001);
    let uncontended = site(&format!("{ROUND_NUMBERS}network.contention = false"));
    assert_exact(seconds_on(&model, &uncontended, &[1; 3]), 2.001);
}

#[test]
fn a_backbone_and_a_link_between_clusters_are_shared_by_all_pairs() {
    let halves = model(r#"<sendrecv to="(rank + 2) % 4" from="(rank + 2) % 4" bytes="1e6"/>"#);
    let narrow = site(&ROUND_NUMBERS.replace("= 8", "= 8, backbone_mbit = 16"));
    assert_exact(seconds_on(&halves, &narrow, &[1; 4]), 2.001);
    let apart = site(
        r#"clusters = [{ name = "a" }, { name = "b" }]
           network.header_bytes = 0
           links = [{ between = ["a", "b"], latency_ms = 100, bandwidth_mbit = 4 }]
           hosts = [{ name = "a", cluster = "a", count = 2, cpus = 1 },
                    { name = "b", cluster = "b", count = 2, cpus = 1 }]"#,
    );
    assert_exact(seconds_on(&halves, &apart, &[1; 4]), 4.1);
}

#[test]
fn collectives_take_the_rounds_of_their_algorithms() {
    for (element, ranks, rounds, megabytes) in [
        ("broadcast", 8, 3.0, 3.0),
        ("reduce", 8, 3.0, 3.0),
        ("allreduce", 8, 3.0, 3.0),
        ("allreduce", 3, 3.0, 3.0),
        ("scatter", 8, 3.0, 7.0),
        ("gather", 8, 3.0, 7.0),
        ("allgather", 5, 4.0, 4.0),
        ("alltoall", 5, 4.0, 4.0),
    ] {
        let found = seconds(&format!(r#"<{element} bytes="1e6"/>"#), ranks);
        assert_exact(found, rounds * 1e-3 + megabytes);
    }
    assert_exact(seconds("<barrier/>", 5), 3e-3);
}

#[test]
fn every_rooted_collective_ends_at_every_size_and_root() {
    let body = r#"<loop count="size" index="root">
        <broadcast bytes="1" root="root"/><reduce bytes="1e5" root="root"/><allreduce bytes="1"/>
        <scatter bytes="1e5" root="root"/><gather bytes="1" root="root"/></loop>"#;
    assert_eq!(seconds(body, 1), 0.0);
    assert!((2..=13).map(|ranks| seconds(body, ranks)).is_sorted());
}

#[test]
fn computation_follows_speed_load_and_virtualisation() {
    let site = site(
        r#"hosts = [{ name = "fast", cpus = 2, speed = 2 }, { name = "busy", cpus = 2, load = 1 },
                    { name = "vm", cpus = 2, virtual = true }]
           virtualisation = { slowdown = 1.5, latency_ms = 10, bandwidth_share = 0.5 }"#,
    );
    let work = model(r#"<compute seconds="6"/>"#);
    for (counts, expected) in
        [([2, 0, 0], 3.0), ([0, 1, 0], 6.0), ([0, 2, 0], 9.0), ([0, 0, 1], 9.0)]
    {
        assert_exact(seconds_on(&work, &site, &counts), expected);
    }
    let message = model(r#"<broadcast bytes="125e6"/>"#);
    assert_exact(seconds_on(&message, &site, &[1, 0, 1]), 2.01005);
}

#[test]
fn the_processor_model_can_be_replaced() {
    struct MemoryBound;
    impl ProcessorModel for MemoryBound {
        fn speed(&self, _: &Host, processes: u32) -> f64 {
            1.0 / f64::from(processes)
        }
    }
    let mut site = site(ROUND_NUMBERS);
    site.models.processor = Arc::new(MemoryBound);
    assert_exact(seconds_on(&model(r#"<compute seconds="1"/>"#), &site, &[2]), 2.0);
}

#[test]
fn a_deadlock_names_the_ranks_and_their_operations() {
    let ring =
        "<send to=\"(rank + 1) % size\" bytes=\"1e6\" tag=\"7\"/>\n<recv from=\"any\" tag=\"7\"/>";
    assert_eq!(
        fault(ring, 2),
        "1: at size 2 the model deadlocks:
  rank 0 waits at line 1 to send to rank 1 with tag 7
  rank 1 waits at line 1 to send to rank 0 with tag 7"
    );
    assert_eq!(
        fault(&roles("", "<barrier/>"), 2),
        "2: at size 2 the model deadlocks:
  rank 1 waits at line 2 in <barrier> for rank 0, which has ended"
    );
}

#[test]
fn a_large_deadlock_is_traced_to_its_cause() {
    let message = fault(r#"<recv from="if(rank == 40, 39, min(rank + 1, 40))"/>"#, 41);
    let lines: Vec<_> = message.lines().collect();
    assert_eq!(lines[1], "  rank 39 waits at line 1 to receive from rank 40");
    assert_eq!(lines[2], "  rank 40 waits at line 1 to receive from rank 39");
    assert_eq!(lines[9], "  and 33 more ranks wait");
}

#[test]
fn a_sender_far_ahead_of_its_receiver_is_no_deadlock() {
    let first =
        r#"<loop count="5000"><send to="1" bytes="0"/></loop><send to="1" tag="1" bytes="0"/>"#;
    let second = r#"<recv from="0" tag="1"/><loop count="5000"><recv from="0"/></loop>"#;
    assert!(seconds(&roles(first, second), 2) < 0.01);
}
