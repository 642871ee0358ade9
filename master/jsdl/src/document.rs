//! A document that has been read, in any of the three forms: one job, or a sweep of them.

use topcluster_model::escaping::escape;
use topcluster_model::staging::Upload;
use topcluster_xml::XmlErrorKind;

use crate::definition::Definition;
use crate::error::{Cause, ReadError, Result};
use crate::limits::MAX_DOCUMENT_BYTES;
use crate::script::Environment;
use crate::settings::Settings;
use crate::{JobDescription, Located, request, script};

#[derive(Clone, Debug)]
pub struct Document {
    /// What was ignored or may surprise, by line. None of it stops a job.
    pub warnings: Vec<Located<String>>,
    first: JobDescription,
    parts: Parts,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Parts {
    definition: Option<Definition>,
    /// From directives and JSON. They override the definition.
    pub(crate) settings: Settings,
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

/// Reads JSDL, a batch script or JSON, and its first job. The other members of a sweep are read
/// by [`Document::job`].
pub fn read(bytes: &[u8]) -> Result<Document> {
    let text = text(bytes)?;
    let parts = Parts::read(&text, None)?;
    parts.settings.conclude(parts.definition.as_ref().map(|jsdl| !jsdl.sweeps.is_empty()))?;
    let mut notes = parts.settings.notes.clone();
    let first = parts.job(0, &mut notes.warnings)?;
    script::differences_in_a_vm(&first, &mut notes);
    notes.sort();
    Ok(Document { warnings: notes.warnings, first, parts })
}

impl Parts {
    /// If these are the `document` of a request, `enclosing` has its submitter's variables.
    pub(crate) fn read(text: &str, enclosing: Option<&Environment>) -> Result<Self> {
        let start = text.trim_start();
        if script::is_script(start) {
            Self::of_script(text, enclosing.unwrap_or(&Environment::new()))
        } else if start.starts_with(['{', '[']) {
            request::read(text, enclosing)
        } else if start.starts_with('<') || start.contains("JobDefinition") {
            let (definition, warnings) = Definition::read(text)?;
            let mut parts = Self { definition: Some(definition), ..Self::default() };
            parts.settings.notes.warnings = warnings;
            Ok(parts)
        } else {
            Err(if start.is_empty() { Cause::Empty } else { Cause::UnknownForm }.on_line(1))
        }
    }

    pub(crate) fn of_script(text: &str, environment: &Environment) -> Result<Self> {
        Ok(Self { definition: None, settings: script::read(text, environment)? })
    }

    fn job(&self, index: u64, warnings: &mut Vec<Located<String>>) -> Result<JobDescription> {
        let base = self.definition.as_ref().map(|definition| definition.job(index));
        let mut job = base.transpose()?.unwrap_or_default();
        self.settings.apply(&mut job, index, warnings)?;
        Ok(job)
    }
}

impl Document {
    /// At least 1.
    pub fn job_count(&self) -> u64 {
        match (&self.parts.settings.array, &self.parts.definition) {
            _ if !self.is_sweep() => 1,
            (Some(array), _) => array.value.len(),
            (None, definition) => definition.as_ref().map_or(1, |jsdl| jsdl.sweeps.job_count()),
        }
    }

    /// A job array is a sweep too. A shell stands in for the first member only.
    pub fn is_sweep(&self) -> bool {
        let Parts { definition, settings } = &self.parts;
        let has_sweeps = definition.as_ref().is_some_and(|jsdl| !jsdl.sweeps.is_empty());
        (settings.array.is_some() || has_sweeps) && settings.terminal.is_none()
    }

    pub fn array(&self) -> Option<&crate::Array> {
        self.parts.settings.array.as_ref().map(|array| &array.value)
    }

    /// How many members of a sweep may run at once, if the document says.
    pub fn max_running(&self) -> Option<u32> {
        self.parts.settings.max_running
    }

    /// Whether the script asks its submitter to wait for it.
    pub fn waits(&self) -> bool {
        self.parts.settings.waits
    }

    /// The files sent along, for all members together.
    pub fn uploads(&self) -> impl Iterator<Item = &Upload> {
        self.parts.settings.uploads.values()
    }

    pub fn first(&self) -> &JobDescription {
        &self.first
    }

    /// Counts from 0. A member fails if a swept value is not valid where it lands.
    pub fn job(&self, index: u64) -> std::result::Result<JobDescription, ReadError> {
        let count = self.job_count();
        if index >= count {
            return Err(Cause::NoSuchJob { index, count }.on_line(0));
        }
        self.parts.job(index, &mut Vec::new())
    }
}
