//! Reduces all that a document says about nodes, cores and memory to one shape and one amount.

use itertools::Itertools;
use topcluster_model::Shape;
use topcluster_xml::Element;

use crate::amounts::Amounts;
use crate::description::Located;
use crate::element::{Jsdl, Sections};
use crate::error::{Cause, ReadError, Result};
use crate::limits::{MAX_CORES, MAX_MEMORY_BYTES};
use crate::notes::Notes;

const MIB: u64 = 1 << 20;

#[derive(Default)]
struct Counts {
    nodes: Option<Amounts>,
    each: Option<Amounts>,
    total: Option<Amounts>,
}

pub(crate) fn shape(Sections { job, program, resources }: Sections) -> Result<Located<Shape>> {
    let mut sources = Vec::new();
    let mut count = |parent, name| count(parent, name, &mut sources);
    let asked = Counts {
        nodes: count(resources, "TotalResourceCount")?,
        each: count(resources, "IndividualCPUCount")?,
        total: count(resources, "TotalCPUCount")?,
    };
    let spmd = program.filter(|program| program.name == "SPMDApplication");
    let needed = Counts::for_processes(
        count(spmd, "NumberOfProcesses")?.map(|count| count.preferred),
        count(spmd, "ProcessesPerHost")?.map(|count| count.preferred),
        count(spmd, "ThreadsPerProcess")?.map_or(1, |count| count.preferred),
    );
    sources.sort_by_key(|source| source.position);
    let origin = sources.first().copied().unwrap_or(job);
    let counts = needed.intersect(asked).ok_or_else(|| contradiction(origin, &sources))?;
    let shape = counts.choose().ok_or_else(|| contradiction(origin, &sources))?;
    if shape.total_cores() > MAX_CORES {
        return Err(ReadError::over_limit(origin, "the number of cores", MAX_CORES));
    }
    Ok(origin.locate(shape))
}

fn count<'a>(
    parent: Option<&'a Element>,
    name: &str,
    sources: &mut Vec<&'a Element>,
) -> Result<Option<Amounts>> {
    let Some(parent) = parent else { return Ok(None) };
    let Some(element) = parent.find(&[name])? else { return Ok(None) };
    // SPMD leaves a count empty to say that it follows from the resources.
    if parent.name == "SPMDApplication" && element.text.trim().is_empty() {
        return Ok(None);
    }
    sources.push(element);
    Amounts::read(element, "a count, such as 4", 1..=MAX_CORES).map(Some)
}

impl Counts {
    /// Each argument is at most `MAX_CORES`, so no product overflows.
    fn for_processes(processes: Option<u64>, per_host: Option<u64>, threads: u64) -> Self {
        let nodes = processes.zip(per_host).map(|(all, per_host)| all.div_ceil(per_host));
        let per_host = per_host.map(|per_host| per_host.min(processes.unwrap_or(per_host)));
        let each = per_host.or((threads > 1).then_some(1)).map(|per_host| per_host * threads);
        Self {
            nodes: nodes.map(Amounts::at_least),
            each: each.map(Amounts::at_least),
            total: processes.map(|all| Amounts::at_least(all * threads)),
        }
    }

    fn intersect(self, other: Self) -> Option<Self> {
        let both = |a: Option<Amounts>, b: Option<Amounts>| match (a, b) {
            (Some(a), Some(b)) => a.intersect(&b).map(Some),
            (a, b) => Some(a.or(b)),
        };
        Some(Self {
            nodes: both(self.nodes, other.nodes)?,
            each: both(self.each, other.each)?,
            total: both(self.total, other.total)?,
        })
    }

    fn choose(self) -> Option<Shape> {
        let narrow = |count| u32::try_from(count).unwrap_or(u32::MAX);
        let any = || Amounts::at_least(1);
        let (nodes, each) = match (self.nodes, self.each, self.total) {
            (None, None, Some(total)) => return Some(Shape::Cores(narrow(total.preferred))),
            (nodes, each, None) => {
                (nodes.unwrap_or_else(any).preferred, each.unwrap_or_else(any).preferred)
            }
            (Some(nodes), each, Some(total)) => {
                factorise(&total, &nodes, &each.unwrap_or_else(any))?
            }
            (None, Some(each), Some(total)) => {
                factorise(&total, &each, &any()).map(|(each, nodes)| (nodes, each))?
            }
        };
        Some(Shape::Nodes { nodes: narrow(nodes), cores_each: narrow(each) })
    }
}

/// One amount from `first` and one from `second` whose product is in `total`.
fn factorise(total: &Amounts, first: &Amounts, second: &Amounts) -> Option<(u64, u64)> {
    let candidates = first.within(1..=MAX_CORES.min(total.greatest() / second.least()))?;
    candidates.by_preference().find_map(|factor| {
        let other = total.quotients(factor)?.intersect(second)?;
        Some((factor, other.preferred))
    })
}

/// The memory in MiB for each node of `Shape::Nodes`, or each core of `Shape::Cores`.
pub(crate) fn memory(
    resources: &Element,
    shape: Shape,
    notes: &mut Notes,
) -> Result<Option<Located<u64>>> {
    let (Shape::Nodes { nodes: parts, .. } | Shape::Cores(parts)) = shape;
    let mut read = |name, parts: u64| -> Result<_> {
        let Some(element) = resources.find(&[name])? else { return Ok(None) };
        let unit = "a number of bytes, such as 1073741824";
        let bytes = Amounts::read(element, unit, 0..=MAX_MEMORY_BYTES)?;
        if (1..MIB).contains(&bytes.preferred) {
            let amount = bytes.preferred;
            notes.warn(element, format!("<{name}> counts bytes, so {amount} is less than 1 MiB"));
        }
        Ok(Some((element, bytes.shares(parts * MIB))))
    };
    let each = read("IndividualPhysicalMemory", 1)?;
    let (origin, mib) = match (each, read("TotalPhysicalMemory", parts.into())?) {
        (None, None) => return Ok(None),
        (Some((origin, mib)), None) | (None, Some((origin, mib))) => (origin, mib.preferred),
        // The number of hosts is open, so the two cannot be compared.
        (Some((origin, each)), Some((_, share))) if matches!(shape, Shape::Cores(_)) => {
            (origin, each.preferred.max(share.preferred))
        }
        (Some((origin, each)), Some((total, share))) => {
            let both = each.intersect(&share);
            (origin, both.ok_or_else(|| contradiction(origin, &[origin, total]))?.preferred)
        }
    };
    Ok((mib > 0).then(|| origin.locate(mib)))
}

fn contradiction(origin: &Element, sources: &[&Element]) -> ReadError {
    let name = |source: &&Element| format!("<{}> (line {})", source.name, source.position.line);
    Cause::Contradiction(sources.iter().map(name).join(" and ")).at(origin)
}
