//! A document that has been read, in any of the three forms: one job, or an array of them.

use topcluster_model::escaping::escape;
use topcluster_model::staging::Upload;
use topcluster_xml::XmlErrorKind;

use crate::array::Array;
use crate::definition::Definition;
use crate::description::{Application, JobDescription, Located};
use crate::error::{Cause, ReadError, Result};
use crate::limits::MAX_DOCUMENT_BYTES;
use crate::request::{Keys, Request};
use crate::script::{self, CommandLine};
use crate::settings::Settings;
use crate::submitter::Environment;

/// A sweep's members are read ahead for this many of the applications that it goes through.
const MAX_SWEPT_APPLICATIONS: usize = 64;

#[derive(Clone, Debug)]
pub struct Document {
    /// What was ignored or may surprise, by line. None of it stops a job.
    pub warnings: Vec<Located<String>>,
    first: JobDescription,
    swept_applications: Vec<Vec<Located<Application>>>,
    parts: Parts,
}

#[derive(Clone, Debug, Default)]
struct Parts {
    definition: Option<Definition>,
    /// The settings from directives and JSON, which override the definition.
    settings: Settings,
}

/// A file's text, whichever way an editor saved it. A script need not be UTF-8, and is escaped.
pub fn text(bytes: &[u8]) -> Result<String> {
    if bytes.len() > MAX_DOCUMENT_BYTES {
        return Err(Cause::Xml(XmlErrorKind::TooLarge(MAX_DOCUMENT_BYTES)).on_line(1));
    }
    let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if !bytes.contains(&0) && script::is_script(String::from_utf8_lossy(unmarked).trim_start()) {
        return Ok(escape(unmarked));
    }
    Ok(topcluster_xml::decode(bytes)?.trim_start_matches('\u{feff}').into())
}

/// Reads JSDL, a batch script or JSON, and its first job. The other members of an array are read by
/// [`Document::job`].
pub fn read(bytes: &[u8]) -> Result<Document> {
    let text = text(bytes)?;
    let parts = Parts::read(&text, None, CommandLine::default())?;
    parts.settings.check_whole(parts.definition.as_ref().map(|jsdl| !jsdl.sweeps.is_empty()))?;
    let mut notes = parts.settings.notes.clone();
    let first = parts.job(0, &mut notes.warnings)?;
    script::differences_in_a_vm(&first, &mut notes);
    notes.sort();
    let sweeps = parts.definition.iter().map(|jsdl| &jsdl.sweeps);
    let members = sweeps.flat_map(|it| it.members_by_application(MAX_SWEPT_APPLICATIONS));
    let members = members.flat_map(|index| parts.job(index, &mut Vec::new()));
    let swept_applications = members.map(|member| member.applications).collect();
    Ok(Document { warnings: notes.warnings, first, swept_applications, parts })
}

impl Parts {
    /// If `text` is the `document` of a request, `enclosing` has that submitter's variables.
    fn read(text: &str, enclosing: Option<&Environment>, options: CommandLine) -> Result<Self> {
        let start = text.trim_start();
        if script::is_script(start) {
            let settings = script::read(text, enclosing.unwrap_or(&Environment::new()), options)?;
            return Ok(Self { definition: None, settings });
        }
        let parts = if start.starts_with(['{', '[']) {
            Self::of_request(text, enclosing)?
        } else if start.starts_with('<') || start.contains("JobDefinition") {
            let (definition, warnings) = Definition::read(text)?;
            let mut parts = Self { definition: Some(definition), ..Self::default() };
            parts.settings.notes.warnings = warnings;
            parts
        } else {
            return Err(if start.is_empty() { Cause::Empty } else { Cause::UnknownForm }.on_line(1));
        };
        Ok(Self { settings: options.lay_over(parts.settings)?, ..parts })
    }

    fn of_request(text: &str, enclosing: Option<&Environment>) -> Result<Self> {
        let request = Request::parse(text)?;
        let (own, none) =
            (request.submitter.as_ref().map(|it| &it.environment), Environment::new());
        let environment = enclosing.filter(|it| !it.is_empty()).or(own).unwrap_or(&none);
        let refuse = |key, sentence| Err(ReadError::unusable(Keys(text).line(key), sentence));
        let options = CommandLine::parse(&request.options, request.keys(text).line("options"))?;
        let mut parts = match (&request.document, &request.script) {
            (None, None) => {
                Self { definition: None, settings: options.lay_over(Settings::default())? }
            }
            (Some(document), None) if enclosing.is_none() => {
                Self::read(document, Some(environment), options)?
            }
            (None, Some(script)) if request.executable.is_none() => {
                Self { definition: None, settings: script::read(script, environment, options)? }
            }
            (None, Some(_)) => return refuse("script", "give script or executable, not both"),
            (Some(_), _) => {
                let sentence =
                    "a document cannot stand beside a script, or within another document";
                return refuse("document", sentence);
            }
        };
        request.apply(text, &mut parts.settings)?;
        Ok(parts)
    }

    fn job(&self, index: u64, warnings: &mut Vec<Located<String>>) -> Result<JobDescription> {
        let base = self.definition.as_ref().map(|definition| definition.job(index));
        let mut job = base.transpose()?.unwrap_or_default();
        self.settings.apply(&mut job, index, warnings)?;
        Ok(job)
    }
}

impl Document {
    pub fn job_count(&self) -> u64 {
        match (&self.parts.settings.array, &self.parts.definition) {
            _ if !self.is_array() => 1,
            (Some(array), _) => array.value.len(),
            (None, definition) => definition.as_ref().map_or(1, |jsdl| jsdl.sweeps.job_count()),
        }
    }

    /// A JSDL sweep is an array too. An interactive session stands for the first member only.
    pub fn is_array(&self) -> bool {
        let Parts { definition, settings } = &self.parts;
        let has_sweeps = definition.as_ref().is_some_and(|jsdl| !jsdl.sweeps.is_empty());
        (settings.array.is_some() || has_sweeps) && settings.terminal.is_none()
    }

    pub fn array(&self) -> Option<&Array> {
        self.parts.settings.array.as_ref().map(|array| &array.value)
    }

    /// How many members of an array may run at once, if the document says.
    pub fn max_running(&self) -> Option<u32> {
        self.parts.settings.max_running
    }

    pub fn waits(&self) -> bool {
        self.parts.settings.waits
    }

    /// Whether its submitter wants the job's id printed with no other word.
    pub fn is_parsable(&self) -> bool {
        self.parts.settings.is_parsable
    }

    pub fn is_quiet(&self) -> bool {
        self.parts.settings.is_quiet
    }

    /// The files sent along, for all members together.
    pub fn uploads(&self) -> impl Iterator<Item = &Upload> {
        self.parts.settings.uploads.values()
    }

    pub fn first(&self) -> &JobDescription {
        &self.first
    }

    /// What the members name, if they differ in that.
    pub fn swept_applications(&self) -> &[Vec<Located<Application>>] {
        &self.swept_applications
    }

    /// Reads the member at `index`, from 0. This fails if a swept value is not valid in its place.
    pub fn job(&self, index: u64) -> Result<JobDescription> {
        let count = self.job_count();
        if index >= count {
            return Err(Cause::NoSuchJob { index, count }.on_line(0));
        }
        self.parts.job(index, &mut Vec::new())
    }
}
