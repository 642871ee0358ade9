//! A row of the tables, and the ways in which it is run.

use topcluster_integration_tests::{host_os, other_os};

#[derive(Clone, Copy)]
pub(super) struct Case {
    /// Also the name of its directory.
    pub(super) name: &'static str,
    /// Whether it is part of the default suite.
    pub(super) is_short: bool,
    /// The submitter's commands in an empty directory, before the submission.
    pub(super) before: &'static str,
    /// What follows `#SBATCH`.
    pub(super) options: &'static str,
    /// For bash. What it finds out, it writes to its output or to files.
    pub(super) script: &'static str,
    /// The submitter's commands once the script has made the file `ready`. `$id` is Slurm's, and
    /// `cancel` is `scancel` or our own.
    pub(super) meanwhile: &'static str,
    /// Whether it must wait to be released.
    pub(super) is_held: bool,
    /// Further keys of `scontrol show job` that must be the same.
    pub(super) compares: &'static str,
    /// Text that the run under `sbatch` must show, so that the case cannot pass by doing nothing.
    pub(super) shows: &'static [&'static str],
    pub(super) works: Works,
    /// Whether its layout would depend on what else runs.
    pub(super) needs_idle_hosts: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Works {
    Everywhere,
    /// In a VM it is refused with these words.
    OnBareMetal(&'static str),
    /// Our `submit` refuses it with these words.
    Nowhere(&'static str),
}

/// The defaults for a row.
pub(super) const CASE: Case = Case {
    name: "",
    is_short: false,
    before: "",
    options: "",
    script: "",
    meanwhile: "",
    is_held: false,
    compares: "",
    shows: &["JobState=COMPLETED"],
    works: Works::Everywhere,
    needs_idle_hosts: false,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Sbatch,
    BareMetal,
    Direct,
    Registered,
    /// By `sbatch --os`, as the next is.
    PluginBareMetal,
    PluginVm,
}

impl Way {
    /// It prints a job's id, alone or in JSON.
    pub(super) fn submit_command(self) -> String {
        let in_vm = |os| format!("topcluster submit --json --node-kind virtual --os {os}");
        match self {
            Self::Sbatch => "sbatch --parsable".into(),
            Self::BareMetal => "topcluster submit --json".into(),
            Self::Direct => in_vm(other_os()),
            Self::Registered => in_vm(host_os()),
            Self::PluginBareMetal => format!("sbatch --parsable --os {}", host_os()),
            Self::PluginVm => format!("sbatch --parsable --os {}", other_os()),
        }
    }

    pub(super) fn is_vm(self) -> bool {
        matches!(self, Self::Direct | Self::Registered | Self::PluginVm)
    }

    /// Whether the job is Slurm's own, and not a placeholder's.
    pub(super) fn is_sbatch(self) -> bool {
        matches!(self, Self::Sbatch | Self::PluginBareMetal | Self::PluginVm)
    }
}

impl Case {
    pub(super) fn runs(&self, way: Way) -> bool {
        !matches!(self.works, Works::Nowhere(_)) || !way.is_sbatch()
    }

    /// The words with which it must be refused, if it must.
    pub(super) fn refusal(&self, way: Way) -> Option<&'static str> {
        match self.works {
            // Slurm itself serves all else that a placeholder could not ask for.
            _ if way.is_sbatch()
                && !["--gpus", "--gres"].iter().any(|it| self.options.contains(it)) =>
            {
                None
            }
            Works::OnBareMetal(words) if way.is_vm() => Some(words),
            Works::Nowhere(words) => Some(words),
            _ => None,
        }
    }

    /// Every script first notes its variables.
    pub(super) fn text(&self) -> String {
        let Self { options, script, .. } = self;
        let header =
            if options.is_empty() { String::new() } else { format!("#SBATCH {options}\n") };
        let note = "/usr/bin/env | /bin/grep -aE '^(SLURM|ENVIRONMENT=|PBS_)' >.variables";
        format!("#!/bin/bash\n{header}{note}\n{script}\n")
    }
}
