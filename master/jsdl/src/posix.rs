//! POSIX limits, and the resources that are met by a limit or by a check on the node.

use std::time::Duration;

use topcluster_model::Shape;
use topcluster_model::setup::Setup;
use topcluster_xml::Element;

use crate::amounts::Amounts;
use crate::description::{JobDescription, Located, Resources};
use crate::element::{Jsdl, Sections};
use crate::error::{ReadError, Result};
use crate::limits::{MAX_MEMORY_BYTES, MAX_WALL_SECONDS};
use crate::notes::Notes;

const WHOLE_NUMBER: &str = "a number without a unit, such as 1048576";

/// Each element with its option of `prlimit`. Linux counts threads as processes.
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

pub(crate) fn read(sections: Sections, job: &mut JobDescription, notes: &mut Notes) -> Result<()> {
    let JobDescription { resources, setup, .. } = job;
    if let Some(program) = sections.program {
        for (name, option) in LIMITS {
            if let Some(element) = program.find(&[name])? {
                limit(setup, option, element.number(&element.text, WHOLE_NUMBER)? as u64);
            }
        }
        memory_limit(program, resources, notes)?;
    }
    let Some(section) = sections.resources else { return Ok(()) };
    let shape = resources.shape.value;
    let nodes = if let Shape::Nodes { nodes, .. } = shape { nodes.into() } else { 1 };
    for (prefix, parts) in [("Individual", 1), ("Total", nodes)] {
        let share = |name| {
            let found = amount(section, &format!("{prefix}{name}"))?;
            Ok::<_, ReadError>(found.map(|all| Located { value: all.value.shares(parts), ..all }))
        };
        if let Some(bytes) = share("DiskSpace")? {
            setup.disk_bytes = setup.disk_bytes.max(bytes.value.least());
        }
        // Address space is plentiful, so only an upper bound has any effect.
        if let Some(bytes) = share("VirtualMemory")?
            && bytes.value.greatest() < MAX_MEMORY_BYTES / parts
        {
            limit(setup, "as", bytes.value.greatest());
        }
        if let Some(seconds) = share("CPUTime")? {
            cpu_time(seconds, shape.total_cores() / nodes, resources, notes);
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
            let sentence = format!("<MemoryLimit> is below the memory of line {}", asked.line);
            notes.cannot_honour(element, sentence);
        }
        Some(_) => {}
    }
    Ok(())
}

/// A job gets its CPU time by running long enough, even if it keeps only one core busy.
fn cpu_time(time: Located<Amounts>, cores: u64, resources: &mut Resources, notes: &mut Notes) {
    let Located { value: seconds, line } = time;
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
