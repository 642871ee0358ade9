//! The options of `sbatch`. All are listed, because it takes any unambiguous abbreviation, and
//! one must not reach it under a name that we have not recognised.

use crate::error::{ReadError, Result, excerpt};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    Interpret,
    /// To the placeholder.
    Pass,
    /// The same, but another scheduler can do without it.
    Advise,
    /// The same, and it concerns something that a VM cannot be given.
    BareMetal,
    /// It changes only what `sbatch` prints.
    Skip,
    Ignore(&'static str),
    Refuse(&'static str),
}

/// A name ends in `=` if a value must follow, and may have its letter and a colon in front.
const OPTIONS: &[(Treatment, &str)] = &[
    (
        Treatment::Interpret,
        "A:account= a:array= D:chdir= workdir= c:cpus-per-task= d:dependency= e:error= x:exclude= \
         exclusive export= H:hold i:input= J:job-name= mem= mem-per-cpu= no-requeue w:nodelist= \
         N:nodes= n:ntasks= ntasks-per-node= tasks-per-node= open-mode= o:output= p:partition= \
         requeue signal= t:time=",
    ),
    (
        Treatment::Pass,
        "batch= b:begin= cluster-constraint= C:constraint= contiguous S:core-spec= \
         cores-per-socket= cpu-freq= deadline= delay-boot= m:distribution= B:extra-node-info= \
         extra= hint= L:licenses= mcs-label= mincpus= k:no-kill ntasks-per-core= \
         ntasks-per-socket= s:oversubscribe power= prefer= q:qos= reboot reservation= \
         sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min= tmp= \
         use-min-nodes wait-all-nodes=",
    ),
    (
        Treatment::Advise,
        "acctg-freq= comment= mail-type= mail-user= nice priority= profile= wckey=",
    ),
    (
        Treatment::BareMetal,
        "bb= cpus-per-gpu= gpu-bind= gpu-freq= G:gpus= gpus-per-node= gpus-per-socket= \
         gpus-per-task= gres= gres-flags= mem-bind= mem-per-gpu= network= O:overcommit \
         tres-bind= tres-per-task=",
    ),
    (Treatment::Skip, "ignore-pbs parsable Q:quiet v:verbose"),
    (Treatment::Ignore("use `submit --wait`"), "W:wait"),
    (Treatment::Ignore("a job whose dependency fails always ends"), "kill-on-invalid-dep="),
    (
        Treatment::Ignore("begin the script with #!/bin/bash -l for a login's variables"),
        "get-user-env",
    ),
    (Treatment::Ignore("set limits with ulimit in the script"), "propagate"),
    (Treatment::Refuse("a job runs as its submitter"), "gid= uid="),
    (Treatment::Refuse("a job runs at the site to which it is submitted"), "M:clusters= cluster="),
    (Treatment::Refuse("name a system with --os"), "container= container-id="),
    (Treatment::Refuse("the master cannot read your files"), "bbf= export-file= F:nodefile="),
    (Treatment::Refuse("give --ntasks"), "ntasks-per-gpu="),
    (
        Treatment::Refuse("the script would not run"),
        "external h:help test-only usage V:version wrap=",
    ),
];

#[derive(Clone, Copy)]
pub(super) struct Known {
    pub(super) name: &'static str,
    letter: &'static str,
    pub(super) needs_value: bool,
    pub(super) treatment: Treatment,
}

fn all() -> impl Iterator<Item = Known> {
    OPTIONS.iter().flat_map(|(treatment, entries)| {
        entries.split_whitespace().map(|entry| {
            let (letter, rest) = entry.split_once(':').unwrap_or(("", entry));
            let (name, needs_value) = (rest.trim_end_matches('='), rest.ends_with('='));
            Known { name, letter, needs_value, treatment: *treatment }
        })
    })
}

pub(super) fn by_letter(letter: char) -> Option<Known> {
    all().find(|known| known.letter.starts_with(letter))
}

/// Nothing for an option that only a plugin or a later Slurm could know.
pub(super) fn by_name(line: u32, name: &str) -> Result<Option<Known>> {
    let begun: Vec<_> = all().filter(|known| known.name.starts_with(name)).collect();
    match (begun.iter().find(|known| known.name == name), &begun[..]) {
        (Some(known), _) | (None, [known]) => Ok(Some(*known)),
        (None, []) => Ok(None),
        (None, [one, other, ..]) => {
            let (name, one, other) = (excerpt(name), one.name, other.name);
            Err(ReadError::unusable(line, format!("--{name} could mean --{one} or --{other}")))
        }
    }
}

pub(super) fn nearest(name: &str) -> Option<&'static str> {
    let name = excerpt(name).to_lowercase().replace('_', "-");
    let distances = all().map(|known| (strsim::damerau_levenshtein(&name, known.name), known.name));
    distances.min().filter(|(distance, _)| *distance <= 2).map(|(_, name)| name)
}
