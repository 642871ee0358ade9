use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use topcluster_replay::{
    Model, ModelResult, ReadOptions, ReplayError, Results, Scenario, Trace, generate_trace, replay,
};

pub(crate) fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content).unwrap();
    file
}

pub(crate) fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/scenarios").join(name)
}

pub(crate) fn read_with(
    log: impl AsRef<[u8]>,
    options: &ReadOptions,
) -> Result<Trace, ReplayError> {
    Trace::read(&[file(log).path().into()], options)
}

pub(crate) fn read(log: impl AsRef<[u8]>) -> Result<Trace, ReplayError> {
    read_with(log, &ReadOptions::default())
}

/// Each job is its submit time, run time, cores and requested time.
pub(crate) fn swf(jobs: &[[i32; 4]]) -> String {
    let line = |(id, [submit, run, cores, requested]): (u32, &[i32; 4])| {
        format!("{id} {submit} -1 {run} {cores} -1 -1 -1 {requested} -1 1 7 -1 -1 -1 -1 -1 -1\n")
    };
    (1..).zip(jobs).map(line).collect()
}

pub(crate) fn generated(jobs: u32, cores: u32, seed: u32) -> String {
    let mut log = Vec::new();
    generate_trace(&mut log, jobs, cores, seed).unwrap();
    String::from_utf8(log).unwrap()
}

pub(crate) fn scenario(text: &str) -> Result<Scenario, ReplayError> {
    Scenario::load(file(text).path())
}

pub(crate) fn hosts(count: u32, cores: u32, os: &str) -> String {
    format!("[[hosts]]\ncount = {count}\ncores = {cores}\nos = '{os}'\n")
}

pub(crate) fn run(log: &str, scenario_text: &str) -> Results {
    replay(read(log).unwrap(), scenario(scenario_text).unwrap(), |_, _| {}).unwrap()
}

pub(crate) fn of(results: &Results, model: Model) -> &ModelResult {
    results.of(model).unwrap()
}

pub(crate) fn starts(results: &Results, model: Model) -> Vec<f64> {
    of(results, model).outcomes.iter().map(|outcome| outcome.started).collect()
}

/// Without the temporary file's name.
#[track_caller]
pub(crate) fn complaint<T>(result: Result<T, ReplayError>) -> String {
    result.err().unwrap().to_string().split_once(':').unwrap().1.into()
}
