//! What a log does not say: the site, what jobs need, and what things cost.

mod sections;
mod sweep;
mod values;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytes;
use itertools::Itertools;
pub(crate) use sections::{Application, Cache, Catalogue, Costs, Draw, Failures, HostGroup, Jobs};
pub use sections::{MAX_CORES, MAX_HOSTS};
pub(crate) use sections::{Resize, Vms};
use serde::Deserialize;
pub use sweep::Setting;
use sweep::Sweep;
use toml::Spanned;
pub(crate) use values::{Count, Within};

use crate::error::{ReplayError, ScenarioError};
use crate::model::{Discipline, Model};

pub const MAX_SEEDS: u32 = 1000;
const MAX_SWEEP_POINTS: usize = 1000;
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
    pub(crate) applications: Vec<Application>,
    pub(crate) catalogue: Option<Catalogue>,
    pub(crate) vms: Vms,
    pub(crate) costs: Costs,
    pub(crate) cache: Cache,
    pub(crate) failures: Failures,
    sweep: Option<Spanned<Sweep>>,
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
    /// The systems that jobs ask for are spread evenly over them.
    pub fn on_cores(mut self, cores: u32, cores_per_host: u32) -> Self {
        let cores_per_host = cores_per_host.max(1);
        let mut systems: Vec<_> = self.jobs.systems.keys().cloned().collect();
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
        });
        self.hosts = groups.collect();
        self
    }

    pub fn load(file: &Path) -> Result<Self, ReplayError> {
        let mut bytes = Vec::new();
        let read = |opened: File| DecodeReaderBytes::new(opened).take(MAX_FILE_BYTES + 1);
        let size = File::open(file).and_then(|opened| read(opened).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let invalid = |span: Range<usize>, cause| {
            let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
            ReplayError::Scenario { file: file.into(), line, cause }
        };
        if size.map_err(ReplayError::unreadable(file))? as u64 > MAX_FILE_BYTES {
            return Err(invalid(0..0, ScenarioError::TooLarge(MAX_FILE_BYTES >> 20)));
        }
        let scenario: Self = toml::from_str(&text).map_err(|error| {
            invalid(error.span().unwrap_or_default(), ScenarioError::Toml(error.into()))
        })?;
        scenario.check().map_err(|(span, cause)| invalid(span, cause))?;
        Ok(scenario)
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
        let of_hosts = self.hosts.iter().map(|group| &group.os);
        let of_images = self.hosts.iter().flat_map(|group| group.images.iter().flatten());
        of_hosts.chain(of_images).chain(self.jobs.systems.keys()).map(String::as_str).collect()
    }
}
