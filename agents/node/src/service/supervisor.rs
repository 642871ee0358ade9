//! The supervisor: the payload of a service's node. It runs as the service's owner.
//!
//! ```text
//! load balancer --> public port ---> instances <--- private port <-- this node's instances
//!                        ^                               |
//!             other nodes' private ports                 +--> other nodes' public ports
//! ```
//!
//! Each report to the master is answered with what to run. Nothing else waits for the master.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use topcluster_model::service::{Assigned, Assignment, Observation, address_variable};
use topcluster_protocol::link;

use super::component::Component;
use super::meter::Reader;
use super::shared::{Shared, Timing};
use super::{relay, usage};
use crate::error::{Cannot, Doing, WorkerError};
use crate::processes::Processes;
use crate::sync::lock;

/// A report waits this long, so that instances that start together are reported together.
const REPORT_DELAY: Duration = Duration::from_millis(50);
/// Each proxied connection takes two descriptors.
const OPEN_FILES: u64 = 1 << 16;

#[derive(clap::Args)]
pub(crate) struct Supervise {
    /// The name of the runner's abstract socket
    #[arg(long)]
    relay: String,
    /// Where other machines reach this node
    #[arg(long)]
    address: IpAddr,
}

struct Supervisor {
    shared: Arc<Shared>,
    components: Vec<Component>,
    meter: Option<Reader>,
    usage: usage::Sampler,
}

pub(crate) async fn supervise(options: Supervise) -> Result<u8, WorkerError> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).doing("read the limit on open files")?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(OPEN_FILES)), hard)
        .doing("raise the limit on open files")?;
    let mut master = link::<_, Option<Assignment>, _>(relay::connect(&options.relay).await?);
    let mut report = async |observation: Observation| {
        master.send(observation).await.map_err(|_| WorkerError::RunnerLeft)?;
        master.next().await.and_then(Result::ok).ok_or(WorkerError::RunnerLeft)
    };
    let Some(mut assignment) = report(Observation::default()).await? else { return Ok(0) };
    let mut supervisor = Supervisor::new(&assignment, options.address)?;
    loop {
        // A new node gets its first instances with the master's next plan, so it asks again soon.
        let is_idle = assignment.components.iter().all(|assigned| assigned.instances == 0);
        let pause =
            assignment.interval.min(if is_idle { 10 * REPORT_DELAY } else { Duration::MAX });
        supervisor.apply(assignment);
        if timeout(pause, supervisor.shared.changed.notified()).await.is_ok() {
            sleep(REPORT_DELAY).await;
        }
        let Some(next) = report(supervisor.observe()).await? else { break };
        assignment = next;
    }
    // The node was drained before it was dismissed.
    lock(&supervisor.shared.timing).drain = Duration::ZERO;
    join_all(supervisor.components.into_iter().map(Component::stop)).await;
    Ok(0)
}

impl Supervisor {
    fn new(assignment: &Assignment, address: IpAddr) -> Result<Self, Cannot> {
        let open = |assigned: &Assigned| Component::open(assigned.program.clone(), address);
        let components: Vec<_> =
            assignment.components.iter().map(open).collect::<Result<_, _>>()?;
        let variable =
            |it: &Component| (address_variable(&it.program.name), it.private.to_string());
        let mut variables: Vec<_> = components.iter().map(variable).collect();
        variables.push(("TOPCLUSTER_SERVICE".into(), assignment.service.clone()));
        let (processes, timing, changed) = (Processes::adopt()?, Mutex::default(), Notify::new());
        let shared = Arc::new(Shared { processes, variables, timing, changed });
        Ok(Self { shared, components, meter: None, usage: usage::Sampler::new() })
    }

    fn apply(&mut self, Assignment { components, meter, interval, drain, .. }: Assignment) {
        *lock(&self.shared.timing) = Timing { interval, drain };
        for (component, assigned) in self.components.iter_mut().zip(components) {
            component.apply(assigned, &self.shared);
        }
        if self.meter.as_ref().map(|reader| &reader.meter) != meter.as_ref() {
            self.meter = meter.map(|meter| Reader::start(meter, self.shared.clone()));
        }
    }

    fn observe(&mut self) -> Observation {
        if let Some(sample) = self.usage.sample() {
            self.components.iter_mut().for_each(|component| component.measure(&sample));
        }
        Observation {
            components: self.components.iter().map(Component::observe).collect(),
            hit_rate: self.meter.as_ref().and_then(|reader| reader.latest.borrow().clone()),
        }
    }
}
