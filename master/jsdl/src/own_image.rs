//! A job's own image, and what goes with one: root, saving the image, and published ports.

use std::path::Path;

use topcluster_model::{ImageSource, published_ports};
use topcluster_xml::Element;

use crate::description::{JobDescription, Located};
use crate::element::Jsdl;
use crate::error::{ReadError, Result};
use crate::resources::extension;
use crate::submitter::Submitter;

/// What is absent stays as the JSDL has it.
#[derive(Clone, Debug, Default)]
pub(crate) struct ImageSettings {
    pub(crate) image: Option<Located<Option<ImageSource>>>,
    pub(crate) root: Option<Located<bool>>,
    pub(crate) save_image: Option<Located<String>>,
    publish: Option<Vec<u16>>,
}

impl ImageSettings {
    pub(crate) fn of_jsdl(job: &Element) -> Result<Self> {
        let mut found = Self::default();
        let text =
            |name| Ok::<_, ReadError>(extension(job, name)?.map(|it| it.locate(it.text.trim())));
        text("Image")?.map_or(Ok(()), |text| found.set_image(text))?;
        text("Publish")?.map_or(Ok(()), |text| found.add_ports(text))?;
        found.save_image =
            text("SaveImage")?.map(|it| Located { value: it.value.into(), line: it.line });
        if let Some(element) = extension(job, "Root")? {
            found.root = Some(element.locate(element.boolean(&element.text)?));
        }
        Ok(found)
    }

    /// An empty text takes back an earlier image.
    pub(crate) fn set_image(&mut self, Located { value, line }: Located<&str>) -> Result<()> {
        let image = (!value.trim().is_empty()).then(|| value.parse::<ImageSource>()).transpose();
        let value = image.map_err(|mistake| ReadError::unusable(line, mistake.to_string()))?;
        self.image = Some(Located { value, line });
        Ok(())
    }

    /// Ports add up, and an empty text takes back the earlier ones.
    pub(crate) fn add_ports(&mut self, Located { value, line }: Located<&str>) -> Result<()> {
        let earlier = self.publish.iter().flatten().filter(|_| !value.trim().is_empty());
        let all = earlier.fold(value.to_owned(), |all, port| format!("{all},{port}"));
        let ports =
            published_ports(&all).map_err(|it| ReadError::unusable(line, it.to_string()))?;
        self.publish = Some(ports);
        Ok(())
    }

    pub(crate) fn has_image(&self) -> bool {
        self.image.as_ref().is_some_and(|image| image.value.is_some())
    }

    pub(crate) fn apply(&self, JobDescription { resources, setup, .. }: &mut JobDescription) {
        if let Some(Located { value, line }) = self.image.clone() {
            resources.image = value.map(|value| Located { value, line });
        }
        resources.root = self.root.or(resources.root).filter(|root| root.value);
        if let Some(file) = &self.save_image {
            setup.save_image = Some(file.value.trim().to_owned()).filter(|it| !it.is_empty());
        }
        setup.publish = self.publish.clone().unwrap_or(std::mem::take(&mut setup.publish));
    }
}

/// Names files from the submitter's directory, and takes the digest that the submitter has found.
pub(crate) fn complete(
    JobDescription { resources, setup, .. }: &mut JobDescription,
    submitter: &Submitter,
) {
    let directory = Path::new(submitter.directory.as_deref().unwrap_or_default());
    if let Some(Located { value: image, .. }) = &mut resources.image {
        let fixed = submitter.fixed_image.clone().filter(|fixed| fixed.satisfies(image));
        *image = fixed.unwrap_or_else(|| image.clone().within(directory));
    }
    if let Some(file) = &mut setup.save_image {
        *file = directory.join(&*file).to_string_lossy().into();
    }
}
