//! A JSDL `JobDefinition`: one job, or a sweep of them.

use topcluster_model::Closeness;
use topcluster_xml::{Element, Limits};

use crate::description::{Application, Command, JobDescription, Located};
use crate::element::{Jsdl, Sections};
use crate::error::{Cause, ReadError, Result, excerpt, quote};
use crate::limits::{MAX_DEPTH, MAX_DOCUMENT_BYTES, MAX_ELEMENTS};
use crate::normalise::normalise;
use crate::notes::Notes;
use crate::own_image::ImageSettings;
use crate::resumable::ResumableSettings;
use crate::sweep::Sweeps;
use crate::vocabulary::{PROGRAMS, VocabularyCheck};
use crate::{command, file_systems, posix, resources, sizing, staging};

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    /// The `JobDefinition` without its sweeps.
    template: Element,
    pub(crate) sweeps: Sweeps,
    /// The notes that apply to every member of a sweep.
    shared_notes: Notes,
}

impl Definition {
    /// Returns the definition, and the warnings about its first job.
    pub(crate) fn read(text: &str) -> Result<(Self, Vec<Located<String>>)> {
        let limits = Limits { bytes: MAX_DOCUMENT_BYTES, depth: MAX_DEPTH, elements: MAX_ELEMENTS };
        let mut root = topcluster_xml::parse(text.as_bytes(), &limits)?;
        normalise(&mut root);
        if root.name != "JobDefinition" {
            return Err(Cause::NotAJob(excerpt(&root.name)).at(&root));
        }
        if root.is_vendors() {
            return Err(Cause::ForeignNamespace(quote(&root.namespace)).at(&root));
        }
        let mut check = VocabularyCheck::default();
        check.visit(&root);
        Self::new(root, check.notes).map_err(|error| match (&error.cause, check.first_stray) {
            (Cause::NothingToRun | Cause::Missing { .. }, Some(stray)) => stray,
            _ => error,
        })
    }

    fn new(mut template: Element, mut shared_notes: Notes) -> Result<(Self, Vec<Located<String>>)> {
        let is_sweep = |child: &mut Element| child.name == "Sweep" && !child.is_vendors();
        let sweeps: Vec<Element> = template.children.extract_if(.., is_sweep).collect();
        let sweeps = Sweeps::read(&sweeps, &template, &mut shared_notes)?;
        let mut notes = shared_notes.clone();
        describe(&sweeps.member(&template, 0), &mut notes)?;
        Ok((Self { template, sweeps, shared_notes }, notes.warnings))
    }

    pub(crate) fn job(&self, index: u64) -> Result<JobDescription> {
        let member = self.sweeps.member(&self.template, index);
        let mut job = describe(&member, &mut self.shared_notes.clone())?;
        job.setup.own_allocation = self.sweeps.vary_the_placeholder();
        Ok(job)
    }
}

/// Adds the job's warnings to `notes`. What cannot be honoured moves from there into the job.
fn describe(definition: &Element, notes: &mut Notes) -> Result<JobDescription> {
    let job = definition
        .find(&["JobDescription"])?
        .ok_or_else(|| ReadError::missing(definition, "a <JobDescription>"))?;
    let own = ImageSettings::of_jsdl(job)?;
    let section = job.find(&["Application"])?.ok_or_else(|| Cause::NothingToRun.at(job))?;
    let applications = applications(section, notes)?;
    let program = section.one_of(PROGRAMS)?;
    let command =
        program.map_or(Ok(Command::default()), |program| command::read(program, notes))?;
    if command.executable.is_none() && applications.is_empty() && !own.has_image() {
        return Err(Cause::NothingToRun.at(section));
    }
    let sections = Sections { job, program, resources: job.find(&["Resources"])? };
    let resources = resources::read(sections, notes)?;
    let mut found =
        JobDescription { applications, command, resources, ..JobDescription::default() };
    own.apply(&mut found);
    posix::read(sections, &mut found, notes)?;
    file_systems::read(sections, &mut found.setup, notes)?;
    found.setup.staging = staging::read(job, &mut found.setup, notes)?;
    if let Some(program) = program.filter(|program| program.name == "SPMDApplication") {
        found.setup.spmd = Some(command::spmd(program, notes)?);
    }
    found.project = project(job, notes)?;
    found.queue = resources::extension(job, "Queue")?.map_or(Ok(None), |queue| queue.word(&[]))?;
    ResumableSettings::of_jsdl(job)?.apply(&mut found)?;
    if let Some(element) = resources::extension(job, "Rerunnable")? {
        found.rerunnable = element.boolean(&element.text)?;
    }
    found.name = job.word(&["JobIdentification", "JobName"])?.map(|name| name.value);
    found.sizing = sizing::read(job, &found.resources, found.setup.spmd)?;
    found.closeness = closeness(job)?;
    notes.sort();
    found.unsupported = std::mem::take(&mut notes.unsupported);
    Ok(found)
}

fn applications(section: &Element, notes: &mut Notes) -> Result<Vec<Located<Application>>> {
    let version = section.word(&["ApplicationVersion"])?.map(|version| version.value);
    let Some(Located { value: name, line }) = section.word(&["ApplicationName"])? else {
        if version.is_some() {
            let sentence = "<ApplicationVersion> selects nothing without an <ApplicationName>";
            notes.cannot_honour(section, sentence.to_owned());
        }
        return Ok(Vec::new());
    };
    if version.is_none() {
        return Ok(Application::listed(&name, line));
    }
    if name.contains(',') {
        let sentence = "<ApplicationVersion> is for one application; write NAME/VERSION in a list";
        notes.cannot_honour_on(line, sentence.to_owned());
    }
    Ok(vec![Located { value: Application { name, version }, line }])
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
