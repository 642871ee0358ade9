//! Where a job may run, and for how long.

use std::time::Duration;

use topcluster_model::NodeKind;
use topcluster_xml::Element;

use crate::description::{Located, Resources};
use crate::element::{Jsdl, Sections};
use crate::error::{ReadError, Result, quote};
use crate::limits::MAX_WALL_SECONDS;
use crate::notes::Notes;
use crate::shape;

pub(crate) fn read(sections: Sections, notes: &mut Notes) -> Result<Resources> {
    let Sections { job, program, .. } = sections;
    let mut resources = Resources {
        shape: shape::shape(sections)?,
        wall_time: program.map_or(Ok(None), wall_time)?,
        node_kind: extension(job, "NodeKind")?.map(node_kind).transpose()?,
        gpus_per_node: extension(job, "GPUsPerNode")?.map(gpus).transpose()?,
        ..Resources::default()
    };
    if let Some(section) = sections.resources {
        resources.memory_mib = shape::memory(section, resources.shape.value, notes)?;
        resources.os = operating_system(section, notes)?;
        resources.architecture = architecture(section)?;
        resources.hosts = hosts(section)?;
        if let Some(element) = section.find(&["ExclusiveExecution"])? {
            resources.exclusive = element.boolean(&element.text)?;
        }
    }
    Ok(resources)
}

/// One of our own elements, which may stand in `Resources` or beside it.
pub(crate) fn extension<'a>(job: &'a Element, name: &str) -> Result<Option<&'a Element>> {
    match (job.find(&["Resources", name])?, job.find(&[name])?) {
        (Some(inside), Some(beside)) => {
            let mut both = [inside, beside];
            both.sort_by_key(|element| element.position);
            Err(ReadError::repeated(format!("<{name}>"), both[0], both[1]))
        }
        (inside, beside) => Ok(inside.or(beside)),
    }
}

fn node_kind(element: &Element) -> Result<Located<NodeKind>> {
    let text = element.text.trim();
    match text.to_ascii_lowercase().as_str() {
        "physical" => Ok(element.locate(NodeKind::Physical)),
        "virtual" => Ok(element.locate(NodeKind::Virtual)),
        _ => Err(ReadError::invalid(element, text, "physical or virtual")),
    }
}

fn gpus(element: &Element) -> Result<Located<u32>> {
    let count = element.number(&element.text, "a count, such as 1")?;
    Ok(element.locate(count.ceil() as u32))
}

fn wall_time(program: &Element) -> Result<Option<Located<Duration>>> {
    program
        .find(&["WallTimeLimit"])?
        .map(|it| time_limit(it, "<WallTimeLimit>, in seconds,"))
        .transpose()
}

pub(crate) fn time_limit(element: &Element, what: &'static str) -> Result<Located<Duration>> {
    const EXPECTED: &str = "a positive number of seconds, such as 3600";
    match element.number(&element.text, EXPECTED)?.ceil() as u64 {
        0 => Err(ReadError::invalid(element, element.text.trim(), EXPECTED)),
        seconds @ ..=MAX_WALL_SECONDS => Ok(element.locate(Duration::from_secs(seconds))),
        _ => Err(ReadError::over_limit(element, what, MAX_WALL_SECONDS)),
    }
}

fn operating_system(section: &Element, notes: &mut Notes) -> Result<Option<Located<String>>> {
    let Some(system) = section.find(&["OperatingSystem"])? else { return Ok(None) };
    if let Some(element) = system.find(&["OperatingSystemType", "OperatingSystemName"])?
        && let Some(name) = element.word(&[])?
        && !name.value.eq_ignore_ascii_case("linux")
    {
        let sentence = format!(
            "the operating system {} is not supported: <OperatingSystemName> must be LINUX, \
             and <OperatingSystemVersion> names the distribution",
            quote(&name.value)
        );
        notes.cannot_honour(element, sentence);
    }
    let version = system.word(&["OperatingSystemVersion"])?;
    Ok(version.map(|Located { value, line }| Located { value: value.to_lowercase(), line }))
}

fn architecture(section: &Element) -> Result<Option<Located<String>>> {
    let name = section.word(&["CPUArchitecture", "CPUArchitectureName"])?;
    Ok(name.map(|Located { value, line }| Located { value: machine(&value), line }))
}

/// An architecture as `uname -m` prints it.
pub(crate) fn machine(name: &str) -> String {
    let name = name.to_lowercase();
    // JSDL names families of processors, and clusters use their 64-bit members.
    let machine = match name.as_str() {
        "x86" | "x86_32" | "x86-64" | "amd64" => "x86_64",
        "arm" | "arm64" => "aarch64",
        "powerpc" => "ppc64le",
        other => other,
    };
    machine.to_owned()
}

fn hosts(section: &Element) -> Result<Option<Located<Vec<String>>>> {
    let Some(candidates) = section.find(&["CandidateHosts"])? else { return Ok(None) };
    let mut names = Vec::new();
    for host in candidates.all(&["HostName"]) {
        names.extend(host.word(&[])?.map(|name| name.value));
    }
    Ok((!names.is_empty()).then(|| candidates.locate(names)))
}
