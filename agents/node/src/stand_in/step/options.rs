//! The options that a step inside the VMs can follow. Any other is refused.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser};

use topcluster_model::hostlist;

use crate::steps::Environment;

/// These concern only Slurm's books, or how it shares out a host that the VM has to itself.
const IGNORED_FLAGS: [(&str, Option<char>); 7] = [
    // `-K1` is read as two flags.
    ("one", Some('1')),
    ("exact", None),
    ("exclusive", None),
    ("whole", None),
    ("unbuffered", Some('u')),
    ("quiet", Some('Q')),
    ("verbose", Some('v')),
];
const IGNORED_VALUES: [(&str, Option<char>); 9] = [
    ("job-name", Some('J')),
    ("wait", Some('W')),
    ("mem", None),
    ("mem-per-cpu", None),
    ("cpu-bind", None),
    ("cpu_bind", None),
    ("mem-bind", None),
    ("hint", None),
    ("threads-per-core", None),
];

/// The job's variables that stand for an option, of which the last one wins.
const DEFAULTS: [(&str, &str); 10] = [
    ("SLURM_DISTRIBUTION", "--distribution="),
    ("SLURM_EXPORT_ENV", "--export="),
    ("SRUN_EXPORT_ENV", "--export="),
    ("SLURM_KILL_BAD_EXIT", "--kill-on-bad-exit="),
    ("SLURM_LABELIO", "--label"),
    ("SLURM_OPEN_MODE", "--open-mode="),
    ("SLURM_OVERCOMMIT", "--overcommit"),
    ("SRUN_ERROR", "--error="),
    ("SRUN_INPUT", "--input="),
    ("SRUN_OUTPUT", "--output="),
];

/// Under another name, clap takes the list for one value.
type Hosts = Vec<String>;

/// Starts tasks in the VMs of a resumable job.
#[derive(Default, Parser)]
#[command(name = "srun", no_binary_name = true, infer_long_args = true, args_override_self = true)]
pub(super) struct Options {
    #[arg(short = 'n', long)]
    pub(super) ntasks: Option<NonZeroU32>,
    #[arg(short = 'N', long, value_parser = least_and_most)]
    pub(super) nodes: Option<[NonZeroU32; 2]>,
    #[arg(long, alias = "tasks-per-node")]
    pub(super) ntasks_per_node: Option<NonZeroU32>,
    #[arg(short, long)]
    pub(super) cpus_per_task: Option<NonZeroU32>,
    #[arg(short = 'w', long, value_parser = hostlist::expand, default_value = "")]
    pub(super) nodelist: Hosts,
    #[arg(short = 'x', long, value_parser = hostlist::expand, default_value = "")]
    pub(super) exclude: Hosts,
    #[arg(short, long, default_value_t = 0)]
    pub(super) relative: usize,
    #[arg(short = 'm', long, default_value = "block", value_parser = is_cyclic, action = ArgAction::Set)]
    pub(super) distribution: bool,
    #[arg(long)]
    pub(super) overlap: bool,
    #[arg(short = 'O', long)]
    pub(super) overcommit: bool,
    #[arg(short, long)]
    pub(super) label: bool,
    #[arg(short = 'K', long, num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    kill_on_bad_exit: Option<u8>,
    /// The second half of `-K0`.
    #[arg(short = '0', hide = true)]
    spares: bool,
    #[arg(long, value_parser = ["none", "pmi2"])]
    pub(super) mpi: Option<String>,
    #[arg(long, value_delimiter = ',', action = ArgAction::Set)]
    pub(super) export: Vec<String>,
    #[arg(short = 'D', long)]
    pub(super) chdir: Option<PathBuf>,
    #[arg(short, long)]
    pub(super) output: Option<String>,
    #[arg(short, long)]
    pub(super) error: Option<String>,
    #[arg(long, value_parser = ["append", "truncate", "a", "t"])]
    open_mode: Option<String>,
    #[arg(short, long, value_parser = ["all", "none"])]
    pub(super) input: Option<String>,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub(super) words: Vec<OsString>,
}

/// Starts tasks in the VMs of a resumable job.
#[derive(Parser)]
#[command(name = "pbsdsh", no_binary_name = true)]
pub(super) struct PbsOptions {
    #[arg(short)]
    pub(super) copies: Option<usize>,
    #[arg(short, conflicts_with = "copies")]
    pub(super) node: Option<usize>,
    #[arg(short)]
    verbose: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub(super) words: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadOption {
    #[error("in a resumable job, steps run inside its VMs, and cannot have {0}")]
    Unsupported(String),
    #[error("{}", .0.render().to_string().trim_start_matches("error: ").trim_end())]
    Invalid(clap::Error),
}

impl From<clap::Error> for BadOption {
    fn from(error: clap::Error) -> Self {
        match error.kind() {
            ErrorKind::DisplayHelp => error.exit(),
            ErrorKind::UnknownArgument => Self::Unsupported(
                error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default(),
            ),
            _ => Self::Invalid(error),
        }
    }
}

fn least_and_most(range: &str) -> Result<[NonZeroU32; 2], std::num::ParseIntError> {
    let (least, most) = range.split_once('-').unwrap_or((range, range));
    Ok([least.parse()?, most.parse()?])
}

/// What follows a colon concerns sockets and cores.
fn is_cyclic(distribution: &str) -> Result<bool, &'static str> {
    match distribution.split([':', ',']).next() {
        Some("block" | "*") => Ok(false),
        Some("cyclic") => Ok(true),
        _ => Err("in a resumable job it is block or cyclic"),
    }
}

impl Options {
    /// As under Slurm, the job's variables stand in for the options that are left out.
    pub(super) fn read(words: Vec<OsString>, environment: &Environment) -> Result<Self, BadOption> {
        let hidden =
            |(name, short): (&'static str, _)| Arg::new(name).long(name).short(short).hide(true);
        let flags = IGNORED_FLAGS.map(|it| hidden(it).action(ArgAction::Count));
        let parser = Self::command().args(flags).args(IGNORED_VALUES.map(hidden));
        let defaults = DEFAULTS.iter().filter_map(|(name, option)| {
            let value = environment.get(OsStr::new(name)).filter(|value| !value.is_empty())?;
            match option.ends_with('=') {
                true => Some(OsString::from_iter([option.as_ref(), &**value])),
                false => (value != "0").then(|| option.into()),
            }
        });
        let words = defaults.chain(words);
        let mut options = Self::from_arg_matches(&parser.try_get_matches_from(words)?)?;
        if options.words.iter().any(|word| word == ":") {
            return Err(BadOption::Unsupported("several programs".into()));
        }
        let number = |name: &str| environment.get(OsStr::new(name))?.to_str()?.parse().ok();
        if options.ntasks_per_node.is_none() {
            options.ntasks_per_node =
                number("SLURM_NTASKS_PER_NODE").filter(|_| options.ntasks.is_none());
            let is_whole_job = options.nodes.is_none() || options.ntasks_per_node.is_none();
            options.ntasks = options.ntasks.or(number("SLURM_NTASKS").filter(|_| is_whole_job));
        }
        let of_job = number("SRUN_CPUS_PER_TASK").or(number("SLURM_CPUS_PER_TASK"));
        options.cpus_per_task = options.cpus_per_task.or(of_job);
        // A task's own step would wait for ever for the cores that the task has.
        options.overlap |= ["SLURM_OVERLAP", "SLURM_STEP_ID"]
            .iter()
            .any(|it| environment.contains_key(OsStr::new(it)));
        Ok(options)
    }

    pub(super) fn kills_on_bad_exit(&self) -> bool {
        self.kill_on_bad_exit.is_some_and(|it| it != 0) && !self.spares
    }

    pub(super) fn appends(&self) -> bool {
        self.open_mode.as_ref().is_some_and(|mode| mode.starts_with('a'))
    }

    pub(super) fn for_pbsdsh(words: Vec<OsString>) -> Self {
        Self { words, mpi: Some("none".into()), input: Some("none".into()), ..Self::default() }
    }

    /// The variables that `--export` leaves to the tasks.
    pub(super) fn exported(&self, mut environment: Environment) -> Environment {
        let is_named = |name: &str| self.export.iter().any(|it| it == name);
        if !self.export.is_empty() && !is_named("ALL") {
            let is_ours =
                |name: &str| ["SLURM", "TOPCLUSTER_"].iter().any(|it| name.starts_with(it));
            environment
                .retain(|name, _| name.to_str().is_some_and(|it| is_ours(it) || is_named(it)));
        }
        let given = self.export.iter().filter_map(|it| it.split_once('='));
        environment.extend(given.map(|(name, value)| (name.into(), value.into())));
        environment
    }
}
