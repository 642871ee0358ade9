//! Which releases of Slurm work together, and so which images can be `registered`.

use std::fmt;
use std::process::{Command, Stdio};

/// From this release on, a controller serves three earlier releases instead of two.
const FIRST_TO_SERVE_THREE: SlurmRelease = SlurmRelease::new(24, 11);

/// A release such as 24.11, whose point releases all speak the same protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlurmRelease {
    year: u8,
    month: u8,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SlurmdRefused {
    #[error("its slurmd {slurmd} is newer than the site's slurmctld {controller}")]
    TooNew { slurmd: SlurmRelease, controller: SlurmRelease },
    #[error("its slurmd {slurmd} is too old for the site's slurmctld {controller}")]
    TooOld { slurmd: SlurmRelease, controller: SlurmRelease },
}

impl SlurmRelease {
    pub const fn new(year: u8, month: u8) -> Self {
        Self { year, month }
    }

    pub fn of_version(version: &str) -> Option<Self> {
        let mut numbers = version.trim().split(['.', '-']).map(str::parse);
        Some(Self::new(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    /// The release that Debian packages for a system such as `debian-12`.
    pub fn packaged_in(os: &str) -> Option<Self> {
        match os {
            "debian-12" => Some(Self::new(22, 5)),
            "debian-13" => Some(Self::new(24, 11)),
            _ => None,
        }
    }

    /// Returns `None` if no Slurm answers. Blocks for some seconds if the controller is down.
    pub fn of_controller() -> Option<Self> {
        let mut scontrol = Command::new("scontrol");
        let config = scontrol.args(["show", "config"]).stdin(Stdio::null()).output().ok()?.stdout;
        let config = String::from_utf8_lossy(&config);
        let line = config.lines().find(|line| line.starts_with("SLURM_VERSION "))?;
        Self::of_version(line.split_once('=')?.1)
    }

    pub fn admit(self, slurmd: Self) -> Result<(), SlurmdRefused> {
        let served = if self >= FIRST_TO_SERVE_THREE { 3 } else { 2 };
        match self.ordinal() - slurmd.ordinal() {
            ..0 => Err(SlurmdRefused::TooNew { slurmd, controller: self }),
            behind if behind > served => Err(SlurmdRefused::TooOld { slurmd, controller: self }),
            _ => Ok(()),
        }
    }

    /// 22.05 was its year's only release. Since then each half of a year has had one.
    fn ordinal(self) -> i32 {
        let half_years = i32::from(self.year) * 2 + i32::from(self.month > 6);
        half_years + i32::from(self.year <= 22)
    }
}

impl fmt::Display for SlurmRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.year, self.month)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_admits_its_own_release_and_the_two_or_three_before() {
        let releases =
            ["22.05.8-4+deb12u3", "23.02.7", "23.11.0", "24.05.1", "24.11.5", "25.05.0", "26.11.2"]
                .map(|version| SlurmRelease::of_version(version).unwrap());
        let admitted = releases.map(|controller| {
            let slurmds = releases.iter().filter(|slurmd| controller.admit(**slurmd).is_ok());
            Vec::from_iter(slurmds.map(ToString::to_string)).join(" ")
        });
        let expected = [
            "22.05",
            "22.05 23.02",
            "22.05 23.02 23.11",
            "23.02 23.11 24.05",
            "23.02 23.11 24.05 24.11",
            "23.11 24.05 24.11 25.05",
            "25.05 26.11",
        ];
        assert_eq!(admitted, expected);
    }
}
