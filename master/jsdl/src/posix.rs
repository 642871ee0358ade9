//! POSIX limits, and the resources that are met by a limit or by a check on the node.

use std::time::Duration;

use topcluster_model::Shape;
use topcluster_model::setup::Setup;
use topcluster_xml::Element;

use crate::amounts::Amounts;
use crate::element::Jsdl;
use crate::error::{ReadError, Result};
use crate::limits::{MAX_MEMORY_BYTES, MAX_WALL_SECONDS};
use crate::notes::Notes;
use crate::{Located, Resources};

const WHOLE_NUMBER: &str = "a number without a unit, such as 1048576";

/// Each with its option of `prlimit`. Linux counts threads as processes.
const LIMITS: [(&str, &str); 10] = [
    ("FileSizeLimit", "fsize"),
    ("CoreDumpLimit", "core"),
    ("DataSegmentLimit", "data"),
    ("LockedMemoryLimit", "memlock"),
    ("OpenDescriptorsLimit", "nofile"),
    ("StackSizeLimit", "stack"),
    ("CPUTimeLimit", "cpu"),
    ("ProcessCountLimit", "nproc"),
    ("ThreadCountLimit", "nproc"),
    ("VirtualMemoryLimit", "as"),
];

pub(crate) fn read(
    job: &Element,
    program: Option<&Element>,
    resources: &mut Resources,
    setup: &mut Setup,
    notes: &mut Notes,
) -> Result<()> {
    if let Some(program) = program {
        for (name, option) in LIMITS {
            if let Some(element) = program.find(&[name])? {
                limit(setup, option, element.number(&element.text, WHOLE_NUMBER)? as u64);
            }
        }
        memory_limit(program, resources, notes)?;
    }
    let Some(section) = job.find(&["Resources"])? else { return Ok(()) };
    let shape = resources.shape.value;
    let nodes = if let Shape::Nodes { nodes, .. } = shape { nodes.into() } else { 1 };
    for (prefix, parts) in [("Individual", 1), ("Total", nodes)] {
        let share = |name| {
            let found = amount(section, &format!("{prefix}{name}"))?;
            Ok::<_, ReadError>(found.map(|all| (all.value.shares(parts), all.line)))
        };
        if let Some((bytes, _)) = share("DiskSpace")? {
            setup.disk_bytes = setup.disk_bytes.max(bytes.least());
        }
        // Address space is not short, so only an upper bound asks for anything.
        if let Some((bytes, _)) = share("VirtualMemory")?
            && bytes.greatest() < MAX_MEMORY_BYTES / parts
        {
            limit(setup, "as", bytes.greatest());
        }
        if let Some((seconds, line)) = share("CPUTime")? {
            cpu_time(&seconds, line, shape.total_cores() / nodes, resources, notes);
        }
    }
    Ok(())
}

pub(crate) fn amount(parent: &Element, name: &str) -> Result<Option<Located<Amounts>>> {
    let Some(element) = parent.find(&[name])? else { return Ok(None) };
    Ok(Some(element.locate(Amounts::read(element, WHOLE_NUMBER, 0..=MAX_MEMORY_BYTES)?)))
}

fn limit(setup: &mut Setup, option: &str, most: u64) {
    match setup.limits.iter_mut().find(|(known, _)| known == option) {
        Some((_, known)) => *known = most.min(*known),
        None => setup.limits.push((option.into(), most)),
    }
}

/// Linux does not limit a process's resident memory, but the scheduler and a VM limit a job's.
fn memory_limit(program: &Element, resources: &mut Resources, notes: &mut Notes) -> Result<()> {
    let Some(element) = program.find(&["MemoryLimit"])? else { return Ok(()) };
    let bytes = element.number(&element.text, WHOLE_NUMBER)? as u64;
    let mib = bytes.clamp(1, MAX_MEMORY_BYTES).div_ceil(1 << 20);
    match resources.memory_mib {
        None => resources.memory_mib = Some(element.locate(mib)),
        Some(asked) if asked.value > mib => {
            let line = asked.line;
            notes.cannot_honour(
                element,
                format!("<MemoryLimit> is below the memory of line {line}"),
            );
        }
        Some(_) => {}
    }
    Ok(())
}

/// A job gets its CPU time by running long enough, even if it keeps only one core busy.
fn cpu_time(
    seconds: &Amounts,
    line: u32,
    cores: u64,
    resources: &mut Resources,
    notes: &mut Notes,
) {
    match resources.wall_time {
        None if seconds.preferred > 0 => {
            let value = Duration::from_secs(seconds.preferred.min(MAX_WALL_SECONDS));
            resources.wall_time = Some(Located { value, line });
        }
        Some(wall) if wall.value.as_secs() * cores < seconds.least() => {
            let sentence = format!("this CPU time does not fit in the time of line {}", wall.line);
            notes.cannot_honour_on(line, sentence);
        }
        _ => {}
    }
}
