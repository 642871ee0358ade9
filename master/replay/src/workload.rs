//! A trace's jobs fitted to a scenario, and the system and application that each gets.

use std::collections::{BTreeSet, HashMap};

use crate::error::ReplayError;
use crate::mapping::Mapping;
use crate::random::{Lottery, Stream, log_uniform, zipf};
use crate::scenario::{Catalogue, Draw, Scenario};
use crate::skip::Skip;
use crate::trace::Trace;

/// The longest that a trace may last, in seconds, however its gaps are stretched.
const HORIZON: f64 = 1e12;

impl Trace {
    /// Keeps the jobs that the scenario takes and its site has the cores for, resized, with time
    /// counted from the first.
    pub(crate) fn fitted_to(mut self, scenario: &Scenario) -> Result<Self, ReplayError> {
        let rules = &scenario.jobs;
        self.jobs.truncate(rules.first.map_or(usize::MAX, |first| first.0 as usize));
        if let Some(resize) = rules.cores {
            self.jobs.iter_mut().for_each(|job| job.cores = resize.apply(job.cores));
        }
        let (before, cores) = (self.jobs.len(), scenario.cores());
        self.jobs.retain(|job| u64::from(job.cores) <= cores);
        self.skipped.add(Skip::TooLarge, (before - self.jobs.len()) as u64);
        let Some(start) = self.jobs.first().map(|job| job.submit) else {
            return Err(ReplayError::NoJobs { file: self.source, skipped: self.skipped });
        };
        let stretch = rules.arrival_gaps.map_or(1.0, |factor| factor.0);
        for job in &mut self.jobs {
            job.submit = ((job.submit - start) * stretch).min(HORIZON);
        }
        Ok(self)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) size_mib: u64,
    weight: f64,
    is_everywhere: bool,
    preinstalled: BTreeSet<u32>,
}

/// One job's system and application, as indices into the lists of [`Requirements`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobNeeds {
    pub(crate) system: Option<u32>,
    pub(crate) package: Option<u32>,
}

/// What the rules give, and else one seed's draws. They are the same for every model.
#[derive(Clone, Debug)]
pub(crate) struct Requirements {
    pub(crate) systems: Vec<String>,
    pub(crate) packages: Vec<Package>,
    pub(crate) by_job: Vec<JobNeeds>,
}

impl Package {
    pub(crate) fn is_preinstalled_on(&self, host: u32) -> bool {
        self.is_everywhere || self.preinstalled.contains(&host)
    }
}

impl Requirements {
    pub(crate) fn draw(trace: &Trace, scenario: &Scenario, mapping: &Mapping, seed: u32) -> Self {
        let usual_weight = scenario.usual_weight();
        let listed = scenario.applications.iter().map(|application| Package {
            name: application.name.get_ref().clone(),
            size_mib: application.size_mib.0.into(),
            weight: application.weight.map_or(usual_weight, |weight| weight.0),
            is_everywhere: false,
            preinstalled: application.preinstalled.iter().map(|host| *host.get_ref()).collect(),
        });
        let drawn = scenario.catalogue.iter().flat_map(|catalogue| catalogue.draw(seed));
        let packages: Vec<_> = listed.chain(drawn).collect();
        let system_odds = Lottery::new(scenario.jobs.systems.values().map(|weight| weight.0));
        let package_odds = Lottery::new(packages.iter().map(|package| package.weight));
        let (mut for_systems, mut for_packages) =
            (Stream::Systems.seeded(seed), Stream::Applications.seeded(seed));
        let mut draw = || JobNeeds {
            system: system_odds.draw(&mut for_systems).map(|at| at as u32),
            package: package_odds.draw(&mut for_packages).map(|at| at as u32),
        };
        let of_users: Vec<_> = (trace.users.iter())
            .map(|name| (scenario.jobs.draw == Draw::PerUser && !name.is_empty()).then(&mut draw))
            .collect();
        let given = given_by_rules(scenario);
        // Every job draws, so that a new rule changes nothing for the jobs that it does not match.
        let by_job = trace.jobs.iter().map(|job| {
            let (drawn, rules) =
                (of_users[job.user as usize].unwrap_or_else(&mut draw), mapping.of(job));
            JobNeeds {
                system: rules.system.map_or(drawn.system, |rule| given[rule].system),
                package: rules.package.map_or(drawn.package, |rule| given[rule].package),
            }
        });
        let by_job = by_job.collect();
        Self { systems: scenario.asked_systems().map(Into::into).collect(), packages, by_job }
    }

    pub(crate) fn system(&self, needs: JobNeeds) -> Option<&str> {
        Some(&self.systems[needs.system? as usize])
    }

    pub(crate) fn package(&self, needs: JobNeeds) -> Option<&Package> {
        Some(&self.packages[needs.package? as usize])
    }
}

fn given_by_rules(scenario: &Scenario) -> Vec<JobNeeds> {
    let systems: HashMap<_, u32> = scenario.asked_systems().zip(0..).collect();
    let packages = scenario.applications.iter().map(|it| it.name.get_ref().as_str());
    let packages: HashMap<_, u32> = packages.zip(0..).collect();
    let needs = scenario.rules.iter().map(|rule| JobNeeds {
        system: rule.get_ref().system().and_then(|name| systems.get(name).copied()),
        package: rule.get_ref().package().and_then(|name| packages.get(name).copied()),
    });
    needs.collect()
}

impl Catalogue {
    fn draw(&self, seed: u32) -> impl Iterator<Item = Package> {
        let mut rng = Stream::Sizes.seeded(seed);
        let (low, high) = (self.smallest_mib.0.into(), self.largest_mib.get_ref().0.into());
        (1..).zip(zipf(self.count.0, self.zipf.0)).map(move |(rank, weight)| Package {
            name: format!("catalogue/{rank}"),
            size_mib: log_uniform(&mut rng, low, high).round() as u64,
            weight,
            is_everywhere: rank <= self.preinstalled,
            preinstalled: BTreeSet::new(),
        })
    }
}
