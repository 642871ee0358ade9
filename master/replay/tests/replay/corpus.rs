//! Real logs, against the answers of an independent program.

use std::path::PathBuf;

use topcluster_replay::{Model, Overrides, ReadOptions, Scenario, Trace, replay};

use crate::support::*;

const CM5: &str = "traces/LANL-CM5-1994-4.1-cln.swf.gz";

fn log(name: &str, columns: &str) -> Trace {
    let path = PathBuf::from(std::env::var_os("TOPCLUSTER_CORPUS").unwrap()).join(name);
    let columns = columns.split_terminator(',').map(Into::into).collect();
    Trace::read(&[path], &ReadOptions { columns, ..ReadOptions::default() }).unwrap()
}

fn ideal(name: &str, cores: u32) -> (u64, f64, String) {
    let overrides = Overrides { models: vec![Model::Ideal], ..Overrides::default() };
    let scenario = Scenario::default().on_cores(cores, 32).with(overrides);
    let results = replay(log(name, ""), scenario, |_, _| {}).unwrap();
    let summary = &of(&results, Model::Ideal).summary;
    (summary.jobs, summary.mean.makespan_s, format!("{:.3}", summary.mean.mean_wait_s))
}

#[test]
#[ignore = "needs the public data"]
fn corpus_logs_give_the_known_answers_under_ideal_fifo() {
    let answers = [
        (CM5, 1024, 122_055, 62_293_404.0, "79468.567"),
        ("traces/KTH-SP2-1996-2.1-cln.swf.gz", 100, 28_467, 28_781_494.0, "390091.987"),
        ("traces/NASA-iPSC-1993-3.1-cln.swf.gz", 128, 18_066, 7_949_022.0, "8.081"),
        ("traces/HPC2N-2002-2.2-cln.swf.gz", 240, 202_871, 109_256_855.0, "16702.461"),
        ("inputs/awkward.sacct", 8, 4, 90_120.0, "0.000"),
    ];
    for (name, cores, jobs, makespan, wait) in answers {
        assert_eq!(ideal(name, cores), (jobs, makespan, wait.into()), "{name}");
    }
}

#[test]
#[ignore = "needs the public data"]
fn corpus_logs_of_slurm_and_pbs_sites_are_read() {
    let columns = "State,JobID,ReqCPUS,ReqMem,ReqNodes,Constraints,Submit,Eligible,Start,Elapsed,\
                   Suspended,End,ExitCode,DerivedExitCode,AllocNodes,NCPUS";
    let logs = [
        ("traces/aws-array.txt", columns, 8),
        ("traces/slurm2sql-test-data1.txt", "", 2),
        ("traces/pbs-accounting.log", "", 4),
        ("traces/LANL-O2K-1999-first10.swf", "", 10),
    ];
    for (name, columns, jobs) in logs {
        assert_eq!(log(name, columns).jobs.len(), jobs, "{name}");
    }
}

#[test]
#[ignore = "needs the public data"]
fn corpus_hybrid_beats_both_baselines_in_the_papers_experiment() {
    let scenario = Scenario::load(&example("paper.toml")).unwrap();
    let results = replay(log(CM5, ""), scenario, |_, _| {}).unwrap();
    let mean = |model| &of(&results, model).summary.mean;
    let hybrid = mean(Model::Hybrid);
    for other in [Model::Physical, Model::Virtual, Model::Paper].map(mean) {
        assert!(hybrid.makespan_s < other.makespan_s && hybrid.mean_wait_s < other.mean_wait_s);
    }
    assert!(hybrid.makespan_s <= 1.15 * mean(Model::Ideal).makespan_s, "{hybrid:?}");
}
