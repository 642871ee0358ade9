//! The medians of a benchmark's jobs, side by side.

use std::collections::BTreeSet;

use serde::Serialize;
use topcluster_api::{HostStatus, JobStatus, Seconds};
use topcluster_model::NodeKind;
use topcluster_model::speeds::{Measure, Speeds};

use crate::jobs::how_obtained;
use crate::output::{listed, printable, table, word};

pub(super) struct Sample {
    pub(super) kind: NodeKind,
    pub(super) status: JobStatus,
    pub(super) speeds: Speeds,
}

#[derive(Serialize)]
pub(super) struct Report {
    host: String,
    os: String,
    accelerator: Option<String>,
    cores: u32,
    measures: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    measure: String,
    unit: &'static str,
    bare_metal: Option<f64>,
    vm: Option<f64>,
    /// The VM's value over bare metal's.
    ratio: Option<f64>,
    /// How the VMs were obtained, or why a side has no value.
    note: Option<String>,
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

impl Row {
    fn new(
        measure: String,
        unit: &'static str,
        sides: [Option<f64>; 2],
        note: Option<String>,
    ) -> Self {
        let [bare_metal, vm] = sides;
        let ratio = vm.zip(bare_metal).map(|(vm, bare)| vm / bare).filter(|it| it.is_finite());
        Self { measure, unit, bare_metal, vm, ratio, note }
    }
}

impl Report {
    /// The first sample is a VM's, and counts only for its start.
    pub(super) fn of(host: HostStatus, os: String, cores: u32, samples: &[Sample]) -> Self {
        let (first, later) = samples.split_at(samples.len().min(1));
        let side = |kind| later.iter().filter(move |sample| sample.kind == kind);
        // The scheduler's own wait is luck, so both sides count the same one.
        let queued = median(later.iter().map(|it| it.status.seconds.queued)).unwrap_or_default();
        let start = |sample: &Sample| {
            let Seconds { obtain, deploy, start, .. } = sample.status.seconds;
            queued + obtain + deploy + start
        };
        let starts = |name: &str, vms: Vec<&Sample>| {
            let nodes = vms.iter().flat_map(|sample| &sample.status.nodes);
            let ways = nodes.map(how_obtained);
            let sides = [
                median(side(NodeKind::Physical).map(start)),
                median(vms.iter().copied().map(start)),
            ];
            Row::new(name.into(), "s", sides, Some(listed(BTreeSet::from_iter(ways))))
        };
        let speed = |measure: Measure| {
            let outcomes = |kind| {
                let all = side(kind).flat_map(|sample| &sample.speeds);
                all.filter(move |(it, _)| *it == measure).map(|(_, outcome)| outcome)
            };
            let kinds = [NodeKind::Physical, NodeKind::Virtual];
            let failure = kinds.into_iter().flat_map(outcomes).find_map(|it| it.as_ref().err());
            let sides = kinds.map(|kind| median(outcomes(kind).flatten().copied()));
            Row::new(word(measure), measure.unit(), sides, failure.map(|it| printable(it)))
        };
        let measured = BTreeSet::from_iter(later.iter().flat_map(|it| &it.speeds).map(|it| it.0));
        let mut measures = vec![
            starts("first_start", first.iter().collect()),
            starts("start", side(NodeKind::Virtual).collect()),
        ];
        measures.extend(measured.into_iter().map(speed));
        Self { host: host.name, os, accelerator: host.accelerator, cores, measures }
    }

    pub(super) fn text(&self) -> String {
        let number = |value: Option<f64>| {
            listed(value.map(|it| if it < 100.0 { format!("{it:.2}") } else { format!("{it:.0}") }))
        };
        let row = |row: &Row| {
            let [bare_metal, vm, ratio] = [row.bare_metal, row.vm, row.ratio].map(number);
            let note = row.note.clone().unwrap_or_default();
            [row.measure.replace('_', " "), row.unit.into(), bare_metal, vm, ratio, note]
        };
        let header = ["MEASURE", "UNIT", "BARE METAL", "VM", "RATIO", "NOTE"];
        let (Self { host, os, cores, .. }, accelerator) = (self, listed(&self.accelerator));
        let rows = table(header, self.measures.iter().map(row));
        format!("{host}, {os} under {accelerator}, cores in each job: {cores}\n{rows}")
    }
}
