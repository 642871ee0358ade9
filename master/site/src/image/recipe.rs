//! What goes into an image.

use std::fmt;
use std::str::FromStr;

use topcluster_model::RunMode;

use super::ImageError;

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
    /// Whether a VM that has run one user's job may run another's.
    pub shared: bool,
    /// Debian packages, beyond what every image has.
    pub packages: Vec<String>,
    /// The guest's disk. Only what is written takes room on the host.
    pub size_gib: u32,
    /// The only archive to use, in place of Debian's own with its updates.
    pub mirror: Option<String>,
}

impl DebianRelease {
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
    /// Debian 13 runs `direct` because Slurm refuses a `slurmd` newer than its controller.
    pub fn debian(release: DebianRelease) -> Self {
        Self {
            name: release.to_string(),
            release,
            mode: match release {
                DebianRelease::Bookworm => RunMode::Registered,
                DebianRelease::Trixie => RunMode::Direct,
            },
            shared: false,
            packages: Vec::new(),
            size_gib: 8,
            mirror: None,
        }
    }

    pub(super) fn check(&self) -> Result<(), ImageError> {
        if !is_name(&self.name, "-._") {
            return Err(bad(format!(
                "`{}` cannot name an image: use up to 100 letters, digits, `-`, `.` and `_`, \
                 beginning with a letter or digit",
                self.name
            )));
        }
        if let Some(package) = self.packages.iter().find(|package| !is_name(package, "-.+")) {
            return Err(bad(format!("`{package}` is not the name of a Debian package")));
        }
        if !SIZES_GIB.contains(&self.size_gib) {
            let (least, most) = SIZES_GIB.into_inner();
            return Err(bad(format!("a disk has {least} to {most} GiB, not {}", self.size_gib)));
        }
        match &self.mirror {
            Some(mirror) if !mirror.contains("://") || mirror.contains(char::is_whitespace) => {
                Err(bad(format!("the mirror `{mirror}` is not a URL")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn all_packages(&self) -> Vec<&str> {
        let mut packages = vec!["ca-certificates", "iproute2", "kmod", "netbase", "procps"];
        if self.mode == RunMode::Registered {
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
        assert!(Recipe::debian(DebianRelease::Bookworm).all_packages().contains(&"slurmd"));
        assert!(!Recipe::debian(DebianRelease::Trixie).all_packages().contains(&"slurmd"));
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
            (Recipe { size_gib: 0, ..good }, "not 0"),
        ] {
            assert!(recipe.check().unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
