//! A JSDL `JobDefinition`: one job, or a sweep of them.

use topcluster_xml::{Element, Limits};

use crate::describe::describe;
use crate::element::Jsdl;
use crate::error::{Cause, Result, excerpt, quote};
use crate::limits::{MAX_DEPTH, MAX_DOCUMENT_BYTES, MAX_ELEMENTS};
use crate::normalise::normalise;
use crate::notes::Notes;
use crate::sweep::Sweeps;
use crate::vocabulary::Survey;
use crate::{JobDescription, Located};

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    /// The `JobDefinition` without its sweeps.
    template: Element,
    pub(crate) sweeps: Sweeps,
    /// What holds for every member of a sweep.
    shared_notes: Notes,
}

impl Definition {
    /// With the warnings about its first job.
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
        let Survey { notes, first_stray, .. } = Survey::of(&root);
        Self::new(root, notes).map_err(|error| match (&error.cause, first_stray) {
            (Cause::NothingToRun | Cause::Missing { .. }, Some(stray)) => stray,
            _ => error,
        })
    }

    fn new(mut template: Element, mut shared_notes: Notes) -> Result<(Self, Vec<Located<String>>)> {
        let is_sweep = |child: &mut Element| child.name == "Sweep" && !child.is_vendors();
        let sweeps: Vec<Element> = template.children.extract_if(.., is_sweep).collect();
        let sweeps = Sweeps::read(&sweeps, &template, &mut shared_notes)?;
        let (_, warnings) = describe(&sweeps.member(&template, 0), shared_notes.clone())?;
        Ok((Self { template, sweeps, shared_notes }, warnings))
    }

    pub(crate) fn job(&self, index: u64) -> Result<JobDescription> {
        let member = self.sweeps.member(&self.template, index);
        let (mut job, _) = describe(&member, self.shared_notes.clone())?;
        job.setup.own_hold = self.sweeps.vary_the_hold();
        Ok(job)
    }
}
