//! The models and their costs, against sums done by hand.

use topcluster_replay::{Account, Fate, Model, Skip};

use crate::support::*;

const COSTS: &str = "[costs]\nboot = '200s'\nrestore = '13s'\nbuild = '360s'\nunpack = '20s'\n";

fn needing(os: &str) -> String {
    format!("{COSTS}[jobs]\nsystems = {{ {os} = 1 }}\n[[applications]]\nname = 'blast'\n")
}

#[test]
fn a_vm_is_booted_once_then_restored_and_slows_its_jobs() {
    let log = swf(&[[0, 100, 1, 100], [1000, 100, 1, 100]]);
    let results = run(&log, &format!("{}{}[vms]\nslowdown = 1.2", hosts(1, 1, "a"), needing("b")));
    let hybrid = of(&results, Model::Hybrid);
    assert_eq!(starts(&results, Model::Hybrid), [200.0 + 360.0, 1000.0 + 13.0]);
    let mean = &hybrid.summary.mean;
    assert_eq!((mean.makespan_s, mean.preparation_s), (1133.0, 573.0));
    assert_eq!((mean.utilization, mean.warm_vm_share), (200.0 / 1133.0, 0.5));
    assert_eq!(of(&results, Model::Ideal).summary.mean.makespan_s, 1100.0);
    let physical = &of(&results, Model::Physical).summary;
    assert_eq!((physical.jobs, physical.skipped_by_reason.count(Skip::NoSuitableHosts)), (0, 2));
}

#[test]
fn an_application_is_built_once_and_unpacked_on_other_hosts() {
    let results = run(&swf(&[[0, 100, 3, 100]]), &(hosts(3, 1, "a") + &needing("a")));
    assert_eq!(starts(&results, Model::Hybrid), [360.0 + 20.0]);
    assert_eq!(starts(&results, Model::Virtual), [200.0 + 360.0 + 20.0]);
}

#[test]
fn physical_waits_for_the_hosts_that_have_the_application() {
    let log = swf(&[[0, 1000, 1, 1000], [0, 1000, 1, 1000]]);
    let results = run(&log, &format!("{}{}preinstalled = [1]", hosts(2, 1, "a"), needing("a")));
    assert_eq!(starts(&results, Model::Physical), [0.0, 1000.0]);
    assert_eq!(starts(&results, Model::Ideal), [0.0, 0.0]);
}

#[test]
fn a_job_larger_than_the_qualified_hosts_is_mixed() {
    let site = hosts(1, 2, "a") + &hosts(1, 2, "b");
    let results =
        run(&swf(&[[0, 9, 4, 9]]), &format!("{site}{}[vms]\nmax_cores = 1", needing("a")));
    let outcome = &of(&results, Model::Hybrid).outcomes[0];
    assert_eq!((outcome.nodes, outcome.vms), (3, 2));
}

#[test]
fn overheads_are_paid_by_all_but_ideal() {
    let costs = "[costs]\ndispatch = '1s'\nlaunch = '2s'\nrelease = '4s'";
    let results = run(&swf(&[[0, 10, 1, 10], [0, 10, 1, 10]]), &(hosts(1, 1, "a") + costs));
    assert_eq!(starts(&results, Model::Ideal), [0.0, 10.0]);
    assert_eq!(starts(&results, Model::Physical), [3.0, 20.0]);
}

#[test]
fn the_master_starts_jobs_again_after_hosts_and_vms_fail() {
    let failures = "[failures]\nhost_every = '1day'\nrepair = '1h'\nboot_odds = 0.2";
    let site = hosts(2, 8, "a") + &hosts(2, 8, "b") + &needing("a");
    let results = run(&generated(300, 32, 0), &format!("models = ['hybrid']\n{site}{failures}"));
    let hybrid = of(&results, Model::Hybrid);
    assert!(hybrid.summary.restarts > 0, "{:?}", hybrid.summary);
    assert_eq!(hybrid.summary.jobs + hybrid.summary.failed, 300);
    assert!(hybrid.outcomes.iter().any(|job| job.attempts > 1 && job.fate == Fate::Completed));
}

#[test]
fn a_sweep_tries_every_combination_and_more_room_saves_time() {
    let catalogue = "[catalogue]\ncount = 20\nzipf = 1\nsmallest_mib = 100\nlargest_mib = 100\n";
    let sweep = "[sweep]\npolicy = ['value', 'lru']\nroom_on_host_mib = [200, 2000]";
    let text = format!("models = ['hybrid']\nseeds = 2\n{}{catalogue}{sweep}", hosts(2, 8, "a"));
    let results = run(&generated(150, 16, 0), &text);
    let points = &of(&results, Model::Hybrid).sweep;
    let settings = serde_json::to_value(points).unwrap();
    assert_eq!(
        (&settings[1]["policy"], &settings[1]["room_on_host_mib"]),
        (&"lru".into(), &200.into())
    );
    let times: Vec<_> = points.iter().map(|point| point.summary.mean.preparation_s).collect();
    assert!(
        times.len() == 4 && times[0].min(times[1]) > times[2] && times[2] == times[3],
        "{times:?}"
    );
    let spread = points[0].summary.spread.preparation_s;
    assert!(spread.min < spread.max && times[0] == f64::midpoint(spread.min, spread.max));
}

/// The second job finds the qualified host busy with the first, and another host free.
fn second_job(first: [i32; 2], second_run: i32, vms: &str, model: Model) -> (f64, u32) {
    let log = swf(&[[0, first[0], 1, first[1]], [10, second_run, 1, second_run]]);
    let site = hosts(1, 1, "a") + &hosts(1, 1, "b");
    let rules = format!("[jobs]\nsystems = {{ a = 1 }}\n[vms]\nslowdown = 1.5\n{vms}");
    let results = run(&log, &format!("models = ['{model}']\n{site}{rules}"));
    let outcome = &of(&results, model).outcomes[1];
    (outcome.bound, outcome.vms)
}

#[test]
fn a_job_waits_for_a_qualified_host_only_if_that_costs_less_than_a_vm() {
    assert_eq!(second_job([400, 400], 1000, "", Model::Hybrid), (400.0, 0));
    assert_eq!(second_job([400, 400], 500, "", Model::Hybrid), (10.0, 1));
    assert_eq!(second_job([400, -1], 1000, "", Model::Hybrid), (10.0, 1));
    assert_eq!(second_job([400, 400], 1000, "", Model::Paper), (10.0, 1));
}

#[test]
fn a_job_gives_up_on_a_host_whose_job_overruns() {
    // A VM would cost it 20 s of booting and 500 s of slowdown.
    assert_eq!(second_job([9000, 400], 1000, "", Model::Hybrid), (10.0 + 520.0, 1));
    assert_eq!(second_job([9000, 60], 1000, "max_patience = '100s'", Model::Hybrid), (110.0, 1));
}

#[test]
fn a_job_does_not_wait_while_many_cores_idle_for_the_queue_behind_it() {
    let log = swf(&[[0, 400, 1, 400], [10, 1000, 1, 1000], [10, 1000, 7, 1000]]);
    let site = hosts(1, 1, "a") + &hosts(1, 8, "b");
    let results = run(&log, &format!("{site}[jobs]\nsystems = {{ a = 1 }}\n[vms]\nslowdown = 1.5"));
    assert_eq!(of(&results, Model::Hybrid).outcomes[1].bound, 10.0);
}

#[test]
fn an_owners_earlier_jobs_tell_how_much_of_a_request_is_used() {
    let log = swf(&[[0, 100, 1, 10_000], [200, 100, 1, 10_000], [210, 1000, 1, 100_000]]);
    let site = hosts(1, 1, "a") + &hosts(1, 1, "b");
    let results = run(&log, &format!("{site}[jobs]\nsystems = {{ a = 1 }}\n[vms]\nslowdown = 1.5"));
    assert_eq!(starts(&results, Model::Hybrid), [0.0, 200.0, 300.0]);
}

#[test]
fn a_job_that_nears_its_estimate_is_not_expected_to_end_unless_that_is_its_limit() {
    for (lasts, requested, bound) in [(5000, 100_000, 1190.0), (1000, 1000, 1200.0)] {
        let first = [0, 100, 1, requested / 10];
        let log = swf(&[first, [200, lasts, 1, requested], [1190, 100, 1, 10_000]]);
        let site = hosts(1, 1, "a") + &hosts(1, 1, "b");
        let results =
            run(&log, &format!("{site}[jobs]\nsystems = {{ a = 1 }}\n[vms]\nslowdown = 1.5"));
        assert_eq!(of(&results, Model::Hybrid).outcomes[2].bound, bound);
    }
}

#[test]
fn the_account_divides_the_makespan_among_work_preparation_slowdown_and_idle_cores() {
    // The second job waits 400 s for the whole site, boots for 200 s, and runs for 1,500 s.
    let log = swf(&[[0, 1000, 1, -1], [600, 1000, 4, -1]]);
    let site = hosts(1, 1, "a") + &hosts(1, 3, "b");
    let rules = "[jobs]\nsystems = { a = 1 }\n[vms]\nslowdown = 1.5";
    let results = run(&log, &format!("{site}{COSTS}{rules}"));
    let expected = Account {
        work_s: 1250.0,
        preparation_s: 200.0,
        slowdown_in_vms_s: 375.0,
        slowdown_beside_vms_s: 125.0,
        idle_with_queue_s: 300.0,
        idle_without_queue_s: 450.0,
    };
    let summary = &of(&results, Model::Hybrid).summary;
    assert_eq!((summary.account, summary.mean.makespan_s), (expected, 2700.0));
    assert!(
        results
            .account_table()
            .unwrap()
            .rows
            .iter()
            .any(|row| row[1..3] == ["20.83 min", "3.33 min"])
    );
}
