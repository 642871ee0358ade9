//! Rules that map users, groups, accounts and partitions to systems and applications.

use topcluster_replay::{Model, Overrides, ReplayError, Results, Scenario, replay};

use crate::support::*;

const SACCT: &str = "JobID|User|Group|Account|Partition|Submit|Elapsed|NCPUS
1|al|staff|bio-seq|old|2024-03-01T08:00:00|01:00|1
2|bo|staff|bio-img|new|2024-03-01T08:00:01|01:00|1
3|cy|guest|physics|new|2024-03-01T08:00:02|01:00|1
4|al|staff|physics|old|2024-03-01T08:00:03|01:00|1
";

/// The rules begin on line 1.
fn mapped(log: &str, rules: &str) -> Result<Results, ReplayError> {
    let site = hosts(1, 4, "rocky-8") + &hosts(1, 4, "rocky-9");
    let text =
        format!("{rules}\n{site}[[applications]]\nname = 'blast'\n[[applications]]\nname = 'vasp'");
    let overrides = Overrides { models: vec![Model::Ideal], ..Overrides::default() };
    replay(read(log).unwrap(), scenario(&text)?.with(overrides), |_, _| {})
}

/// Each job's system and application.
fn needs(results: &Results) -> Vec<String> {
    let mut bytes = Vec::new();
    results.write_csv(&mut bytes).unwrap();
    let text = String::from_utf8(bytes).unwrap();
    text.lines().skip(1).map(|row| Vec::from_iter(row.split(','))[4..6].join(" ")).collect()
}

#[test]
fn the_first_rule_that_gives_a_system_or_an_application_decides_that() {
    let rules = "[[rules]]\nusers = 'al'\naccounts = 'physics'\napplication = 'vasp'\nos = ''
        [[rules]]\npartitions = ['new']\nos = 'rocky-9'
        [[rules]]\naccounts = 'bio-*'\napplication = 'blast'\nos = 'rocky-8'";
    let results = mapped(SACCT, rules).unwrap();
    assert_eq!(needs(&results), ["rocky-8 blast", "rocky-9 blast", "rocky-9 ", " vasp"]);
    let rules = results.models[0].breakdown.rules.iter().map(|it| (it.line, it.jobs));
    assert_eq!(Vec::from_iter(rules), [(Some(1), 1), (Some(6), 2), (Some(9), 2), (None, 0)]);
}

#[test]
fn rules_read_the_same_names_in_each_kind_of_log() {
    let swf = "1 0 0 60 1 -1 -1 -1 -1 -1 1 7 30 -1 2 -1 -1 -1\n2 1 0 60 1 -1 -1 -1 -1 -1 1 8 31 -1 2 5 -1 -1";
    let pbs = |id, names| {
        format!(
            "03/31/2025 11:00:00;E;{id};{names} ctime={id} start=5 end=65 Resource_List.ncpus=1\n"
        )
    };
    let pbs = pbs(1, "user=7 group=30 account=\"30\" project=_pbs_project_default queue=2")
        + &pbs(2, "user=8 group=31 project=31 queue=5");
    let sacct = "JobID|UID|GID|Account|Partition|Submit|Elapsed|NCPUS
        1|7|30|30|2|2024-03-01T08:00:00|01:00|1\n2|8|31|31|5|2024-03-01T08:00:01|01:00|1";
    for log in [swf, &pbs, sacct] {
        for (key, first, second) in
            [("users", 7, 8), ("groups", 30, 31), ("accounts", 30, 31), ("partitions", 2, 5)]
        {
            let rules = format!(
                "[[rules]]\n{key} = {first}\nos = 'rocky-8'\n[[rules]]\n{key} = ['{second}']\napplication = 'vasp'"
            );
            assert_eq!(
                needs(&mapped(log, &rules).unwrap()),
                ["rocky-8 ", " vasp"],
                "{key} in {log}"
            );
        }
    }
}

#[test]
fn a_rule_leaves_the_draws_of_other_jobs_as_they_were() {
    let (log, draws) =
        (generated(80, 8, 0), "[jobs]\nsystems = { rocky-8 = 1, rocky-9 = 1 }\ndraw = 'per_job'");
    let before = mapped(&log, draws).unwrap();
    let after = mapped(&log, &format!("[[rules]]\nusers = 1\nos = ''\n{draws}")).unwrap();
    let users = before.trace.jobs.iter().map(|job| &before.trace.users[job.user as usize]);
    for (user, (before, after)) in users.zip(needs(&before).into_iter().zip(needs(&after))) {
        assert_eq!(after, before[if user == "1" { "rocky-8".len() } else { 0 }..]);
    }
}

#[test]
fn a_misspelt_name_or_a_rule_without_jobs_is_refused_with_its_line_and_cause() {
    let cut = SACCT.replace("bio-img", "bio-imagi+").replace('|', " ");
    let without_accounts = SACCT.replace("Account", "QOS");
    let os = "os = 'rocky-8'";
    for (log, rule, expected) in [
        (
            SACCT,
            "os = 'rocky8'",
            "2: no `[[hosts]]` have `rocky8` as their `os` or among their `images`; did you mean `rocky-8`?",
        ),
        (
            SACCT,
            "application = 'blats'",
            "2: `blats` is not among the `[[applications]]`; did you mean `blast`?",
        ),
        (SACCT, "users = 'al'", "1: this rule gives neither"),
        (SACCT, &format!("user = 'al'\n{os}"), "2: unknown field `user`, expected one of `users`"),
        (SACCT, &format!("users = []\n{os}"), "2: expected a name of 1 to 256 bytes"),
        (
            SACCT,
            &format!("accounts = ['bio-*', 'phisics']\n{os}"),
            "2: no job that ran has the account `phisics`; did you mean `physics`?",
        ),
        (
            SACCT,
            &format!("partitions = 'gpu*'\n{os}"),
            "2: no job that ran has the partition `gpu*`; known: new, old",
        ),
        (SACCT, &format!("users = 'cy'\npartitions = 'old'\n{os}"), "1: no job meets all"),
        (
            SACCT,
            &format!("groups = 'staff'\n{os}\n[[rules]]\nusers = 'bo'\n{os}"),
            "4: earlier rules, such as that on line 1,",
        ),
        (
            &without_accounts,
            &format!("accounts = '*'\n{os}"),
            "2: the log names no job's account; save it with `sacct ",
        ),
        (
            &cut,
            &format!("accounts = 'bio-imaging'\n{os}"),
            "2: the log has the account `bio-imagi+` cut short",
        ),
        (
            &cut,
            &format!("accounts = '*-seq'\n{os}"),
            "2: the log has the account `bio-imagi+` cut short",
        ),
    ] {
        let complaint = complaint(mapped(log, &format!("[[rules]]\n{rule}")));
        assert!(complaint.starts_with(expected), "{complaint}");
    }
    let results = mapped(&cut, &format!("[[rules]]\naccounts = 'bio-*'\n{os}")).unwrap();
    assert_eq!(results.models[0].breakdown.rules[0].jobs, 2);
}

#[test]
fn an_optional_rule_and_one_for_later_jobs_may_match_nothing() {
    let rules = "[[rules]]\nusers = ['al', 'gone']\nos = 'rocky-8'\noptional = true
        [[rules]]\nusers = 'cy'\nos = 'rocky-9'\n[jobs]\nfirst = 1";
    let results = mapped(SACCT, &format!("{rules}\n[[rules]]\napplication = 'vasp'")).unwrap();
    assert_eq!(needs(&results), ["rocky-8 vasp"]);
    let remark = "The scenario's line 2 is passed over: no job that ran has the user `gone`.";
    assert_eq!(results.remarks(), [remark]);
}

#[test]
fn the_example_site_runs_more_with_vms() {
    let trace = read(std::fs::read(example("example.sacct")).unwrap()).unwrap();
    let overrides = Overrides { first_jobs: Some(60), ..Overrides::default() };
    let scenario = Scenario::load(&example("own-site.toml")).unwrap().with(overrides);
    let results = replay(trace, scenario, |_, _| {}).unwrap();
    let [physical, hybrid] = [Model::Physical, Model::Hybrid].map(|it| of(&results, it));
    assert_eq!((hybrid.summary.jobs, hybrid.summary.skipped), (60, 0));
    let skipped = &physical.breakdown.skipped_by_need;
    assert_eq!(Vec::from_iter(skipped.iter().map(|it| it.os.as_deref())), [Some("ubuntu-24.04")]);
}
