//! A trace as jobs for a real site, and what that site did beside a simulation of it.

mod costs;
mod document;

use std::time::Duration;

pub use costs::MeasuredCosts;
use toml::Spanned;
use topcluster_engine::Obtained;

use crate::scenario::{Count, HostGroup, Within};
use crate::site::{Setup, seconds, simulate};
use crate::summary::{Sample, ratio};
use crate::tables::time_span;
use crate::workload::Requirements;
use crate::{Fate, Model, ModelResult, Outcome, ReplayError, Results, Scenario, Summary, Trace};

/// A slip of the hand must not put a year's log into a production queue.
const MAX_JOBS: usize = 10_000;
/// Added to each wall time, since a real site ends a job that overruns.
const GRACE_S: f64 = 60.0;

/// A host that is up.
pub struct LiveHost {
    pub name: String,
    pub cores: u32,
    pub os: String,
    /// The systems of its images.
    pub images: Vec<String>,
    pub applications: Vec<String>,
}

pub struct LiveJob {
    /// In the trace.
    pub id: String,
    /// After the first.
    pub due: Duration,
    /// JSDL for a job that sleeps.
    pub document: String,
}

/// A job as the master reports it at its end. Times are in seconds.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub completed: bool,
    pub attempts: u32,
    /// On any clock that all share.
    pub submitted: f64,
    pub queued: f64,
    pub obtain: f64,
    pub deploy: f64,
    pub start: f64,
    pub run: f64,
    pub nodes: Vec<LiveNode>,
}

#[derive(Clone, Debug, Default)]
pub struct LiveNode {
    pub host: String,
    pub cores: u32,
    /// Absent on bare metal.
    pub obtained: Option<Obtained>,
    pub built: bool,
    pub unpacked: bool,
}

pub struct LivePlan {
    /// With its times compressed.
    trace: Trace,
    scenario: Scenario,
    requirements: Requirements,
    hosts: Vec<LiveHost>,
}

impl LivePlan {
    /// The scenario says what jobs need. Its hosts and costs give way to the site's.
    pub fn new(
        trace: Trace,
        mut scenario: Scenario,
        hosts: Vec<LiveHost>,
        speedup: f64,
    ) -> Result<Self, ReplayError> {
        scenario.adopt(&hosts);
        let mut trace = trace.fitted_to(&scenario)?;
        if trace.jobs.len() > MAX_JOBS {
            return Err(ReplayError::TooManyLive { jobs: trace.jobs.len(), most: MAX_JOBS });
        }
        let requirements = Requirements::draw(&trace, &scenario, scenario.seeds()[0]);
        let compress = |time: f64| (time / speedup * 1e3).ceil() / 1e3;
        for job in &mut trace.jobs {
            let requested = job.requested.unwrap_or(0.0).max(job.run);
            job.requested = Some((compress(requested) + GRACE_S).ceil());
            (job.submit, job.run) = (compress(job.submit), compress(job.run));
            // All are the caller's.
            (job.user, job.recorded_wait) = (0, None);
        }
        trace.users = vec![String::new()];
        Ok(Self { trace, scenario, requirements, hosts })
    }

    /// No site ends the jobs sooner.
    pub fn least_duration(&self) -> Duration {
        let jobs = self.trace.jobs.iter();
        let work: f64 = jobs.clone().map(|job| job.run * f64::from(job.cores)).sum();
        let all_busy = ratio(work, self.scenario.cores() as f64);
        seconds(jobs.map(|job| job.submit + job.run).fold(all_busy, f64::max))
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = LiveJob> {
        self.trace.jobs.iter().zip(&self.requirements.wishes).map(|(job, &wish)| LiveJob {
            id: job.id.to_string(),
            due: seconds(job.submit),
            document: document::write(
                job,
                self.requirements.system(wish),
                self.requirements.package(wish).map(|package| package.name.as_str()),
                self.scenario.vms.memory_per_core_mib.0,
            ),
        })
    }

    /// Simulates the same jobs at the mean costs of the observed ones, which are in their order.
    pub fn compare(self, observations: &[Observation]) -> Result<Results, ReplayError> {
        let Self { trace, mut scenario, requirements, hosts } = self;
        let first = observations.first().map_or(0.0, |job| job.submitted);
        let observed: Vec<_> = observations.iter().map(|job| job.outcome(first)).collect();
        let costs = MeasuredCosts::of(&trace, observations, &observed, &hosts);
        scenario.costs = costs.for_scenario();
        let (cache, seed) = (&scenario.cache, scenario.seeds()[0]);
        let model = Model::Hybrid;
        let simulated = simulate(Setup {
            trace: &trace,
            scenario: &scenario,
            requirements: &requirements,
            cache,
            model,
            seed,
        })?;
        let result = |model, outcomes: Vec<Outcome>, costs| ModelResult {
            model,
            summary: Summary::new(&trace, &[Sample::new(&trace, &outcomes, scenario.cores())]),
            recorded_mean_wait_s: None,
            costs,
            sweep: Vec::new(),
            outcomes,
        };
        let models =
            vec![result(Model::Live, observed, Some(costs)), result(model, simulated, None)];
        Ok(Results { trace, models, scenario, requirements })
    }
}

impl Scenario {
    fn adopt(&mut self, hosts: &[LiveHost]) {
        let group = |host: &LiveHost| HostGroup {
            count: Count(1),
            cores: Count(host.cores),
            os: host.os.clone(),
            installs: true,
            images: Some(host.images.clone()),
        };
        self.hosts = hosts.iter().map(group).collect();
        for application in &mut self.applications {
            let name = application.name.get_ref();
            let with_it = (0..).zip(hosts).filter(|(_, host)| host.applications.contains(name));
            application.preinstalled = with_it.map(|(host, _)| Spanned::new(0..0, host)).collect();
        }
        // Sleeping takes no longer in a VM.
        self.vms.slowdown = Within(1.0);
        self.vms.max_cores = None;
        self.failures = Default::default();
        self.seeds = None;
    }
}

impl Observation {
    fn outcome(&self, first_submitted: f64) -> Outcome {
        let count = |is: fn(&&LiveNode) -> bool| self.nodes.iter().filter(is).count() as u32;
        let submitted = self.submitted - first_submitted;
        let bound = submitted + self.queued;
        let deployed = bound + self.obtain + self.deploy;
        Outcome {
            fate: if self.completed { Fate::Completed } else { Fate::Failed },
            attempts: self.attempts,
            submitted,
            bound,
            obtained: bound + self.obtain,
            deployed,
            started: deployed + self.start,
            ended: deployed + self.start + self.run,
            nodes: self.nodes.len() as u32,
            vms: count(|node| node.obtained.is_some()),
            warm_vms: count(|node| node.obtained.is_some_and(|way| way != Obtained::Cold)),
            installs: count(|node| node.built || node.unpacked),
        }
    }
}

impl Results {
    pub(crate) fn live_remarks(&self) -> Vec<String> {
        let (Some(live), Some(simulated)) = (self.of(Model::Live), self.of(Model::Hybrid)) else {
            return Vec::new();
        };
        let [took, predicted] = [live, simulated].map(|result| result.summary.mean.makespan_s);
        let verdict = format!(
            "The site took {}, {:+.1}% on the simulation's {}.",
            time_span(took),
            (ratio(took, predicted) - 1.0) * 100.0,
            time_span(predicted)
        );
        std::iter::once(verdict)
            .chain(live.costs.map(|costs| format!("Measured: {costs}.")))
            .collect()
    }
}
