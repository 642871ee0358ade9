//! What goes into an image.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use nix::unistd::Group;
use topcluster_model::RunMode;
use topcluster_relay::SlurmRelease;

use super::{ImageError, mom};

const SIZES_GIB: std::ops::RangeInclusive<u32> = 1..=4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebianRelease {
    Bookworm,
    Trixie,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub name: String,
    pub release: DebianRelease,
    pub mode: RunMode,
    /// The site's slurmctld, if it is known, which a `registered` image must be able to join.
    pub controller: Option<SlurmRelease>,
    /// Whether a VM that has run one user's job may run another's.
    pub shared: bool,
    /// If there are any, only their members' jobs get the image.
    pub groups: Vec<String>,
    /// Debian packages, beyond what every image has.
    pub packages: Vec<String>,
    /// The guest's disk. Only what is written takes room on the host.
    pub size_gib: u32,
    /// The only archive to use, in place of Debian's own with its updates.
    pub mirror: Option<String>,
    /// The site's OpenPBS, whose MoM a `registered` image then has in place of Slurm.
    pub pbs: Option<PathBuf>,
}

impl DebianRelease {
    /// Whether its own `slurmd` can join a controller.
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

/// The name by which jobs ask for it.
impl fmt::Display for DebianRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bookworm => "debian-12",
            Self::Trixie => "debian-13",
        })
    }
}

impl FromStr for DebianRelease {
    type Err = ImageError;

    fn from_str(text: &str) -> Result<Self, ImageError> {
        [Self::Bookworm, Self::Trixie]
            .into_iter()
            .find(|release| release.to_string() == text)
            .ok_or_else(|| bad(format!("cannot build `{text}`: choose debian-12 or debian-13")))
    }
}

impl Recipe {
    /// A `direct` image with nothing added.
    pub fn debian(release: DebianRelease) -> Self {
        Self {
            name: release.to_string(),
            release,
            mode: RunMode::Direct,
            controller: None,
            shared: false,
            groups: Vec::new(),
            packages: Vec::new(),
            size_gib: 8,
            mirror: None,
            pbs: None,
        }
    }

    pub(super) fn check(&self) -> Result<(), ImageError> {
        check_terms(&self.name, self.size_gib, &self.groups)?;
        if let Some(package) = self.packages.iter().find(|package| !is_name(package, "-.+")) {
            return Err(bad(format!("`{package}` is not the name of a Debian package")));
        }
        self.mom().map(mom::check).transpose()?;
        match &self.mirror {
            Some(mirror) if !mirror.contains("://") || mirror.contains(char::is_whitespace) => {
                Err(bad(format!("the mirror `{mirror}` is not a URL")))
            }
            _ => Ok(()),
        }
    }

    /// Only the installed package tells, since a site's mirror may have a Slurm of its own.
    pub(super) fn check_slurmd(&self, version: &str) -> Result<(), ImageError> {
        let releases = self.controller.zip(SlurmRelease::of_version(version));
        releases.map_or(Ok(()), |(controller, slurmd)| controller.admit(slurmd)).map_err(|cause| {
            bad(format!(
                "{} cannot be `registered`: {cause}. Use `--mode direct`, or a `--mirror` that has \
                 the site's Slurm",
                self.release
            ))
        })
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

/// What built and imported images have in common.
pub(super) fn check_terms(name: &str, size_gib: u32, groups: &[String]) -> Result<(), ImageError> {
    check_name(name, "an image (`--name`)")?;
    if !SIZES_GIB.contains(&size_gib) {
        let (least, most) = SIZES_GIB.into_inner();
        return Err(bad(format!("a disk has {least} to {most} GiB, not {size_gib}")));
    }
    match groups.iter().find(|group| matches!(Group::from_name(group), Ok(None))) {
        Some(group) => Err(bad(format!("this machine knows no group `{group}`"))),
        None => Ok(()),
    }
}

pub(super) fn check_name(name: &str, what: &str) -> Result<(), ImageError> {
    if is_name(name, "-._") {
        return Ok(());
    }
    Err(bad(format!(
        "`{name}` cannot name {what}: use up to 100 letters, digits, `-`, `.` and `_`, \
         beginning with a letter or digit"
    )))
}

fn is_name(text: &str, punctuation: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn bad(reason: String) -> ImageError {
    ImageError::BadRecipe { reason }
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
        for (recipe, cause) in [
            (Recipe { name: "../up".into(), ..good.clone() }, "`../up`"),
            (Recipe { name: String::new(), ..good.clone() }, "cannot name"),
            (Recipe { packages: vec!["--help".into()], ..good.clone() }, "`--help`"),
            (Recipe { mirror: Some("debian.org".into()), ..good.clone() }, "not a URL"),
            (Recipe { groups: vec!["no such".into()], ..good.clone() }, "no group `no such`"),
            (Recipe { size_gib: 0, ..good }, "not 0"),
        ] {
            assert!(recipe.check().unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
