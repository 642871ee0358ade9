//! What a log does not say: the site, what jobs need, and what things cost.

mod rules;
mod sections;
mod sweep;
mod values;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytes;
use itertools::Itertools;
pub(crate) use rules::Rule;
pub(crate) use sections::{Application, Cache, Catalogue, Costs, Draw, Failures, HostGroup, Jobs};
pub use sections::{MAX_CORES, MAX_HOSTS};
pub(crate) use sections::{Resize, Vms};
use serde::Deserialize;
pub use sweep::Setting;
use sweep::Sweep;
use toml::Spanned;
pub(crate) use values::{Count, Within};

use crate::error::{ReplayError, ScenarioError, hint};
use crate::model::{Discipline, Model};

pub const MAX_SEEDS: u32 = 1000;
const MAX_SWEEP_POINTS: usize = 1000;
const MAX_RULES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Scenario {
    pub(crate) description: String,
    models: Vec<Model>,
    pub(crate) queue: Discipline,
    first_seed: u32,
    pub(crate) seeds: Option<Count<MAX_SEEDS>>,
    pub(crate) hosts: Vec<HostGroup>,
    pub(crate) jobs: Jobs,
    pub(crate) rules: Vec<Spanned<Rule>>,
    pub(crate) applications: Vec<Application>,
    pub(crate) catalogue: Option<Catalogue>,
    pub(crate) vms: Vms,
    pub(crate) costs: Costs,
    pub(crate) cache: Cache,
    pub(crate) failures: Failures,
    sweep: Option<Spanned<Sweep>>,
    /// Rules are checked against a log, long after the file was read.
    #[serde(skip)]
    pub(crate) source: Source,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    file: PathBuf,
    line_ends: Vec<usize>,
}

impl Source {
    pub(crate) fn line(&self, span: Range<usize>) -> usize {
        self.line_ends.partition_point(|end| *end < span.start) + 1
    }

    pub(crate) fn error(&self, span: Range<usize>, cause: ScenarioError) -> ReplayError {
        ReplayError::Scenario { file: self.file.clone(), line: self.line(span), cause }
    }
}

/// Command-line options that override a scenario.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub models: Vec<Model>,
    pub queue: Option<Discipline>,
    /// The first seed. Without `seeds`, it is the only one.
    pub seed: Option<u32>,
    pub seeds: Option<u32>,
    pub first_jobs: Option<u32>,
    /// Adds the `resumable` model, with this in the place of `jobs.resumable_from` if it is given.
    pub resumable: Option<Option<Duration>>,
}

impl Scenario {
    /// Replaces the scenario's hosts with equal hosts, and a smaller one for the remaining cores.
    /// The systems that jobs ask for are spread evenly over them, each with what it had preinstalled.
    pub fn on_cores(mut self, cores: u32, cores_per_host: u32) -> Self {
        let cores_per_host = cores_per_host.max(1);
        let mut systems: Vec<String> = self.asked_systems().map(Into::into).collect();
        systems.extend(systems.is_empty().then(|| "linux".into()));
        let (hosts, kinds) = (cores / cores_per_host, systems.len() as u32);
        let whole = (0..kinds).map(|kind| ((hosts + kinds - 1 - kind) / kinds, cores_per_host));
        let groups = whole.chain([(1, cores % cores_per_host)]).zip(systems.iter().cycle());
        let groups = groups.filter(|((count, cores), _)| count * cores > 0);
        let groups = groups.map(|((count, cores), os)| HostGroup {
            count: Count(count),
            cores: Count(cores),
            os: os.clone(),
            installs: true,
            images: None,
            preinstalled: (self.hosts.iter().filter(|group| group.os == *os))
                .flat_map(|group| group.preinstalled.clone())
                .collect(),
        });
        self.hosts = groups.collect();
        self
    }

    pub fn load(file: &Path) -> Result<Self, ReplayError> {
        let mut bytes = Vec::new();
        let read = |opened: File| DecodeReaderBytes::new(opened).take(MAX_FILE_BYTES + 1);
        let size = File::open(file).and_then(|opened| read(opened).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        let source = Source { file: file.into(), line_ends };
        let invalid = |span, cause| source.error(span, cause);
        if size.map_err(ReplayError::unreadable(file))? as u64 > MAX_FILE_BYTES {
            return Err(invalid(0..0, ScenarioError::TooLarge(MAX_FILE_BYTES >> 20)));
        }
        let scenario: Self = toml::from_str(&text).map_err(|error| {
            invalid(error.span().unwrap_or_default(), ScenarioError::Toml(error.into()))
        })?;
        let checked = scenario.check().and_then(|()| scenario.check_names());
        checked.map_err(|(span, cause)| invalid(span, cause))?;
        Ok(Self { source, ..scenario })
    }

    /// Checks the rules that involve more than one value.
    fn check(&self) -> Result<(), (Range<usize>, ScenarioError)> {
        let hosts = self.hosts.iter().map(|group| u64::from(group.count.0)).sum::<u64>();
        if hosts > MAX_HOSTS.into() {
            return Err((0..0, ScenarioError::TooManyHosts { hosts, most: MAX_HOSTS }));
        }
        let mut names = BTreeSet::new();
        for Application { name, preinstalled, .. } in &self.applications {
            if !names.insert(name.get_ref()) {
                return Err((name.span(), ScenarioError::RepeatedApplication(name.to_string())));
            }
            if let Some(host) = preinstalled.iter().find(|host| u64::from(*host.get_ref()) >= hosts)
            {
                let cause = ScenarioError::NoSuchHost { host: *host.get_ref(), hosts };
                return Err((host.span(), cause));
            }
        }
        if let Some(Catalogue { smallest_mib, largest_mib, .. }) = &self.catalogue
            && largest_mib.get_ref().0 < smallest_mib.0
        {
            return Err((largest_mib.span(), ScenarioError::SizesReversed));
        }
        if let (Some(share), Some(_)) =
            (&self.cache.room_on_host_share, self.cache.room_on_host_mib)
        {
            return Err((share.span(), ScenarioError::RoomGivenTwice));
        }
        if let Some(every) = &self.failures.host_every
            && **every.get_ref() <= self.failures.repair.max(Duration::from_secs(60))
        {
            return Err((every.span(), ScenarioError::FailuresTooFrequent));
        }
        match &self.sweep {
            Some(sweep) if sweep.get_ref().points() > MAX_SWEEP_POINTS => {
                Err((sweep.span(), ScenarioError::SweepTooLarge(MAX_SWEEP_POINTS)))
            }
            _ => Ok(()),
        }
    }

    /// A misspelt system would pass for one that only VMs have, and so decide the result.
    fn check_names(&self) -> Result<(), (Range<usize>, ScenarioError)> {
        if let Some(rule) = self.rules.get(MAX_RULES) {
            return Err((rule.span(), ScenarioError::TooManyRules(MAX_RULES)));
        }
        let is_empty = |rule: &Rule| rule.os.is_none() && rule.application.is_none();
        if let Some(rule) = self.rules.iter().find(|rule| is_empty(rule.get_ref())) {
            return Err((rule.span(), ScenarioError::EmptyRule));
        }
        let rules = self.rules.iter().map(Spanned::get_ref);
        let known = self.applications.iter().map(|it| it.name.get_ref().as_str()).collect();
        let named = rules.clone().flat_map(|rule| &rule.application);
        let named = named.chain(self.hosts.iter().flat_map(|group| &group.preinstalled));
        if let Some((span, name, hint)) = first_unknown(named, &known) {
            return Err((span, ScenarioError::UnknownApplication { name, hint }));
        }
        let known = self.offered_systems().chain(self.jobs.systems.keys().map(String::as_str));
        match first_unknown(rules.flat_map(|rule| &rule.os), &known.collect()) {
            Some((span, name, hint)) if self.has_hosts() => {
                Err((span, ScenarioError::UnknownSystem { name, hint }))
            }
            _ => Ok(()),
        }
    }

    pub fn with(mut self, overrides: Overrides) -> Self {
        let Overrides { models, queue, seed, seeds, first_jobs, resumable } = overrides;
        if !models.is_empty() {
            self.models = models;
        }
        if let Some(from) = resumable {
            self.models = [self.models(), vec![Model::Hybrid, Model::Resumable]].concat();
            self.jobs.resumable_from = from.unwrap_or(self.jobs.resumable_from);
        }
        self.queue = queue.unwrap_or(self.queue);
        self.first_seed = seed.unwrap_or(self.first_seed);
        self.seeds = seeds.or(seed.map(|_| 1)).map(Count).or(self.seeds);
        self.jobs.first = first_jobs.map(Count).or(self.jobs.first);
        self
    }

    pub fn has_hosts(&self) -> bool {
        !self.hosts.is_empty()
    }

    pub(crate) fn models(&self) -> Vec<Model> {
        let models: Vec<_> = self.models.iter().copied().unique().collect();
        if models.is_empty() { Model::USUAL.into() } else { models }
    }

    pub(crate) fn seeds(&self) -> Vec<u32> {
        let count = self.seeds.map_or(1, |count| count.0.max(1));
        (0..count).map(|offset| self.first_seed.wrapping_add(offset)).collect()
    }

    pub(crate) fn settings(&self) -> Vec<Setting> {
        self.sweep.as_ref().map(|sweep| sweep.get_ref().settings()).unwrap_or_default()
    }

    /// Each host's group, in the order of their numbers.
    pub(crate) fn each_host(&self) -> impl Iterator<Item = &HostGroup> {
        self.hosts.iter().flat_map(|group| std::iter::repeat_n(group, group.count.0 as usize))
    }

    pub(crate) fn cores(&self) -> u64 {
        self.each_host().map(|group| u64::from(group.cores.0)).sum()
    }

    /// Every operating system that a host runs or has an image of, or that a job asks for.
    pub(crate) fn systems(&self) -> BTreeSet<&str> {
        self.offered_systems().chain(self.asked_systems()).collect()
    }

    fn offered_systems(&self) -> impl Iterator<Item = &str> {
        let of_images = self.hosts.iter().flat_map(|group| group.images.iter().flatten());
        self.hosts.iter().map(|group| &group.os).chain(of_images).map(String::as_str)
    }

    /// Those that are drawn come first.
    pub(crate) fn asked_systems(&self) -> impl Iterator<Item = &str> {
        let of_rules = self.rules.iter().filter_map(|rule| rule.get_ref().system());
        self.jobs.systems.keys().map(String::as_str).chain(of_rules).unique()
    }

    /// The weight of an application that has none. Where rules hand them out, other jobs draw none.
    pub(crate) fn usual_weight(&self) -> f64 {
        if self.rules.iter().any(|rule| rule.get_ref().package().is_some()) { 0.0 } else { 1.0 }
    }
}

/// The name with its place and a hint. An empty name stands for none.
fn first_unknown<'a>(
    mut names: impl Iterator<Item = &'a Spanned<String>>,
    known: &BTreeSet<&str>,
) -> Option<(Range<usize>, String, String)> {
    let name =
        names.find(|it| !it.get_ref().is_empty() && !known.contains(it.get_ref().as_str()))?;
    Some((name.span(), name.get_ref().clone(), hint(name.get_ref(), known.iter().copied())))
}
