//! A preference among hosts, for schedulers that know only where a job may run: a placeholder is
//! confined to the preferred hosts for a moment, and then to all allowed hosts.
//!
//! ```text
//! narrow --PREFER_FOR--> wide      a revision starts over, and voids the widening that was due
//! ```

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use topcluster_model::{
    AttemptId, HostChoice, JobRole, SchedulerError, SchedulerJob, SchedulerJobId, Shape,
};

use crate::error::Result;
use crate::locks::{KeyedLocks, Ticket, lock};
use crate::scheduler::PlaceholderRequest;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long after an unanswered submission its job may still turn up.
const LATE_ARRIVAL_LIMIT: Duration = Duration::from_secs(3600);

#[async_trait]
pub(crate) trait Confine: Send + Sync + 'static {
    /// The scheduler's way to say a set of hosts.
    type Hosts: Clone + Send + Sync;

    /// This must be long enough for the scheduler to consider a job once.
    const PREFER_FOR: Duration;

    /// Confines a placeholder to the hosts. If it has started or ended, nothing is done.
    async fn confine(&self, id: &str, hosts: &Self::Hosts) -> Result<()>;

    /// Waits for the ticket's turn, and does nothing if a later request has replaced this one.
    async fn confine_in_turn(&self, ticket: &Ticket, id: &str, hosts: &Self::Hosts) -> Result<()> {
        let _alone = ticket.wait().await;
        if ticket.is_superseded() { Ok(()) } else { self.confine(id, hosts).await }
    }
}

pub(crate) struct Confinement<Hosts> {
    /// The preferred hosts, unless the preference makes no difference.
    pub narrow: Option<Hosts>,
    pub wide: Hosts,
}

/// The key is the attempt and its owner.
type UnansweredJobs<Hosts> = HashMap<(AttemptId, String), (Instant, Hosts)>;

pub(crate) struct Narrowing<C: Confine> {
    pub placer: Arc<C>,
    locks: KeyedLocks,
    /// The placeholders whose submission was not answered, with the hosts that they may use.
    unanswered: Mutex<UnansweredJobs<C::Hosts>>,
}

impl<Hosts: PartialEq> Confinement<Hosts> {
    pub(crate) fn of(choice: &HostChoice, say: impl Fn(&[String]) -> Hosts) -> Self {
        let allowed: HashSet<_> = choice.allowed.iter().collect();
        let mut preferred = choice.preferred.clone().unwrap_or_default();
        preferred.retain(|host| allowed.contains(host));
        let wide = say(&choice.allowed);
        let narrow = (!preferred.is_empty()).then(|| say(&preferred));
        Self { narrow: narrow.filter(|narrow| *narrow != wide), wide }
    }
}

impl<C: Confine> Narrowing<C> {
    pub(crate) fn new(placer: C) -> Self {
        let (locks, unanswered) = Default::default();
        Self { placer: Arc::new(placer), locks, unanswered }
    }

    pub(crate) async fn submit<F: Future<Output = Result<SchedulerJobId>>>(
        &self,
        request: &PlaceholderRequest,
        Confinement { narrow, wide }: Confinement<C::Hosts>,
        submit: impl Fn(C::Hosts) -> F,
    ) -> Result<SchedulerJobId> {
        let enough = match request.shape {
            Shape::Nodes { nodes, .. } => {
                request.hosts.preferred.as_ref().map_or(0, Vec::len) >= nodes as usize
            }
            Shape::Cores(_) => true,
        };
        let Some(narrow) = narrow.filter(|_| enough) else { return submit(wide).await };
        let outcome = submit(narrow).await;
        match &outcome {
            Ok(id) => self.spawn_widening(self.locks.take(id), id.clone(), wide),
            // The preferred hosts alone may be too small.
            Err(SchedulerError::Refused { .. }) => return submit(wide).await,
            Err(SchedulerError::Unanswered { .. }) => self.confine_if_seen(request, wide),
            Err(SchedulerError::QueueFull { .. }) => {}
        }
        outcome
    }

    /// Confines a placeholder whose submission was not answered, if a later poll finds it.
    pub(crate) fn confine_if_seen(&self, request: &PlaceholderRequest, hosts: C::Hosts) {
        lock(&self.unanswered)
            .insert((request.attempt, request.owner.clone()), (Instant::now(), hosts));
    }

    pub(crate) fn observe(&self, reported: &[SchedulerJob]) {
        let mut unanswered = lock(&self.unanswered);
        unanswered.retain(|_, (since, _)| since.elapsed() < LATE_ARRIVAL_LIMIT);
        if unanswered.is_empty() {
            return;
        }
        for job in reported.iter().filter(|job| job.role == JobRole::Placeholder) {
            if let Some((_, wide)) = unanswered.remove(&(job.attempt, job.owner.clone())) {
                self.spawn_widening(self.locks.take(&job.id), job.id.clone(), wide);
            }
        }
    }

    pub(crate) async fn revise(
        &self,
        id: &str,
        Confinement { narrow, wide }: Confinement<C::Hosts>,
    ) -> Result<()> {
        let (placer, ticket) = (&*self.placer, self.locks.take(id));
        let Some(narrow) = narrow else { return placer.confine_in_turn(&ticket, id, &wide).await };
        match placer.confine_in_turn(&ticket, id, &narrow).await {
            Err(SchedulerError::Refused { .. }) => placer.confine_in_turn(&ticket, id, &wide).await,
            outcome => {
                self.spawn_widening(ticket, id.into(), wide);
                outcome
            }
        }
    }

    fn spawn_widening(&self, ticket: Ticket, id: String, wide: C::Hosts) {
        let placer = Arc::downgrade(&self.placer);
        tokio::spawn(async move {
            tokio::time::sleep(C::PREFER_FOR).await;
            while let Some(placer) = placer.upgrade() {
                match placer.confine_in_turn(&ticket, &id, &wide).await {
                    Ok(()) => return,
                    Err(error @ SchedulerError::Refused { .. }) => {
                        return tracing::warn!(
                            "placeholder {id} stays on its preferred hosts: {error}"
                        );
                    }
                    Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
                }
            }
        });
    }
}
