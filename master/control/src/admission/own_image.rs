//! Who may bring an image of their own, or be root in a VM.

use serde::Deserialize;
use topcluster_jsdl::{JobDescription, Located};
use topcluster_model::{ImageSource, Name, NodeKind, SavesNothing};

use crate::CommandError;
use crate::error::refused;

/// `true`, `false`, or the groups whose members may.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "true, false or a list of groups")]
pub enum Permission {
    Everyone(bool),
    Groups(Vec<Name>),
}

#[derive(Clone, Debug)]
pub struct ImagePolicy {
    pub own_images: Permission,
    pub root: Permission,
    /// If this is present, images come only from these registries, or from these parts of them.
    pub registries: Option<Vec<String>>,
    /// Of an image's converted disk.
    pub max_image_mib: u64,
}

impl Default for ImagePolicy {
    fn default() -> Self {
        let (own_images, root) = (Permission::Everyone(true), Permission::Everyone(true));
        Self { own_images, root, registries: None, max_image_mib: 32 << 10 }
    }
}

impl Permission {
    fn groups(&self) -> &[Name] {
        match self {
            Self::Groups(groups) => groups,
            Self::Everyone(_) => &[],
        }
    }

    fn check(&self, option: &str, groups: &[Name], line: u32) -> Result<(), CommandError> {
        match self {
            Self::Everyone(true) => Ok(()),
            Self::Groups(allowed) if allowed.iter().any(|it| groups.contains(it)) => Ok(()),
            Self::Groups(allowed) if !allowed.is_empty() => {
                Err(refused(line, format!("{option} is for members of {}", allowed.join(", "))))
            }
            _ => Err(refused(line, format!("{option} is turned off at this site"))),
        }
    }
}

impl ImagePolicy {
    /// The groups that a job with an image or with root must remember of its owner's.
    pub(super) fn groups(&self) -> impl Iterator<Item = &Name> {
        self.own_images.groups().iter().chain(self.root.groups())
    }

    pub(crate) fn permits(
        &self,
        image: Option<&ImageSource>,
        root: bool,
        groups: &[Name],
        line: u32,
    ) -> Result<(), CommandError> {
        if root {
            self.root.check("--root", groups, line)?;
        }
        let Some(image) = image else { return Ok(()) };
        self.own_images.check("--image", groups, line)?;
        self.check_source(image).map_err(|cause| refused(line, cause))
    }

    pub(super) fn check(&self, job: &JobDescription, groups: &[Name]) -> Result<(), CommandError> {
        let resources = &job.resources;
        let (image, root) = (resources.image.as_ref(), resources.root.map(|it| it.line));
        let line = image.map(|image| image.line).or(root);
        self.permits(image.map(|it| &it.value), root.is_some(), groups, line.unwrap_or(0))?;
        if let Some(Located { line, .. }) = image
            && (resources.os.is_some() || !job.applications.is_empty())
        {
            let message = "an image of your own takes the place of a system and of applications";
            return Err(refused(*line, message));
        }
        match &job.setup.save_image {
            Some(_) if root.is_none() => {
                return Err(refused(0, SavesNothing.to_string()));
            }
            Some(file) if !file.starts_with('/') => return Err(refused(0, unplaced(file))),
            _ => {}
        }
        match line.filter(|_| resources.node_kind.is_some_and(|it| it.value == NodeKind::Physical))
        {
            Some(line) => {
                let what = resources.bare_metal_for.as_deref().unwrap_or("the job");
                Err(refused(
                    line,
                    format!("--image and --root need a VM, and {what} needs bare metal"),
                ))
            }
            None => Ok(()),
        }
    }

    /// A file could hold anything, so a list of registries rules files out.
    fn check_source(&self, image: &ImageSource) -> Result<(), String> {
        let is_under =
            |place: &String| matches!(image, ImageSource::Registry(it) if it.is_under(place));
        match (image, &self.registries) {
            (_, Some(places)) if !places.iter().any(is_under) => {
                Err(format!("this site takes images only from: {}", places.join(", ")))
            }
            (ImageSource::File { path, .. }, _) if !path.starts_with('/') => Err(unplaced(path)),
            _ => Ok(()),
        }
    }
}

fn unplaced(path: &str) -> String {
    format!("`{path}` needs its whole path, since the job comes from no directory")
}
