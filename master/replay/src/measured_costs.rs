//! What each step took on a real site, on average.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use crate::observation::{LiveHost, Observation};
use crate::outcome::Outcome;
use crate::scenario::Costs;
use crate::setup::seconds;
use crate::statistics::mean_of_any;
use crate::trace::Trace;

/// Mean costs in seconds, named as in a scenario. A cost is `None` if no job paid it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct MeasuredCosts {
    /// A new VM, whether it was booted or cloned.
    pub boot: Option<f64>,
    /// Restoring a VM from either tier of the pool.
    pub restore: Option<f64>,
    pub shelve: Option<f64>,
    pub build: Option<f64>,
    pub unpack: Option<f64>,
    pub dispatch: Option<f64>,
    pub launch: Option<f64>,
    pub release: Option<f64>,
}

/// The last thing that a job had to wait for.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Submission,
    BareMetalJob,
    VmJob,
}

type Moment = (f64, Cause);

impl MeasuredCosts {
    pub(crate) fn of(
        trace: &Trace,
        observations: &[Observation],
        outcomes: &[Outcome],
        hosts: &[LiveHost],
    ) -> Self {
        let jobs = observations.iter().zip(outcomes).filter(|(job, _)| job.completed);
        let mean = |pick: fn(&Observation, &Outcome) -> Option<f64>| {
            mean_of_any(jobs.clone().filter_map(|(job, outcome)| pick(job, outcome)))
        };
        let delays = allocation_delays(jobs.clone().collect(), hosts);
        let after = |cause| mean_of_any(delays.iter().filter(|it| it.1 == cause).map(|it| it.0));
        let beyond = |whole: Option<f64>, part: f64| Some((whole? - part).max(0.0));
        // Every job pays for dispatch. The few that find the site idle may be slower than the rest.
        let overall = mean_of_any(delays.iter().map(|it| it.0));
        let dispatch = after(Cause::Submission).zip(overall).map(|(idle, all)| idle.min(all));
        let release = beyond(after(Cause::BareMetalJob), dispatch.unwrap_or(0.0));
        let slept = observations.iter().zip(&trace.jobs).filter(|(job, _)| job.completed);
        let launches = slept.map(|(job, asked)| (job.start + job.run - asked.run).max(0.0));
        Self {
            boot: mean(|job, it| (it.warm_vms < it.vms).then_some(job.obtain)),
            restore: mean(|job, it| (it.vms > 0 && it.warm_vms == it.vms).then_some(job.obtain)),
            shelve: beyond(after(Cause::VmJob), dispatch.into_iter().chain(release).sum()),
            build: mean(|job, _| job.has_built().then_some(job.deploy)),
            unpack: mean(|job, it| (it.installs > 0 && !job.has_built()).then_some(job.deploy)),
            dispatch,
            launch: mean_of_any(launches),
            release,
        }
    }

    /// The simulated site starts empty. If the real one had its VMs or builds already, the first
    /// use costs no more than the later ones.
    pub(crate) fn for_scenario(&self) -> Costs {
        let cost = |measured: Option<f64>| seconds(measured.unwrap_or(0.0));
        Costs {
            boot: cost(self.boot.or(self.restore)),
            clone: Some(cost(self.boot.or(self.restore))),
            restore: cost(self.restore.or(self.boot)),
            unpause: cost(self.restore.or(self.boot)),
            shelve: cost(self.shelve),
            build: cost(self.build.or(self.unpack)),
            unpack: cost(self.unpack.or(self.build)),
            dispatch: cost(self.dispatch),
            launch: cost(self.launch),
            release: cost(self.release),
            ..Costs::default()
        }
    }
}

/// For each job, the delay from when its cores were free until it was allocated them.
fn allocation_delays(mut jobs: Vec<(&Observation, &Outcome)>, hosts: &[LiveHost]) -> Vec<Moment> {
    let idle =
        |host: &LiveHost| -> Vec<Moment> { vec![(0.0, Cause::Submission); host.cores as usize] };
    let mut cores: BTreeMap<_, _> = hosts.iter().map(|host| (&host.name, idle(host))).collect();
    let later = |a: Moment, b: Moment| if b.0 > a.0 { b } else { a };
    jobs.sort_by(|(_, a), (_, b)| a.bound.total_cmp(&b.bound));
    // A job also waits for those before it.
    let mut ready = (0.0, Cause::Submission);
    let delay = |(job, outcome): (&Observation, &Outcome)| {
        ready = later(ready, (outcome.submitted, Cause::Submission));
        let freed =
            (outcome.ended, if outcome.vms > 0 { Cause::VmJob } else { Cause::BareMetalJob });
        for node in &job.nodes {
            let Some(cores) = cores.get_mut(&node.host) else { continue };
            cores.sort_by(|a, b| a.0.total_cmp(&b.0));
            for core in cores.iter_mut().take(node.cores as usize) {
                ready = later(ready, std::mem::replace(core, freed));
            }
        }
        ((outcome.bound - ready.0).max(0.0), ready.1)
    };
    jobs.into_iter().map(delay).collect()
}

impl fmt::Display for MeasuredCosts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let costs = [
            ("dispatch", self.dispatch),
            ("boot", self.boot),
            ("restore", self.restore),
            ("build", self.build),
            ("unpack", self.unpack),
            ("launch", self.launch),
            ("shelve", self.shelve),
            ("release", self.release),
        ];
        let paid = |(name, cost): (_, Option<f64>)| Some(format!("{name} {:.2} s", cost?));
        out.write_str(&costs.into_iter().filter_map(paid).join(", "))
    }
}
