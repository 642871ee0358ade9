use topcluster_replay::Results;

use crate::support::*;

fn csv(results: &Results) -> String {
    let mut bytes = Vec::new();
    results.write_csv(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn the_same_seed_gives_the_same_bytes_and_another_seed_others() {
    let log = generated(100, 32, 0);
    let outputs = |seed: u32| {
        let site = hosts(2, 8, "a") + &hosts(2, 8, "b");
        let rest = "[jobs]\nsystems = { a = 1, b = 1 }\n[failures]\nhost_every = '1day'";
        let mut results = run(&log, &format!("first_seed = {seed}\nseeds = 3\n{site}{rest}"));
        results.trace.source = "log".into();
        [serde_json::to_string(&results).unwrap(), csv(&results), results.report()]
    };
    let [first, again, other] = [0, 0, 1].map(outputs);
    assert_eq!(first, again);
    assert!(first.iter().zip(&other).all(|(first, other)| first != other));
}

#[test]
fn a_logs_text_stays_text_in_the_table_of_jobs_and_the_report() {
    let log = "JobID|User|Submit|Start|Elapsed|NCPUS\n\
               1|=cmd(\"a,b\")|2024-03-01T08:00:00|2024-03-01T08:00:07|01:00|2\n";
    let header = "description = '<script>'\nmodels = ['hybrid']\n";
    let results =
        run(log, &format!("{header}{}[[applications]]\nname = '@<b>'", hosts(1, 2, "<i>")));
    let row = "hybrid,1,\"'=cmd(\"\"a,b\"\")\",2,,'@<b>,completed,1,0.0,300.0,360.0,300.0,7.0,0.0,300.0,1,0,0,1,0";
    assert_eq!(csv(&results).lines().nth(1), Some(row));
    let report = results.report();
    for tag in ["script", "b", "i"] {
        assert!(
            report.contains(&format!("&lt;{tag}&gt;")) && !report.contains(&format!("<{tag}>"))
        );
    }
}

#[test]
fn the_report_has_the_papers_figures_and_the_recorded_waits_and_loads_nothing() {
    let log = generated(60, 16, 0);
    let log =
        String::from_iter(log.split_inclusive('\n').map(|it| it.replacen(" -1 ", " 120 ", 1)));
    let report = run(&log, &(hosts(2, 8, "a") + "[jobs]\nsystems = { a = 1, b = 1 }")).report();
    for number in 3..=7 {
        assert!(report.contains(&format!("figure {number}")), "{number}");
    }
    assert!(report.contains("<td>recorded</td><td>120 s</td>"));
    for absent in ["NaN", "src=", "href=", "url(", "@import"] {
        assert!(!report.contains(absent), "{absent}");
    }
}
