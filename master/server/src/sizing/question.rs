//! The correction and the search, which take too long for the state's task.

use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use topcluster_jsdl::Sizing;
use topcluster_predict::{
    Cause, Error, Host, Model, Outcome, Request, Run, Share, Site, calibrate, search,
};

use super::history::EarlierRun;
use super::site::Offer;
use super::{Choice, Forecast, OVERRUN};
use crate::views::Problem;

/// However many users submit, the master keeps cores for its other work.
static THREADS: Semaphore = Semaphore::const_new(2);
/// A job may run on hosts that have this part of the speed of those that were simulated.
const NEARLY: f64 = 0.85;

pub(crate) struct Question {
    pub(super) sizing: Sizing,
    pub(super) origin: Origin,
    pub(super) model: Model,
    pub(super) model_digest: String,
    pub(super) earlier: Vec<EarlierRun>,
    pub(super) site: Site,
    pub(super) hosts: Vec<Offer>,
    pub(super) wall_time: Option<Duration>,
    pub(super) budget: Duration,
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

impl Question {
    pub(crate) async fn answer(self) -> std::io::Result<Result<Choice, Problem>> {
        let permit = THREADS.acquire().await;
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            self.choose()
        });
        Ok(work.await?)
    }

    fn choose(self) -> Result<Choice, Problem> {
        let (began, line) = (Instant::now(), self.sizing.line);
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
        let found = self.search(&model, &request, began);
        let (site, outcome) = found.map_err(|error| self.origin.blame(&error))?;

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
        let mut clusters = chosen.shares.iter().map(|share| site.hosts[share.host].cluster);
        let first_cluster = clusters.next();
        Ok(Choice {
            needs_one_group: nodes > 1 && clusters.all(|it| Some(it) == first_cluster),
            warnings: warnings.into_iter().flatten().map(|it| Problem::at(line, it)).collect(),
            hosts: self.fast_enough(&site, &chosen.shares),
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
        let mut site = Site { hosts: Vec::new(), ..self.site.clone() };
        let runs = self.earlier.iter().map(|run| {
            let shares = run.hosts.iter().map(|&(id, is_virtual)| {
                let (host, processes) =
                    (self.site.hosts[id.0 as usize].clone(), run.processes_each);
                site.hosts.push(Host { cpus: processes, is_virtual, ..host });
                Share { host: site.hosts.len() - 1, processes }
            });
            Run {
                parameters: run.parameters.clone(),
                shares: shares.collect(),
                seconds: run.seconds,
            }
        });
        let runs: Vec<_> = runs.collect();
        let fit = calibrate(&self.model, &site, &runs, self.budget / 2);
        fit.map_or_else(|_| (self.model.clone(), 0), |fit| (fit.model, runs.len()))
    }

    /// On the hosts that are up and, if they are not enough, on all. The job then waits for them.
    fn search(
        &self,
        model: &Model,
        request: &Request,
        began: Instant,
    ) -> Result<(Site, Outcome), Error> {
        let among = |all: bool| {
            let offers = self.hosts.iter().filter(|offer| all || offer.is_up);
            let site =
                Site { hosts: offers.map(|it| self.host(it)).collect(), ..self.site.clone() };
            let outcome =
                search(model, &site, request, self.budget.saturating_sub(began.elapsed()));
            outcome.map(|outcome| (site, outcome))
        };
        let first = among(false);
        let falls_short = match &first {
            Ok((_, outcome)) => !outcome.chosen.meets_deadline,
            Err(error) => matches!(error.cause, Cause::NothingFits(_)),
        };
        if falls_short && self.hosts.iter().any(|offer| !offer.is_up) {
            return among(true).or_else(|error| first.map_err(|_| error));
        }
        first
    }

    fn host(&self, &Offer { id, cpus, is_virtual, .. }: &Offer) -> Host {
        Host { cpus, is_virtual, ..self.site.hosts[id.0 as usize].clone() }
    }

    fn fast_enough(&self, searched: &Site, chosen: &[Share]) -> Option<Vec<String>> {
        let speeds = chosen.iter().map(|share| searched.speed(share.host, 1));
        let least = speeds.fold(f64::INFINITY, f64::min) * NEARLY;
        let all =
            Site { hosts: self.hosts.iter().map(|it| self.host(it)).collect(), ..searched.clone() };
        let fast = (0..all.hosts.len()).filter(|host| all.speed(*host, 1) >= least);
        let names: Vec<_> = fast.map(|host| all.hosts[host].name.clone()).collect();
        (names.len() < all.hosts.len()).then_some(names)
    }
}
