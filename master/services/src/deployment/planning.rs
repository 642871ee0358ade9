//! Planning for the nodes that a service has. The work lies in a [`Question`], which its driver can
//! answer on another thread, so that a large service holds up nothing else.

use std::sync::Arc;
use std::time::Duration;

use topcluster_model::JobId;
use topcluster_model::service::MAX_INSTANCES;

use super::Deployment;
use super::loads::Measured;
use super::routing::{self, Route};
use crate::plan::rounded;
use crate::planner::{Counts, Planner};
use crate::service::Service;

#[derive(Debug, Default)]
pub(super) struct Planning {
    /// Of the plan in force, and since when it is.
    adopted: Option<(Premises, Duration)>,
    is_asked: bool,
    pub(super) notes: Vec<String>,
}

/// A plan holds for as long as these do.
#[derive(Clone, Debug)]
struct Premises {
    service: Arc<Service>,
    needed: Counts,
    measured: Measured,
    /// The nodes that can take instances, each with its class, those most worth keeping first.
    nodes: Vec<(JobId, usize)>,
}

#[derive(Debug)]
pub struct Question {
    premises: Premises,
    rate: f64,
    before: Vec<Counts>,
}

#[derive(Debug)]
pub struct Answer {
    premises: Premises,
    target: usize,
    /// For each of the premises' nodes: its instances, load and routes.
    nodes: Vec<(Counts, f64, Vec<Vec<Route>>)>,
    notes: Vec<String>,
}

impl Planning {
    pub(super) fn has_plan(&self) -> bool {
        self.adopted.is_some()
    }
}

impl PartialEq for Premises {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.service, &other.service)
            && (&self.needed, &self.measured, &self.nodes)
                == (&other.needed, &other.measured, &other.nodes)
    }
}

impl Question {
    pub fn answer(self) -> Answer {
        let Self { premises, rate, before } = self;
        let Premises { service, measured, nodes, .. } = &premises;
        let planner = Planner::new(service, None, |class, at| measured.get(&(class, at)).copied());
        let (jobs, classes): (Vec<_>, Vec<_>) = nodes.iter().copied().unzip();
        let pool = planner.pool(&classes, classes.len());
        let layout = planner.place(&pool, rate, &before, &mut fastrand::Rng::with_seed(0));
        let routes = routing::routes(service, &jobs, &layout.counts);
        let node = |(node, routes): (usize, _)| {
            let counts = layout.counts[node].iter().map(|count| *count.min(&MAX_INSTANCES));
            (counts.collect(), rounded(layout.load(node)), routes)
        };
        let mut notes = service.shortfalls(&planner, &layout, rate);
        if layout.counts.iter().flatten().any(|count| *count > MAX_INSTANCES) {
            notes.push(format!(
                "a node runs at most {MAX_INSTANCES} instances of a component; raise its `load`"
            ));
        }
        Answer {
            target: planner.nodes_for(&classes, rate),
            nodes: routes.into_iter().enumerate().map(node).collect(),
            notes,
            premises,
        }
    }
}

impl Deployment {
    fn rate(&self) -> f64 {
        self.traffic.status(&self.service).planned
    }

    fn premises(&self, now: Duration) -> Premises {
        let mut jobs = self.serving(now);
        let starting = self.active().filter(|(_, it)| !it.serves() && it.address.is_some());
        jobs.extend(starting.filter(|(_, member)| !self.is_due(member, now)).map(|(id, _)| id));
        let with_class = |id| {
            let member = self.members.get(&id).filter(|member| member.revision == self.revision)?;
            Some((id, self.service.class_of(member.host()?)))
        };
        Premises {
            service: self.service.clone(),
            needed: self.service.instances_for(self.rate()),
            measured: self.loads.measured(&self.service),
            nodes: jobs.into_iter().filter_map(with_class).collect(),
        }
    }

    fn is_in_force(&self, premises: &Premises) -> bool {
        self.planning.adopted.as_ref().is_some_and(|(adopted, _)| adopted == premises)
    }

    pub(super) fn question(&mut self, now: Duration) -> Option<Question> {
        let premises = self.premises(now);
        if self.stopping || self.planning.is_asked || self.is_in_force(&premises) {
            return None;
        }
        self.planning.is_asked = true;
        let before =
            premises.nodes.iter().map(|(id, _)| self.members[id].planned.clone()).collect();
        Some(Question { premises, rate: self.rate(), before })
    }

    pub fn adopt(&mut self, now: Duration, answer: Answer) {
        let Answer { premises, target, nodes, notes } = answer;
        self.planning.is_asked = false;
        if !Arc::ptr_eq(&premises.service, &self.service) {
            return;
        }
        self.changed |= std::mem::replace(&mut self.target, target) != target;
        for ((id, _), (planned, load, routes)) in premises.nodes.iter().zip(nodes) {
            let Some(member) = self.members.get_mut(id) else { continue };
            self.changed |= member.planned != planned;
            (member.planned, member.load, member.routes) = (planned, load, routes);
        }
        self.planning.notes = notes;
        self.planning.adopted = Some((premises, now));
        self.give_instances(now);
    }

    /// Whether all of the plan's instances of a component are healthy, or have had their time.
    fn has_started(&self, component: usize, now: Duration) -> bool {
        let Some((premises, since)) = &self.planning.adopted else { return false };
        let mut members = premises.nodes.iter().filter_map(|(id, _)| self.members.get(id));
        now.saturating_sub(*since) > self.service.start_patience()
            || members
                .all(|it| it.planned.get(component).is_none_or(|n| it.healthy(component) >= *n))
    }

    /// Whether the active nodes can do without those that are leaving.
    pub(super) fn has_taken_over(&self, now: Duration) -> bool {
        let Some((premises, _)) = &self.planning.adopted else { return false };
        premises.nodes == self.premises(now).nodes
            && (0..premises.needed.len()).all(|component| self.has_started(component, now))
    }

    /// Instances that move are started before they are stopped.
    pub(super) fn give_instances(&mut self, now: Duration) {
        let Some((premises, _)) = &self.planning.adopted else { return };
        let started: Vec<_> =
            (0..premises.needed.len()).map(|at| self.has_started(at, now)).collect();
        for (id, _) in &premises.nodes {
            let Some(member) = self.members.get_mut(id) else { continue };
            let count = |(at, planned): (usize, &u32)| {
                let kept = member.given.get(at).filter(|_| !started[at]);
                *planned.max(kept.unwrap_or(&0))
            };
            let given: Counts = member.planned.iter().enumerate().map(count).collect();
            self.changed |= member.given != given;
            member.given = given;
        }
    }
}
