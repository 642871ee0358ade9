//! PBS and Torque accounting logs: `date time;type;job;key=value ...`.
//!
//! A job is taken from its `E` record, which describes the last time that it was started.

use rustc_hash::FxHashMap;

use super::fields::{clock_time, number};
use super::jobs::{Collector, Record};
use crate::error::LogError;
use crate::skip::{Skip, Skipped};

const NO_PROJECT: &str = "_pbs_project_default";

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Queued,
    Started,
    /// The end time tells a repeated record from a job whose id was used again.
    Ended(Option<f64>),
}

#[derive(Default)]
pub(super) struct Jobs(FxHashMap<Box<str>, Progress>);

impl Jobs {
    pub(super) fn read(&mut self, line: &str, collector: &mut Collector) -> Result<(), LogError> {
        let (kind, id, message) = parts(line).ok_or(LogError::NotPbsRecord)?;
        let jobs = &mut self.0;
        match kind {
            // An array's own records sum up its subjobs, which have theirs.
            _ if id.contains("[]") => {}
            "Q" => drop(jobs.entry(id.into()).or_insert(Progress::Queued)),
            "S" => {
                let progress = jobs.entry(id.into()).or_insert(Progress::Started);
                if *progress == Progress::Queued {
                    *progress = Progress::Started;
                }
            }
            "E" => return self.read_end(id, &attributes(message), collector),
            _ => {}
        }
        Ok(())
    }

    fn read_end(
        &mut self,
        id: &str,
        attributes: &FxHashMap<&str, &str>,
        collector: &mut Collector,
    ) -> Result<(), LogError> {
        let first_of = |keys: &[&str]| {
            keys.iter().find_map(|key| Some(number(key, attributes.get(key)?))).transpose()
        };
        let (start, end) =
            (first_of(&["start"])?.filter(|start| *start > 0.0), first_of(&["end"])?);
        // `qtime` starts anew when a job moves to another queue.
        let submit = first_of(&["ctime", "qtime"])?;
        let requested = attributes.get("Resource_List.walltime").map(|text| {
            clock_time("Resource_List.walltime", text)
                .or_else(|_| number("Resource_List.walltime", text))
        });
        let count = |key, count: fn(&str) -> f64| attributes.get(key).map(|text| count(text));
        let given = first_of(&["total_execution_slots"])?.or(count("exec_vnode", cpus_in_vnodes));
        // Torque has `ncpus=1` beside any `nodes`, and one slot for a job that names only `ncpus`.
        let least = [
            count("exec_host", slots).or(count("Resource_List.nodes", cpus_in_nodes)),
            first_of(&["Resource_List.ncpus", "Resource_List.procs", "resources_used.ncpus"])?,
        ];
        let least = least.into_iter().flatten().reduce(f64::max);
        let name = |key| attributes.get(key).copied().filter(|name| *name != NO_PROJECT);
        let record = Record {
            id,
            user: name("user").unwrap_or_default(),
            group: name("group").unwrap_or_default(),
            account: name("account").or(name("project")).unwrap_or_default(),
            partition: name("queue").unwrap_or_default(),
            submit,
            wait: start.zip(submit).map(|(start, submit)| start - submit),
            run: start.zip(end).map(|(start, end)| end - start),
            requested: requested.transpose()?,
            cores: given.filter(|cores| *cores > 0.0).or(least),
        };
        if start.is_some() && end.is_none() {
            return Err(LogError::NoPbsEnd);
        }
        let ended = Progress::Ended(end);
        match self.0.insert(id.into(), ended) {
            Some(before) if before == ended => collector.skip(Skip::Duplicate),
            _ if start.is_none() => collector.skip(Skip::NeverStarted),
            _ => collector.add(&record),
        }
        Ok(())
    }

    pub(super) fn count_unfinished(&self, skipped: &mut Skipped) {
        for progress in self.0.values() {
            match progress {
                Progress::Queued => skipped.add(Skip::NeverStarted, 1),
                Progress::Started => skipped.add(Skip::NotEnded, 1),
                Progress::Ended(_) => {}
            }
        }
    }
}

/// Splits a record into its type, job id and message.
fn parts(line: &str) -> Option<(&str, &str, &str)> {
    let mut parts = line.trim().splitn(4, ';');
    let (stamp, kind, id) = (parts.next()?, parts.next()?, parts.next()?);
    let is_stamp = stamp.matches('/').count() == 2 && stamp.matches(':').count() == 2;
    let is_kind = kind.len() == 1 && kind.bytes().all(|letter| letter.is_ascii_alphabetic());
    (is_stamp && is_kind).then_some((kind, id, parts.next().unwrap_or_default()))
}

pub(super) fn recognises(line: &str) -> bool {
    parts(line).is_some()
}

/// A quoted value may have spaces, and so look like further attributes.
fn attributes(message: &str) -> FxHashMap<&str, &str> {
    let (mut found, mut rest) = (FxHashMap::default(), message);
    while let Some((before, after)) = rest.split_once('=') {
        let quoted = ['"', '\''].into_iter().find_map(|q| after.strip_prefix(q)?.split_once(q));
        let (value, after) = quoted.or(after.split_once(' ')).unwrap_or((after, ""));
        found.insert(before.rsplit(' ').next().unwrap_or(before), value);
        rest = after;
    }
    found
}

/// Counts the cores in `(a:ncpus=2:mem=1gb+b:ncpus=2)+(c:ncpus=1)`.
fn cpus_in_vnodes(vnodes: &str) -> f64 {
    let parts = vnodes.split([':', '+', ')']);
    parts.filter_map(|part| part.strip_prefix("ncpus=")?.parse::<u32>().ok()).map(f64::from).sum()
}

/// Counts the cores in `2:ppn=4:fast+node7:ppn=2`.
fn cpus_in_nodes(request: &str) -> f64 {
    let or_one =
        |text: Option<&str>| text.and_then(|text| text.parse::<u32>().ok()).map_or(1.0, f64::from);
    let cpus = |kind: &str| {
        or_one(kind.split(':').next())
            * or_one(kind.split(':').find_map(|it| it.strip_prefix("ppn=")))
    };
    request.split('+').map(cpus).sum()
}

/// The cores in `a/0*8+b/0*8` (PBS), `a/0+a/1` or `a/0-3,6` (Torque).
fn slots(hosts: &str) -> f64 {
    let count = |slot: &str| {
        let value = |text: &str| text.parse::<u32>().ok().map(f64::from);
        let times = slot.split_once('*').and_then(|(_, times)| value(times));
        let range =
            slot.split_once('-').and_then(|(from, to)| Some(value(to)? - value(from)? + 1.0));
        times.or(range).unwrap_or(1.0)
    };
    let lists = hosts.split('+').filter_map(|host| host.rsplit('/').next());
    lists.flat_map(|list| list.split(',')).map(count).sum()
}
