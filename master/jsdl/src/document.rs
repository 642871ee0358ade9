//! A document that has been read: one job, or a sweep of them.

use topcluster_xml::{Element, Limits};

use crate::describe::describe;
use crate::element::Jsdl;
use crate::error::{Cause, ReadError, Result, excerpt, quote};
use crate::limits::{MAX_DEPTH, MAX_DOCUMENT_BYTES, MAX_ELEMENTS};
use crate::normalise::normalise;
use crate::notes::Notes;
use crate::sweep::Sweeps;
use crate::vocabulary::Survey;
use crate::{JobDescription, Located};

#[derive(Clone, Debug)]
pub struct Document {
    /// What was ignored or may surprise, by line. None of it stops a job.
    pub warnings: Vec<Located<String>>,
    first: JobDescription,
    /// The `JobDefinition` without its sweeps.
    template: Element,
    sweeps: Sweeps,
    /// What holds for every member of a sweep.
    shared_notes: Notes,
}

/// Reads a document and its first job. The other members of a sweep are read by [`Document::job`].
pub fn read(bytes: &[u8]) -> Result<Document> {
    let limits = Limits { bytes: MAX_DOCUMENT_BYTES, depth: MAX_DEPTH, elements: MAX_ELEMENTS };
    let mut root = topcluster_xml::parse(bytes, &limits)?;
    normalise(&mut root);
    if root.name != "JobDefinition" {
        return Err(Cause::NotAJob(excerpt(&root.name)).at(&root));
    }
    if root.is_vendors() {
        return Err(Cause::ForeignNamespace(quote(&root.namespace)).at(&root));
    }
    let Survey { notes, first_stray, .. } = Survey::of(&root);
    Document::new(root, notes).map_err(|error| match (&error.cause, first_stray) {
        (Cause::NothingToRun | Cause::Missing { .. }, Some(stray)) => stray,
        _ => error,
    })
}

impl Document {
    fn new(mut template: Element, mut shared_notes: Notes) -> Result<Self> {
        let is_sweep = |child: &mut Element| child.name == "Sweep" && !child.is_vendors();
        let sweeps: Vec<Element> = template.children.extract_if(.., is_sweep).collect();
        let sweeps = Sweeps::read(&sweeps, &template, &mut shared_notes)?;
        let (first, warnings) = describe(&sweeps.member(&template, 0), shared_notes.clone())?;
        Ok(Self { warnings, first, template, sweeps, shared_notes })
    }

    /// At least 1.
    pub fn job_count(&self) -> u64 {
        self.sweeps.job_count()
    }

    pub fn is_sweep(&self) -> bool {
        !self.sweeps.is_empty()
    }

    pub fn first(&self) -> &JobDescription {
        &self.first
    }

    /// Counts from 0. A member fails if a swept value is not valid where it lands.
    pub fn job(&self, index: u64) -> std::result::Result<JobDescription, ReadError> {
        let count = self.job_count();
        if index >= count {
            return Err(Cause::NoSuchJob { index, count }.at(&self.template));
        }
        let member = self.sweeps.member(&self.template, index);
        Ok(describe(&member, self.shared_notes.clone())?.0)
    }
}
