//! Whether a job outlives its allocation, and for how long.

use std::time::Duration;

use topcluster_model::{NotResumable, Resumability};
use topcluster_xml::Element;

use crate::description::{JobDescription, Located};
use crate::element::Jsdl;
use crate::error::{ReadError, Result};
use crate::resources::{extension, time_limit};

/// What is absent stays as the JSDL has it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ResumableSettings {
    pub(crate) is_asked: Option<Located<bool>>,
    pub(crate) total_time: Option<Located<Duration>>,
}

impl ResumableSettings {
    pub(crate) fn of_jsdl(job: &Element) -> Result<Self> {
        let mut found = Self::default();
        if let Some(element) = extension(job, "Resumable")? {
            found.is_asked = Some(element.locate(element.boolean(&element.text)?));
        }
        if let Some(element) = extension(job, "TotalTime")? {
            found.total_time = Some(time_limit(element, "<TotalTime>, in seconds,")?);
        }
        Ok(found)
    }

    pub(crate) fn apply(self, job: &mut JobDescription) -> Result<()> {
        let earlier = job.resources.resumable;
        let is_asked = self.is_asked.or(earlier.map(|it| Located { value: true, line: it.line }));
        let line = is_asked.filter(|it| it.value).map(|it| it.line);
        let of_jsdl = earlier.and_then(|it| it.value.total_time).filter(|_| line.is_some());
        let asked =
            Resumability::of(line.is_some(), self.total_time.map(|it| it.value).or(of_jsdl));
        let refusal = |it: NotResumable| {
            ReadError::unusable(self.total_time.map_or(0, |it| it.line), it.to_string())
        };
        job.resources.resumable =
            asked.map_err(refusal)?.zip(line).map(|(value, line)| Located { value, line });
        Ok(())
    }
}
