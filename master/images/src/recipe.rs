//! What goes into an image.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nix::unistd::Group;
use topcluster_machine::SlurmRelease;
use topcluster_model::RunMode;

use super::error::{RecipeError, Result};
use super::mom;

const SIZES_GIB: std::ops::RangeInclusive<u32> = 1..=4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebianRelease {
    Bookworm,
    Trixie,
}

/// What is chosen for built and imported images alike.
#[derive(Clone, Debug)]
pub struct Properties {
    pub name: String,
    /// Whether a VM that has run one user's job may run another's.
    pub shared: bool,
    /// If any groups are listed, only their members' jobs get the image.
    pub groups: Vec<String>,
    /// The size of the guest's disk, to which a smaller imported one is grown. Only what is written
    /// takes room on the host.
    pub size_gib: u32,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub properties: Properties,
    pub release: DebianRelease,
    pub mode: RunMode,
    /// The site's slurmctld, if it is known, which a `registered` image must be able to join.
    pub controller: Option<SlurmRelease>,
    /// Debian packages, beyond what every image has.
    pub packages: Vec<String>,
    /// The only archive to use, in place of Debian's own with its updates.
    pub mirror: Option<String>,
    /// The site's OpenPBS, whose MoM a `registered` image then has in place of Slurm.
    pub pbs: Option<PathBuf>,
}

impl DebianRelease {
    /// Whether this release's `slurmd` can join the controller.
    pub fn can_join(self, controller: SlurmRelease) -> bool {
        let slurmd = SlurmRelease::packaged_in(&self.to_string());
        slurmd.is_some_and(|slurmd| controller.admit(slurmd).is_ok())
    }

    pub(super) fn suite(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        }
    }
}

/// The name by which jobs ask for the release.
impl fmt::Display for DebianRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bookworm => "debian-12",
            Self::Trixie => "debian-13",
        })
    }
}

impl FromStr for DebianRelease {
    type Err = RecipeError;

    fn from_str(text: &str) -> Result<Self, RecipeError> {
        [Self::Bookworm, Self::Trixie]
            .into_iter()
            .find(|release| release.to_string() == text)
            .ok_or_else(|| RecipeError::Release(text.into()))
    }
}

impl Recipe {
    /// A `direct` image with nothing added.
    pub fn debian(release: DebianRelease) -> Self {
        let name = release.to_string();
        Self {
            properties: Properties { name, shared: false, groups: Vec::new(), size_gib: 8 },
            release,
            mode: RunMode::Direct,
            controller: None,
            packages: Vec::new(),
            mirror: None,
            pbs: None,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.properties.check()?;
        if let Some(package) = self.packages.iter().find(|package| !is_name(package, "-.+")) {
            return Err(RecipeError::Package(package.clone()).into());
        }
        self.mom().map(mom::check).transpose()?;
        match &self.mirror {
            Some(mirror) if !mirror.contains("://") || mirror.contains(char::is_whitespace) => {
                Err(RecipeError::Mirror(mirror.clone()).into())
            }
            _ => Ok(()),
        }
    }

    /// Checks the version that was really installed, since a site's mirror may have a Slurm of its
    /// own.
    pub(super) fn check_slurmd(&self, version: &str) -> Result<(), RecipeError> {
        let releases = self.controller.zip(SlurmRelease::of_version(version));
        releases
            .map_or(Ok(()), |(controller, slurmd)| controller.admit(slurmd))
            .map_err(|cause| RecipeError::Slurmd { os: self.release.to_string(), cause })
    }

    pub(super) fn has_slurmd(&self) -> bool {
        self.mode == RunMode::Registered && self.pbs.is_none()
    }

    pub(super) fn mom(&self) -> Option<&Path> {
        self.pbs.as_deref().filter(|_| self.mode == RunMode::Registered)
    }

    pub(super) fn all_packages(&self) -> Vec<&str> {
        let mut packages = vec!["ca-certificates", "iproute2", "kmod", "netbase", "procps"];
        if self.mom().is_some() {
            packages.extend(mom::PACKAGES);
        } else if self.has_slurmd() {
            packages.extend(["munge", "slurm-client", "slurmd"]);
        }
        packages.extend(self.packages.iter().map(String::as_str));
        packages.sort_unstable();
        packages.dedup();
        packages
    }

    /// The lines of the image's `sources.list`.
    pub(super) fn sources(&self) -> Vec<String> {
        let suite = self.release.suite();
        match &self.mirror {
            Some(mirror) => vec![format!("deb {mirror} {suite} main")],
            None => vec![
                format!("deb http://deb.debian.org/debian {suite} main"),
                format!("deb http://deb.debian.org/debian {suite}-updates main"),
                format!("deb http://deb.debian.org/debian-security {suite}-security main"),
            ],
        }
    }
}

impl Properties {
    pub(super) fn check(&self) -> Result<(), RecipeError> {
        check_name(&self.name, "an image (`--name`)")?;
        if !SIZES_GIB.contains(&self.size_gib) {
            return Err(RecipeError::Size { allowed: SIZES_GIB, found: self.size_gib });
        }
        let unknown = self.groups.iter().find(|group| matches!(Group::from_name(group), Ok(None)));
        unknown.map_or(Ok(()), |group| Err(RecipeError::Group(group.clone())))
    }
}

pub(super) fn check_name(name: &str, what: &'static str) -> Result<(), RecipeError> {
    if is_name(name, "-._") { Ok(()) } else { Err(RecipeError::Name { name: name.into(), what }) }
}

fn is_name(text: &str, punctuation: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registered_image_gets_slurm() {
        let direct = Recipe::debian(DebianRelease::Bookworm);
        assert!(!direct.all_packages().contains(&"slurmd"));
        assert!(Recipe { mode: RunMode::Registered, ..direct }.all_packages().contains(&"slurmd"));
    }

    #[test]
    fn a_slurmd_that_the_controller_would_turn_away_is_refused_with_both_releases() {
        let controller = Some(SlurmRelease::new(24, 11));
        let recipe = Recipe { controller, ..Recipe::debian(DebianRelease::Bookworm) };
        recipe.check_slurmd("23.02.7").unwrap();
        let refusal = recipe.check_slurmd("22.05.8").unwrap_err().to_string();
        assert!(refusal.contains("slurmd 22.05 is too old for the site's slurmctld 24.11"));
    }

    #[test]
    fn text_that_would_be_a_path_or_an_option_is_refused_by_name() {
        let good = Recipe::debian(DebianRelease::Trixie);
        Recipe { packages: vec!["g++".into()], ..good.clone() }.check().unwrap();
        let usual = good.properties.clone();
        let with = |properties| Recipe { properties, ..good.clone() };
        for (recipe, cause) in [
            (with(Properties { name: "../up".into(), ..usual.clone() }), "`../up`"),
            (with(Properties { name: String::new(), ..usual.clone() }), "cannot name"),
            (Recipe { packages: vec!["--help".into()], ..good.clone() }, "`--help`"),
            (Recipe { mirror: Some("debian.org".into()), ..good.clone() }, "not a URL"),
            (
                with(Properties { groups: vec!["no such".into()], ..usual.clone() }),
                "no group `no such`",
            ),
            (with(Properties { size_gib: 0, ..usual }), "not 0"),
        ] {
            assert!(recipe.check().unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
