//! A trace as jobs for a real site, and what that site did beside a simulation of it.

use std::time::Duration;

use toml::Spanned;

use crate::breakdown::Breakdown;
use crate::error::ReplayError;
use crate::jsdl;
use crate::mapping::Mapping;
use crate::measured_costs::MeasuredCosts;
use crate::model::Model;
use crate::observation::{LiveHost, Observation};
use crate::results::{ModelResult, Results};
use crate::run::{Simulated, simulate};
use crate::scenario::{Count, HostGroup, Scenario, Within};
use crate::setup::{Setup, seconds};
use crate::statistics::ratio;
use crate::summary::{Sample, Summary};
use crate::trace::Trace;
use crate::workload::Requirements;

/// A mistake must not put a year's log into a production queue.
const MAX_JOBS: usize = 10_000;
/// Added to each wall time, since a real site ends a job that overruns.
const GRACE_S: f64 = 60.0;

pub struct LiveJob {
    /// The job's id in the trace.
    pub id: String,
    /// When to submit the job, counted from the first submission.
    pub due: Duration,
    /// JSDL for a job that sleeps.
    pub document: String,
}

pub struct LivePlan {
    /// The trace, with its times compressed.
    trace: Trace,
    scenario: Scenario,
    mapping: Mapping,
    requirements: Requirements,
    hosts: Vec<LiveHost>,
}

impl LivePlan {
    /// The scenario says what jobs need. The site's hosts and costs replace the scenario's.
    pub fn new(
        trace: Trace,
        mut scenario: Scenario,
        hosts: Vec<LiveHost>,
        speedup: f64,
    ) -> Result<Self, ReplayError> {
        scenario.adopt(&hosts);
        let mapping = Mapping::new(&trace, &scenario)?;
        let mut trace = trace.fitted_to(&scenario)?;
        if trace.jobs.len() > MAX_JOBS {
            return Err(ReplayError::TooManyLive { jobs: trace.jobs.len(), most: MAX_JOBS });
        }
        let requirements = Requirements::draw(&trace, &scenario, &mapping, scenario.seeds()[0]);
        let compress = |time: f64| (time / speedup * 1e3).ceil() / 1e3;
        for job in &mut trace.jobs {
            let requested = job.requested.unwrap_or(0.0).max(job.run);
            job.requested = Some((compress(requested) + GRACE_S).ceil());
            (job.submit, job.run) = (compress(job.submit), compress(job.run));
            // Every job is submitted as the caller.
            (job.user, job.recorded_wait) = (0, None);
        }
        trace.users = vec![String::new()];
        Ok(Self { trace, scenario, mapping, requirements, hosts })
    }

    /// A lower bound on how long the jobs take.
    pub fn least_duration(&self) -> Duration {
        let all_busy = ratio(self.trace.work(), self.scenario.cores() as f64);
        seconds(self.trace.jobs.iter().map(|job| job.submit + job.run).fold(all_busy, f64::max))
    }

    pub fn jobs(&self) -> impl ExactSizeIterator<Item = LiveJob> {
        self.trace.jobs.iter().zip(&self.requirements.by_job).map(|(job, &needs)| LiveJob {
            id: job.id.to_string(),
            due: seconds(job.submit),
            document: jsdl::document(
                job,
                self.requirements.system(needs),
                self.requirements.package(needs).map(|package| package.name.as_str()),
                self.scenario.vms.memory_per_core_mib.0,
            ),
        })
    }

    /// Simulates the same jobs at the observed mean costs. `observations` is in the order of the
    /// jobs.
    pub fn compare(self, observations: &[Observation]) -> Result<Results, ReplayError> {
        let Self { trace, mut scenario, mapping, requirements, hosts } = self;
        let first = observations.first().map_or(0.0, |job| job.submitted);
        let observed: Vec<_> = observations.iter().map(|job| job.outcome(first)).collect();
        let costs = MeasuredCosts::of(&trace, observations, &observed, &hosts);
        scenario.costs = costs.for_scenario();
        let (model, seed) = (Model::Hybrid, scenario.seeds()[0]);
        let simulated = {
            let (trace, scenario, requirements) = (&trace, &scenario, &requirements);
            simulate(
                Setup { trace, scenario, requirements, cache: &scenario.cache, model, seed },
                |_| true,
            )?
        };
        let result = |model, run: Simulated, costs| ModelResult {
            model,
            summary: Summary::new(&trace, &[Sample::new(&trace, &run.outcomes, scenario.cores())]),
            common: None,
            breakdown: Breakdown::new(&trace, &scenario, &mapping, &requirements, &run),
            recorded_mean_wait_s: None,
            costs,
            sweep: Vec::new(),
            outcomes: run.outcomes,
        };
        let observed = Simulated { outcomes: observed, ..Simulated::default() };
        let models =
            vec![result(Model::Live, observed, Some(costs)), result(model, simulated, None)];
        Ok(Results { trace, models, scenario, mapping, requirements })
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
            preinstalled: Vec::new(),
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
