//! Correcting a model and searching for a size, which take too long for the master's task.

use std::time::Duration;

use topcluster_api::Problem;
use topcluster_engine::HostId;
use topcluster_jsdl::{JobDescription, Located, Sizing};
use topcluster_predict::{
    Cause, Error, Host, Model, Network, Outcome, Request, Run, Share, calibrate, search,
};

use super::forecast::OVERRUN;
use super::{Forecast, SizedRun};

/// A job may run on hosts that have this part of the speed of those that were simulated.
const NEARLY: f64 = 0.85;

pub struct SizingRequest {
    pub(super) sizing: Sizing,
    pub(super) origin: Origin,
    pub(super) model: Model,
    pub(super) model_digest: String,
    pub(super) earlier: Vec<SizedRun>,
    pub(super) network: Network,
    pub(super) hosts: Vec<Candidate>,
    pub(super) wall_time: Option<Duration>,
    pub(super) budget: Duration,
}

/// A host that could serve the job.
pub(super) struct Candidate {
    pub(super) id: HostId,
    /// How many processes it has room for.
    pub(super) cpus: u32,
    pub(super) is_virtual: bool,
    pub(super) is_up: bool,
}

/// The size that was chosen for a job.
pub struct Size {
    forecast: Forecast,
    /// The hosts that are fast enough for the prediction to hold, unless all are.
    hosts: Option<Vec<String>>,
    /// The prediction is for several hosts of one latency group.
    needs_one_group: bool,
    warnings: Vec<Problem>,
}

impl Size {
    pub(crate) fn apply(self, job: &mut JobDescription, warnings: &mut Vec<Problem>) -> Forecast {
        let Self { forecast, hosts, .. } = self;
        if let Some(sizing) = job.sizing.take() {
            sizing.apply(&mut job.resources, forecast.nodes, forecast.processes_each);
            let hosts = hosts.map(|value| Located { value, line: sizing.line });
            job.resources.hosts = hosts.or(job.resources.hosts.take());
        }
        job.closeness.communication_heavy |= self.needs_one_group;
        warnings.extend(self.warnings);
        forecast
    }
}

pub(super) struct Origin {
    /// Of `<Sizing>`.
    pub(super) line: u32,
    /// The model's, if it is a template's.
    pub(super) file: Option<String>,
}

impl Origin {
    pub(super) fn blame(&self, error: &Error) -> Problem {
        match (&self.file, error.line) {
            (_, 0) => Problem::at(self.line, format!("the job cannot be sized: {error}")),
            (None, line) => Problem::at(line, error.to_string()),
            (Some(file), line) => Problem::at(
                self.line,
                format!("in its application's model, {file}:{line}: {error}"),
            ),
        }
    }
}

impl SizingRequest {
    /// `elapsed` tells how much of the time budget has been spent.
    pub fn solve(self, elapsed: impl Fn() -> Duration) -> Result<Size, Problem> {
        let line = self.sizing.line;
        let (mut model, corrected_by) = self.corrected_model();
        for parameter in &self.sizing.parameters {
            let (name, value) = &parameter.value;
            model.set(name, *value).map_err(|it| Problem::at(parameter.line, it.to_string()))?;
        }
        // A job that is killed at its wall time is lost, so that limit gets a margin.
        let deadline = self.sizing.request.deadline;
        let safe = self.wall_time.map(|limit| limit.as_secs_f64() / OVERRUN);
        let soonest = deadline.into_iter().chain(safe).reduce(f64::min);
        let request = Request { deadline: soonest, ..self.sizing.request.clone() };
        let found = self.search(&model, &request, elapsed);
        let (network, outcome) = found.map_err(|error| self.origin.blame(&error))?;

        let Outcome { chosen, simulations, is_cut_short, .. } = outcome;
        let (nodes, seconds) = (chosen.shares.len() as u32, chosen.seconds);
        let processes_each = chosen.processes / nodes;
        let best =
            format!("{nodes} x {processes_each} processes, is predicted to take {seconds:.1} s");
        let cut = "the time for sizing ran out before all sizes were tried";
        if let Some(deadline) = deadline.filter(|deadline| seconds > *deadline) {
            let cut = if is_cut_short { format!(" ({cut})") } else { String::new() };
            let message =
                format!("no size meets the deadline of {deadline} s; the fastest, {best}");
            return Err(Problem::at(line, message + &cut));
        }
        let tight = format!("its wall time may be too short: the fastest size, {best}");
        let warnings = [(!chosen.meets_deadline).then_some(&*tight), is_cut_short.then_some(cut)];
        let mut clusters = chosen.shares.iter().map(|share| network.hosts[share.host].cluster);
        let first_cluster = clusters.next();
        Ok(Size {
            needs_one_group: nodes > 1 && clusters.all(|it| Some(it) == first_cluster),
            warnings: warnings.into_iter().flatten().map(|it| Problem::at(line, it)).collect(),
            hosts: self.fast_enough(&network, &chosen.shares),
            forecast: Forecast {
                model_digest: self.model_digest,
                parameters: self.sizing.parameters.into_iter().map(|it| it.value).collect(),
                target: request.target,
                deadline,
                nodes,
                processes_each,
                seconds,
                simulations,
                corrected_by,
            },
        })
    }

    /// With the number of runs that it was fitted to. If that fails, the author's costs stand.
    fn corrected_model(&self) -> (Model, usize) {
        let mut network = Network { hosts: Vec::new(), ..self.network.clone() };
        let runs = self.earlier.iter().map(|run| {
            let shares = run.hosts.iter().map(|&(id, is_virtual)| {
                let (host, processes) =
                    (self.network.hosts[id.0 as usize].clone(), run.forecast.processes_each);
                network.hosts.push(Host { cpus: processes, is_virtual, ..host });
                Share { host: network.hosts.len() - 1, processes }
            });
            Run {
                parameters: run.forecast.parameters.clone(),
                shares: shares.collect(),
                seconds: run.seconds,
            }
        });
        let runs: Vec<_> = runs.collect();
        let fit = calibrate(&self.model, &network, &runs, self.budget / 2);
        fit.map_or_else(|_| (self.model.clone(), 0), |fit| (fit.model, runs.len()))
    }

    /// On the hosts that are up and, if they are not enough, on all. The job then waits for them.
    fn search(
        &self,
        model: &Model,
        request: &Request,
        elapsed: impl Fn() -> Duration,
    ) -> Result<(Network, Outcome), Error> {
        let among = |all: bool| {
            let candidates = self.hosts.iter().filter(|candidate| all || candidate.is_up);
            let network = Network {
                hosts: candidates.map(|it| self.host(it)).collect(),
                ..self.network.clone()
            };
            let outcome = search(model, &network, request, self.budget.saturating_sub(elapsed()));
            outcome.map(|outcome| (network, outcome))
        };
        let first = among(false);
        let falls_short = match &first {
            Ok((_, outcome)) => !outcome.chosen.meets_deadline,
            Err(error) => matches!(error.cause, Cause::NothingFits(_)),
        };
        if falls_short && self.hosts.iter().any(|candidate| !candidate.is_up) {
            return among(true).or_else(|error| first.map_err(|_| error));
        }
        first
    }

    fn host(&self, &Candidate { id, cpus, is_virtual, .. }: &Candidate) -> Host {
        Host { cpus, is_virtual, ..self.network.hosts[id.0 as usize].clone() }
    }

    fn fast_enough(&self, searched: &Network, chosen: &[Share]) -> Option<Vec<String>> {
        let speeds = chosen.iter().map(|share| searched.speed(share.host, 1));
        let least = speeds.fold(f64::INFINITY, f64::min) * NEARLY;
        let all = Network {
            hosts: self.hosts.iter().map(|it| self.host(it)).collect(),
            ..searched.clone()
        };
        let fast = (0..all.hosts.len()).filter(|host| all.speed(*host, 1) >= least);
        let names: Vec<_> = fast.map(|host| all.hosts[host].name.clone()).collect();
        (names.len() < all.hosts.len()).then_some(names)
    }
}
