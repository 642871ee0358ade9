//! Models that run different jobs, compared on those that all of them ran.

use serde_json::json;
use topcluster_replay::{Model, Results};

use crate::support::*;

/// Bo's job needs a system that only VMs have, and keeps the only core from Al's second job.
fn with_a_job_for_vms_only(rest: &str) -> Results {
    let log = "JobID|User|Submit|Elapsed|NCPUS
        1|al|2024-03-01T08:00:00|01:40|1\n2|bo|2024-03-01T08:00:00|10:00|1\n3|al|2024-03-01T08:00:00|05:00|1";
    let site = hosts(1, 1, "a") + "images = ['b']\n[vms]\nslowdown = 1\n[costs]\nboot = '20s'";
    run(
        log,
        &format!(
            "models = ['physical', 'hybrid']\n[[rules]]\nusers = 'bo'\nos = 'b'\n{site}\n{rest}"
        ),
    )
}

#[test]
fn a_model_that_runs_more_is_replayed_without_what_another_skips() {
    let results = with_a_job_for_vms_only("");
    let all = serde_json::to_value(&results).unwrap();
    let figures = |of: &serde_json::Value| json!([of["jobs"], of["makespan_s"], of["mean_wait_s"]]);
    assert_eq!(figures(&all["hybrid"]), json!([3, 1020.0, 280.0]));
    for model in ["physical", "hybrid"] {
        assert_eq!(figures(&all[model]["common"]), json!([2, 400.0, 50.0]), "{model}");
    }
    assert_eq!(all["hybrid"]["common"]["mean_wait_among_all_s"], 360.0);
    assert_eq!(
        (&all["physical"]["skipped_work_share"], &all["hybrid"]["skipped_by_need"]),
        (&json!(0.6), &json!([]))
    );
    let skipped = json!([{
        "os": "b", "application": null, "jobs": 1, "users": 1, "core_hours": 600.0 / 3600.0,
        "cause": "no host or image runs `b`; the site offers a",
    }]);
    assert_eq!(all["physical"]["skipped_by_need"], skipped);

    let answer = "Without TopCluster the site cannot run 1 job, 60.0% of the work. With TopCluster it can run them all. \
        On the same 2 jobs, TopCluster leaves the mean wait at 50.0 s, and gives VMs to 0.0% of them. \
        With the other jobs in the queue too, they wait 360 s.";
    assert_eq!(results.answer().unwrap().join(" "), answer);
    assert_eq!(
        results.margin_table().unwrap().rows,
        [["physical", "+0.0%", "+0.0%", "+0.0%", "+0.0%"]]
    );
    let report = results.report();
    for part in
        [answer, "The 2 jobs that all models ran", "+0.0% against physical", "<td>skipped</td>"]
    {
        assert!(report.contains(part), "{part}");
    }
}

#[test]
fn models_without_a_job_in_common_are_not_compared() {
    let results = with_a_job_for_vms_only("[jobs]\nsystems = { b = 1 }");
    assert_eq!(of(&results, Model::Hybrid).common.as_ref().unwrap().summary.jobs, 0);
    assert!(results.answer().unwrap()[1].ends_with("so their figures do not compare."));
    assert!(results.margin_table().is_none() && !results.report().contains("NaN"));
}

#[test]
fn each_seed_has_common_jobs_of_its_own() {
    let site = hosts(2, 8, "a") + "[jobs]\nsystems = { a = 3, b = 1 }";
    let results =
        run(&generated(80, 16, 0), &format!("seeds = 3\nmodels = ['ideal', 'physical']\n{site}"));
    let (ideal, physical) = (of(&results, Model::Ideal), &of(&results, Model::Physical).summary);
    assert!(physical.jobs < ideal.summary.jobs && physical.spread.makespan_s.deviation > 0.0);
    assert_eq!(ideal.common.as_ref().unwrap().summary, *physical);
}

#[test]
fn a_group_of_hosts_has_the_applications_that_it_names() {
    let site = format!("{}{}preinstalled = ['blast']\n", hosts(1, 1, "a"), hosts(1, 1, "a"));
    let log = swf(&[[0, 100, 1, 100], [0, 100, 1, 100]]);
    let results = run(&log, &format!("{site}[[applications]]\nname = 'blast'"));
    assert_eq!(starts(&results, Model::Physical), [0.0, 100.0]);
    assert!(complaint(scenario(&site)).starts_with("9: `blast` is not among"));
}
