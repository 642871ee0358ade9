//! OpenPBS, through its commands.

mod batch;
mod chunks;
mod client;
mod conf;
mod control;
#[cfg(test)]
mod corpus;
mod doctor;
mod enrolment;
mod guests;
mod host_sets;
mod inventory;
mod jobs;
mod placement;
mod records;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use topcluster_doctor::Report;
use topcluster_protocol::node::Enrolment;

use crate::commands::Client;
use crate::narrowing::Narrowing;
use crate::owner::Owner;
use crate::turns::Turns;
use crate::{GuestNode, HoldRequest, HostChoice, InnerRequest, Scheduler, SchedulerError};
use crate::{SchedulerJobId, Sighting, SiteLimits, Watch, listed_queue};
use chunks::Chunks;
use placement::{Hosts, Placer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PbsSettings {
    /// Marks our jobs.
    pub site: String,
    /// The first is the default.
    pub queues: Vec<String>,
    /// The site's `pbs.conf`, which says where the commands are.
    pub conf: PathBuf,
    /// A `string_array` resource of hosts that is ours to set.
    pub host_set_resource: Option<String>,
    /// Whether to create nodes for guests, and a queue for each of their jobs.
    pub register_guests: bool,
    /// Moves an urgent hold ahead of those that wait in its queue.
    pub requeue_at_head: bool,
}

pub struct Pbs {
    settings: PbsSettings,
    client: Arc<Client>,
    placement: Narrowing<Placer>,
    watch: Mutex<jobs::Watch>,
    inner_jobs: Turns,
}

impl PbsSettings {
    pub fn new(site: String, queues: Vec<String>) -> Self {
        let conf = std::env::var_os("PBS_CONF_FILE").map_or("/etc/pbs.conf".into(), PathBuf::from);
        Self {
            site,
            queues,
            conf,
            host_set_resource: None,
            register_guests: false,
            requeue_at_head: false,
        }
    }
}

impl Pbs {
    pub fn new(settings: PbsSettings) -> Self {
        let commands = conf::value(&settings.conf, "PBS_EXEC").map(|it| Path::new(&it).join("bin"));
        let client = Arc::new(Client::new(&client::PBS, commands));
        let placement = Narrowing::new(Placer::new(Arc::clone(&client), &settings));
        Self { settings, client, placement, watch: Mutex::default(), inner_jobs: Turns::default() }
    }

    /// In the background, since it takes a command for each job that is passed.
    fn move_to_head(&self, queue: String, id: String) {
        let client = Arc::clone(&self.client);
        tokio::spawn(async move {
            if let Err(error) = control::move_to_head(&client, &queue, &id).await {
                tracing::warn!("hold {id} keeps its place in the queue: {error}");
            }
        });
    }
}

/// Twelve hexadecimal digits that stand for these names.
fn digest<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    hex::encode(&Sha256::digest(names.into_iter().collect::<Vec<_>>().join(" "))[..6])
}

#[async_trait]
impl Scheduler for Pbs {
    async fn describe(&self) -> Result<SiteLimits, SchedulerError> {
        self.placement.placer.describe().await
    }

    async fn examine(&self, report: &mut Report) {
        doctor::examine(&self.client, &self.settings, report).await;
    }

    async fn submit_hold(&self, hold: &HoldRequest) -> Result<SchedulerJobId, SchedulerError> {
        let queue = listed_queue(&self.settings.queues, hold.queue.as_deref())?;
        let owner = Owner::look_up(&hold.owner).await?;
        let script = batch::hold_script(hold, &owner, &self.client.job_path())?;
        let (placer, chunks) = (&self.placement.placer, Chunks::of_hold(hold));
        let submit = async |hosts: Hosts| {
            let selection = placer.select(&chunks, queue, &hosts).await?;
            let mut options = batch::hold_options(hold, &self.settings.site, queue, &chunks);
            options.push(("-l", format!("select={}", selection.select)));
            let outcome =
                batch::submit(&self.client, &owner, &hold.options.arguments, &options, &script)
                    .await;
            match &outcome {
                Ok(id) => placer.submitted(id, &selection, hosts).await,
                Err(SchedulerError::Unanswered { .. }) => {
                    self.placement.confine_if_seen(hold, hosts)
                }
                Err(_) => {}
            }
            outcome
        };
        let confinement = Placer::confinement(&hold.hosts);
        let id = self.placement.submit(hold, confinement, &submit).await?;
        if hold.urgent && self.settings.requeue_at_head {
            self.move_to_head(queue.into(), id.clone());
        }
        Ok(id)
    }

    async fn revise_hold(&self, id: &str, hosts: &HostChoice) -> Result<(), SchedulerError> {
        if !jobs::is_job_id(id) {
            return Ok(());
        }
        self.placement.revise(id, Placer::confinement(hosts)).await
    }

    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<(), SchedulerError> {
        control::cancel(&self.client, ids).await
    }

    async fn poll(&self, _: &[Watch]) -> Result<Vec<Sighting>, SchedulerError> {
        let (sightings, live) =
            self.watch.lock().await.poll(&self.client, &self.settings.site).await?;
        self.placement.notice(&sightings);
        if let Err(error) = self.placement.placer.steer(&live).await {
            tracing::warn!("cannot move holds to hosts with room: {error}");
        }
        Ok(sightings)
    }

    async fn owner_of(&self, id: &str) -> Result<Option<String>, SchedulerError> {
        jobs::owner_of(&self.client, id).await
    }

    fn registers_guests(&self) -> bool {
        self.settings.register_guests
    }

    async fn enrolment(&self, node: &GuestNode) -> Result<Enrolment, SchedulerError> {
        enrolment::enrolment(node, self.settings.conf.clone()).await
    }

    async fn submit_inner(&self, job: &InnerRequest) -> Result<SchedulerJobId, SchedulerError> {
        let turn = self.inner_jobs.take(&job.attempt.to_string());
        let _alone = turn.wait().await;
        guests::submit_inner(&self.client, &self.settings.site, job).await
    }

    async fn registered_guests(&self) -> Result<Vec<String>, SchedulerError> {
        let nodes = client::nodes(&self.client).await?;
        Ok(nodes.into_iter().filter(guests::is_guest).map(|node| node.name).collect())
    }

    async fn unregister(&self, nodes: &[String]) -> Result<(), SchedulerError> {
        let names: Vec<_> = nodes.iter().map(String::as_str).collect();
        guests::unregister(&self.client, &self.settings.site, &names).await
    }
}
