//! Turns one `JobDefinition` into one job.

use topcluster_model::Closeness;
use topcluster_model::setup::Setup;
use topcluster_xml::Element;

use crate::element::Jsdl;
use crate::error::{Cause, ReadError, Result};
use crate::notes::Notes;
use crate::vocabulary::PROGRAMS;
use crate::{Application, Command, JobDescription, Located};
use crate::{command, file_systems, posix, resources, sizing, spmd, staging};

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
    let mut resources = resources::read(job, program, &mut notes)?;
    let mut setup = Setup::default();
    posix::read(job, program, &mut resources, &mut setup, &mut notes)?;
    file_systems::read(job, program, &mut setup, &mut notes)?;
    setup.staging = staging::read(job, &mut setup.file_systems, &mut notes)?;
    if let Some(program) = program.filter(|program| program.name == "SPMDApplication") {
        setup.spmd = Some(spmd::read(program, &mut notes)?);
    }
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
        sizing: sizing::read(job, &resources, setup.spmd)?,
        resources,
        rerunnable,
        closeness: closeness(job)?,
        setup,
        unsupported: notes.unsupported,
        ..JobDescription::default()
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

fn closeness(job: &Element) -> Result<Closeness> {
    const RANGE: &str = "a number from 0 to 1, such as 0.5";
    let heavy = resources::extension(job, "CommunicationHeavy")?.map(|it| it.boolean(&it.text));
    let lambda = resources::extension(job, "Lambda")?.map(|element| {
        let lambda = element.number(&element.text, RANGE)?.try_into();
        lambda.map_err(|_| ReadError::invalid(element, element.text.trim(), RANGE))
    });
    let communication_heavy = heavy.transpose()?.unwrap_or(false);
    Ok(Closeness { communication_heavy, lambda: lambda.transpose()? })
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
