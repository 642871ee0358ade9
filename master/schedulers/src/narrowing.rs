//! A preference among hosts, for schedulers that know only where a job may run: a hold is confined
//! to the preferred hosts for a moment and then widened.
//!
//! ```text
//! narrow --PATIENCE--> wide      a revision starts over, and voids the widening that was due
//! ```

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use topcluster_model::{AttemptId, Shape};

use crate::turns::{Turn, Turns};
use crate::{HoldRequest, HostChoice, JobRole, SchedulerError, SchedulerJobId, Sighting, lock};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long after an unanswered submission its job may still turn up.
const DOUBT: Duration = Duration::from_secs(3600);

#[async_trait]
pub(crate) trait Confine: Send + Sync + 'static {
    /// The scheduler's way to say a set of hosts.
    type Hosts: Clone + Send + Sync;

    /// Long enough for the scheduler to consider a job once.
    const PATIENCE: Duration;

    /// A hold that has started or ended is left alone, which is no error.
    async fn confine(&self, id: &str, hosts: &Self::Hosts) -> Result<(), SchedulerError>;
}

pub(crate) struct Confinement<Hosts> {
    /// Absent if the preference makes no difference.
    pub narrow: Option<Hosts>,
    pub wide: Hosts,
}

/// By attempt and owner.
type InDoubt<Hosts> = HashMap<(AttemptId, String), (Instant, Hosts)>;

pub(crate) struct Narrowing<C: Confine> {
    pub placer: Arc<C>,
    turns: Turns,
    /// Narrow holds whose submission was not answered.
    in_doubt: Mutex<InDoubt<C::Hosts>>,
}

impl<Hosts: PartialEq> Confinement<Hosts> {
    pub(crate) fn of(choice: &HostChoice, say: impl Fn(&[String]) -> Hosts) -> Self {
        let allowed: HashSet<_> = choice.allowed.iter().collect();
        let preferred: Vec<_> =
            choice.preferred.iter().filter(|host| allowed.contains(host)).cloned().collect();
        let wide = say(&choice.allowed);
        let narrow = (!preferred.is_empty()).then(|| say(&preferred));
        Self { narrow: narrow.filter(|narrow| *narrow != wide), wide }
    }
}

impl<C: Confine> Narrowing<C> {
    pub(crate) fn new(placer: C) -> Self {
        Self { placer: Arc::new(placer), turns: Turns::default(), in_doubt: Mutex::default() }
    }

    pub(crate) async fn submit<F: Future<Output = Result<SchedulerJobId, SchedulerError>>>(
        &self,
        hold: &HoldRequest,
        Confinement { narrow, wide }: Confinement<C::Hosts>,
        submit: impl Fn(C::Hosts) -> F,
    ) -> Result<SchedulerJobId, SchedulerError> {
        let enough = match hold.shape {
            Shape::Nodes { nodes, .. } => hold.hosts.preferred.len() >= nodes as usize,
            Shape::Cores(_) => true,
        };
        let Some(narrow) = narrow.filter(|_| enough) else { return submit(wide).await };
        let outcome = submit(narrow).await;
        match &outcome {
            Ok(id) => self.spawn_widening(self.turns.take(id), id.clone(), wide),
            // The preferred hosts alone may be too small.
            Err(SchedulerError::Refused { .. }) => return submit(wide).await,
            Err(SchedulerError::Unanswered { .. }) => self.confine_if_seen(hold, wide),
            Err(SchedulerError::QueueFull { .. }) => {}
        }
        outcome
    }

    /// For a hold whose submission was not answered.
    pub(crate) fn confine_if_seen(&self, hold: &HoldRequest, hosts: C::Hosts) {
        lock(&self.in_doubt).insert((hold.attempt, hold.owner.clone()), (Instant::now(), hosts));
    }

    pub(crate) fn notice(&self, sightings: &[Sighting]) {
        let mut in_doubt = lock(&self.in_doubt);
        in_doubt.retain(|_, (since, _)| since.elapsed() < DOUBT);
        if in_doubt.is_empty() {
            return;
        }
        for hold in sightings.iter().filter(|job| job.role == JobRole::Hold) {
            if let Some((_, wide)) = in_doubt.remove(&(hold.attempt, hold.owner.clone())) {
                self.spawn_widening(self.turns.take(&hold.id), hold.id.clone(), wide);
            }
        }
    }

    pub(crate) async fn revise(
        &self,
        id: &str,
        Confinement { narrow, wide }: Confinement<C::Hosts>,
    ) -> Result<(), SchedulerError> {
        let (placer, turn) = (&*self.placer, self.turns.take(id));
        let Some(narrow) = narrow else { return confine(placer, &turn, id, &wide).await };
        match confine(placer, &turn, id, &narrow).await {
            Err(SchedulerError::Refused { .. }) => confine(placer, &turn, id, &wide).await,
            narrowed_or_in_doubt => {
                self.spawn_widening(turn, id.into(), wide);
                narrowed_or_in_doubt
            }
        }
    }

    fn spawn_widening(&self, turn: Turn, id: String, wide: C::Hosts) {
        let placer = Arc::downgrade(&self.placer);
        tokio::spawn(async move {
            tokio::time::sleep(C::PATIENCE).await;
            while let Some(placer) = placer.upgrade() {
                match confine(&*placer, &turn, &id, &wide).await {
                    Ok(()) => return,
                    Err(error @ SchedulerError::Refused { .. }) => {
                        return tracing::warn!("hold {id} stays on its preferred hosts: {error}");
                    }
                    Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
                }
            }
        });
    }
}

async fn confine<C: Confine>(
    placer: &C,
    turn: &Turn,
    id: &str,
    hosts: &C::Hosts,
) -> Result<(), SchedulerError> {
    let _alone = turn.wait().await;
    if turn.is_superseded() { Ok(()) } else { placer.confine(id, hosts).await }
}
