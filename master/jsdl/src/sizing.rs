//! `<Sizing>`: the job's size is left open, to be chosen by a model of its program.

use std::num::NonZeroU32;

use topcluster_model::Shape;
use topcluster_model::setup::Spmd;
use topcluster_model::sizing::{Counts, Request, Target};
use topcluster_xml::Element;

use crate::amounts::Amounts;
use crate::description::{Located, Resources, Sizing};
use crate::element::Jsdl;
use crate::error::{ReadError, Result, excerpt};
use crate::limits::MAX_CORES;
use crate::resources;

pub(crate) fn read(job: &Element, asked: &Resources, spmd: Option<Spmd>) -> Result<Option<Sizing>> {
    let Some(element) = resources::extension(job, "Sizing")? else { return Ok(None) };
    let (line, spmd) = (element.position.line, spmd.unwrap_or_default());
    check_vocabulary(element)?;
    if spmd.processes.or(spmd.per_host).is_some() {
        let sentence = "<Sizing> chooses <NumberOfProcesses> and <ProcessesPerHost>: leave them \
                        empty, and limit them by <TotalCPUCount> and <IndividualCPUCount>";
        return Err(ReadError::unusable(line, sentence));
    }
    let threads = spmd.threads.and_then(NonZeroU32::new).unwrap_or(NonZeroU32::MIN);
    let deadline = deadline(element)?;
    let request = Request {
        target: target(element)?.unwrap_or(Target::usual(deadline.is_some())),
        deadline,
        nodes: counts(job, "TotalResourceCount", 1)?,
        processes: counts(job, "TotalCPUCount", threads.get())?,
        per_node: counts(job, "IndividualCPUCount", threads.get())?,
        uniform: true,
        exclusive: asked.exclusive,
    };
    let (Shape::Nodes { nodes: parts, .. } | Shape::Cores(parts)) = asked.shape.value;
    let is_total = job.find(&["Resources", "IndividualPhysicalMemory"])?.is_none();
    let memory = asked.memory_mib.filter(|_| is_total);
    Ok(Some(Sizing {
        line,
        request,
        threads,
        parameters: parameters(element)?,
        model: element.find(&["metapl"])?.cloned(),
        total_memory_mib: memory.map(|each| each.value.saturating_mul(parts.into())),
    }))
}

fn check_vocabulary(sizing: &Element) -> Result<()> {
    let mut attributes = sizing.attributes.iter().map(|it| it.name.to_ascii_lowercase());
    if let Some(stray) = attributes.find(|name| !["target", "deadline"].contains(&&**name)) {
        return Err(ReadError::invalid(sizing, &stray, "the attribute target or deadline"));
    }
    let is_known = |it: &&Element| !it.is_vendors() && ["Parameter", "metapl"].contains(&&*it.name);
    let text = Some(sizing.text.trim()).filter(|text| !text.is_empty());
    match sizing.children.iter().find(|it| !is_known(it)).map(|it| &*it.name).or(text) {
        Some(stray) => Err(ReadError::invalid(sizing, stray, "<Parameter> or <metapl>")),
        None => Ok(()),
    }
}

fn target(sizing: &Element) -> Result<Option<Target>> {
    let target = sizing.setting("target").map(|text| match &*text.to_ascii_lowercase() {
        "time" => Ok(Target::Time),
        "efficiency" => Ok(Target::Efficiency),
        "cost" => Ok(Target::Cost),
        _ => Err(ReadError::invalid(sizing, text, "the target time, efficiency or cost")),
    });
    target.transpose()
}

fn deadline(sizing: &Element) -> Result<Option<f64>> {
    let deadline = sizing.setting("deadline").map(|text| {
        let seconds = text.parse().ok().filter(|it: &f64| *it > 0.0 && it.is_finite());
        seconds
            .ok_or_else(|| ReadError::invalid(sizing, text, "a deadline in seconds, such as 7200"))
    });
    deadline.transpose()
}

/// The amounts of a resource that the document accepts, in units of `unit`.
fn counts(job: &Element, name: &str, unit: u32) -> Result<Counts> {
    let Some(element) = job.find(&["Resources", name])? else { return Ok(Counts::default()) };
    let amounts = Amounts::read(element, "a count, such as 4", 1..=MAX_CORES)?;
    let units = amounts.quotients(unit.into()).ok_or_else(|| {
        let sentence = format!("<{name}> allows no multiple of <ThreadsPerProcess>");
        ReadError::unusable(element.position.line, sentence)
    })?;
    let end = |end| if end >= MAX_CORES / u64::from(unit) { u32::MAX } else { end as u32 };
    Ok(Counts(units.spans.iter().map(|span| *span.start() as u32..=end(*span.end())).collect()))
}

fn parameters(sizing: &Element) -> Result<Vec<Located<(String, f64)>>> {
    let mut seen = std::collections::HashMap::new();
    let parameters = sizing.all(&["Parameter"]).map(|element| {
        let name = element.setting("name").ok_or_else(|| ReadError::missing(element, "a name"))?;
        if let Some(first) = seen.insert(name, element) {
            return Err(ReadError::repeated(format!("`{}`", excerpt(name)), first, element));
        }
        let text = element.text.trim();
        let value = text.parse().ok().filter(|value: &f64| value.is_finite());
        let value = value.ok_or_else(|| ReadError::invalid(element, text, "a number"))?;
        Ok(element.locate((name.to_owned(), value)))
    });
    parameters.collect()
}
