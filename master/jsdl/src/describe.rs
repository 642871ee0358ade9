//! Turns one `JobDefinition` into one job.

use topcluster_xml::Element;

use crate::element::Jsdl;
use crate::error::{Cause, ReadError, Result};
use crate::notes::Notes;
use crate::vocabulary::PROGRAMS;
use crate::{Application, Command, JobDescription, Located, command, resources};

/// Returns the job and the warnings, each with what `notes` held already.
pub(crate) fn describe(
    definition: &Element,
    mut notes: Notes,
) -> Result<(JobDescription, Vec<Located<String>>)> {
    let job = definition
        .find(&["JobDescription"])?
        .ok_or_else(|| ReadError::missing(definition, "a <JobDescription>"))?;
    let section = job.find(&["Application"])?.ok_or_else(|| Cause::NothingToRun.at(job))?;
    let application = application(section, &mut notes)?;
    let program = section.one_of(PROGRAMS)?;
    let command = match program {
        Some(program) => command::read(program, &mut notes)?,
        None => Command::default(),
    };
    if command.executable.is_none() && application.is_none() {
        return Err(Cause::NothingToRun.at(section));
    }
    let resources = resources::read(job, program, &mut notes)?;
    let project = project(job, &mut notes)?;
    let queue = resources::extension(job, "Queue")?.map_or(Ok(None), |queue| queue.word(&[]))?;
    let rerunnable = match resources::extension(job, "Rerunnable")? {
        Some(element) => element.boolean(&element.text)?,
        None => true,
    };
    notes.sort();
    let description = JobDescription {
        name: job.word(&["JobIdentification", "JobName"])?.map(|name| name.value),
        project,
        queue,
        application,
        command,
        resources,
        rerunnable,
        unsupported: notes.unsupported,
    };
    Ok((description, notes.warnings))
}

fn application(section: &Element, notes: &mut Notes) -> Result<Option<Located<Application>>> {
    let version = section.word(&["ApplicationVersion"])?.map(|version| version.value);
    let Some(Located { value: name, line }) = section.word(&["ApplicationName"])? else {
        if version.is_some() {
            let sentence = "<ApplicationVersion> selects nothing without an <ApplicationName>";
            notes.cannot_honour(section, sentence.to_owned());
        }
        return Ok(None);
    };
    Ok(Some(Located { value: Application { name, version }, line }))
}

fn project(job: &Element, notes: &mut Notes) -> Result<Option<Located<String>>> {
    let Some(identification) = job.find(&["JobIdentification"])? else { return Ok(None) };
    let mut project: Option<Located<String>> = None;
    for element in identification.all(&["JobProject"]) {
        match (&project, element.word(&[])?) {
            (None, next) => project = next,
            (Some(first), Some(next)) if first.value != next.value => {
                let sentence = "a second <JobProject> is not supported: one account is billed";
                notes.cannot_honour(element, sentence.to_owned());
            }
            (Some(_), _) => {}
        }
    }
    Ok(project)
}
