//! Resource limits: the allocation's, with the submitter's on top as the site allows.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use topcluster_model::setup::Script;
use topcluster_protocol::allocation::{Allocation, Limit};

use crate::error::{Cannot, Doing};

/// The resources that Slurm knows, by Slurm's names.
const RESOURCES: [(&str, Resource); 10] = [
    ("AS", Resource::RLIMIT_AS),
    ("CORE", Resource::RLIMIT_CORE),
    ("CPU", Resource::RLIMIT_CPU),
    ("DATA", Resource::RLIMIT_DATA),
    ("FSIZE", Resource::RLIMIT_FSIZE),
    ("MEMLOCK", Resource::RLIMIT_MEMLOCK),
    ("NOFILE", Resource::RLIMIT_NOFILE),
    ("NPROC", Resource::RLIMIT_NPROC),
    ("RSS", Resource::RLIMIT_RSS),
    ("STACK", Resource::RLIMIT_STACK),
];
/// The kernel's default for `fs.nr_open`, above which it refuses a limit on open files.
const MOST_FILES: u64 = 1 << 20;

pub fn own_limits() -> Vec<Limit> {
    let read = |(name, resource): (&str, Resource)| {
        let (soft, hard) = getrlimit(resource).ok()?;
        Some(Limit { name: name.into(), soft, hard })
    };
    RESOURCES.into_iter().filter_map(read).collect()
}

pub(crate) fn raise_file_limit() -> Result<(), Cannot> {
    getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
        .doing("raise the limit on open files")
}

/// A guest's root calls this so that its children can take on any host's limits. It only makes
/// system calls, and may run between `fork` and `exec`.
pub(crate) fn lift_hard_limits() -> nix::Result<()> {
    RESOURCES.into_iter().try_for_each(|(_, resource)| {
        let most = if resource == Resource::RLIMIT_NOFILE { MOST_FILES } else { u64::MAX };
        let (soft, hard) = getrlimit(resource)?;
        setrlimit(resource, soft, hard.max(most))
    })
}

/// The limits of a job's commands. The runner keeps its own, so that it cannot starve.
#[derive(Clone)]
pub(crate) struct Limits(Vec<(Resource, u64, u64)>);

impl Limits {
    pub(crate) fn of(allocation: &Allocation, script: Option<&Script>) -> Self {
        let submitters = |name: &String| {
            let script = script?;
            let propagated = script.propagated.as_ref().unwrap_or(&allocation.rules.propagated);
            let is_propagated = propagated.iter().any(|it| it == name || it == "ALL");
            script.limits.get(name).copied().filter(|_| is_propagated)
        };
        let within_reach = |limit: &Limit| {
            let (_, resource) = RESOURCES.into_iter().find(|(name, _)| *name == limit.name)?;
            let hard = limit.hard.min(getrlimit(resource).ok()?.1);
            Some((resource, submitters(&limit.name).unwrap_or(limit.soft).min(hard), hard))
        };
        Self(allocation.limits.iter().filter_map(within_reach).collect())
    }

    /// Another process's limits, as far as this one can reach them.
    pub(crate) fn like(limits: &[Limit]) -> Self {
        Self::of(&Allocation { limits: limits.into(), ..Allocation::default() }, None)
    }

    /// It only makes system calls, and may run between `fork` and `exec`.
    pub(crate) fn impose(&self) -> nix::Result<()> {
        self.0.iter().try_for_each(|&(which, soft, hard)| setrlimit(which, soft, hard))
    }

    pub(crate) fn impose_on(&self, command: &mut Command) {
        let limits = self.clone();
        // SAFETY: `impose` makes system calls only, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(limits.impose()?)) };
    }
}
