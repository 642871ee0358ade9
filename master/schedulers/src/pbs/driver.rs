//! The `Scheduler` trait for PBS.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;
use topcluster_doctor::Report;
use topcluster_model::{
    HostChoice, Inventory, OwnerQuery, RunningJob, SchedulerError, SchedulerJob, SchedulerJobId,
};
use topcluster_protocol::node::Enrolment;

use super::chunks::Chunks;
use super::client::PBS;
use super::names::is_guest;
use super::placement::{Hosts, Placer};
use super::settings::PbsSettings;
use super::{adopted, batch, client, conf, control, doctor, enrolment, guests, jobs};
use crate::commands::Client;
use crate::error::{Result, unanswered};
use crate::locks::KeyedLocks;
use crate::narrowing::Narrowing;
use crate::owner::Owner;
use crate::scheduler::{GuestNode, InnerRequest, PlaceholderRequest, Scheduler, listed_queue};

pub struct Pbs {
    settings: PbsSettings,
    client: Arc<Client>,
    placement: Narrowing<Placer>,
    poller: Mutex<jobs::Poller>,
    inner_jobs: KeyedLocks,
}

impl Pbs {
    pub fn new(settings: PbsSettings) -> Self {
        let commands = conf::value(&settings.conf, "PBS_EXEC").map(|it| Path::new(&it).join("bin"));
        let client = Arc::new(Client::new(&PBS, &settings.site, commands));
        let placement = Narrowing::new(Placer::new(Arc::clone(&client), &settings));
        let (poller, inner_jobs) = Default::default();
        Self { settings, client, placement, poller, inner_jobs }
    }
}

#[async_trait]
impl Scheduler for Pbs {
    async fn describe(&self) -> Result<Inventory> {
        self.placement.placer.describe().await
    }

    async fn examine(&self, report: &mut Report) {
        if let Err(error) = doctor::examine(&self.client, &self.settings, report).await {
            let conf = self.settings.conf.display();
            let fix =
                format!("# PBS_EXEC and PBS_SERVER in {conf} must be right, and this must work:");
            report.fail("scheduler", error, fix + "\nqstat -B");
        }
    }

    async fn submit_placeholder(&self, request: &PlaceholderRequest) -> Result<SchedulerJobId> {
        let queue = listed_queue(&self.settings.queues, request.queue.as_deref())?;
        let owner = Owner::look_up(&request.owner).await?;
        let script = batch::placeholder_script(request, &owner, &self.client.job_path())?;
        let (placer, chunks) = (&self.placement.placer, Chunks::of_request(request));
        let submit = async |hosts: Hosts| {
            let selection = placer.select(&chunks, queue, &hosts).await?;
            let mut options =
                batch::placeholder_options(request, &self.settings.site, queue, &chunks);
            options.push(("-l", format!("select={}", selection.select)));
            let outcome =
                batch::submit(&self.client, &owner, &request.options.arguments, &options, &script)
                    .await;
            match &outcome {
                Ok(id) => placer.submitted(id, &selection, hosts).await,
                Err(SchedulerError::Unanswered { .. }) => {
                    self.placement.confine_if_seen(request, hosts)
                }
                Err(_) => {}
            }
            outcome
        };
        let confinement = Placer::confinement(&request.hosts);
        let id = self.placement.submit(request, confinement, &submit).await?;
        if request.urgent && self.settings.requeue_at_head {
            let (client, queue, id) = (Arc::clone(&self.client), queue.to_owned(), id.clone());
            // This runs in the background, since it takes a command for each job that is passed.
            tokio::spawn(async move {
                if let Err(error) = control::move_to_head(&client, &queue, &id).await {
                    tracing::warn!("placeholder {id} keeps its place in the queue: {error}");
                }
            });
        }
        Ok(id)
    }

    async fn revise_placeholder(&self, id: &str, hosts: &HostChoice) -> Result<()> {
        if !jobs::is_job_id(id) {
            return Ok(());
        }
        self.placement.revise(id, Placer::confinement(hosts)).await
    }

    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<()> {
        control::cancel(&self.client, ids).await
    }

    async fn poll(&self, queries: &[OwnerQuery]) -> Result<Vec<SchedulerJob>> {
        let mut poller = self.poller.lock().await;
        let ((mut reported, live), has_history) =
            (poller.poll(&self.client).await?, poller.has_history);
        drop(poller);
        self.placement.observe(&reported);
        reported.extend(adopted::poll(&self.client, queries, has_history).await?);
        if let Err(error) = self.placement.placer.steer(&live).await {
            tracing::warn!("cannot move placeholders to hosts with room: {error}");
        }
        Ok(reported)
    }

    async fn owner_of(&self, id: &str) -> Result<Option<String>> {
        jobs::owner_of(&self.client, id).await
    }

    async fn running_job(&self, id: &str, _: &[u32]) -> Result<Option<RunningJob>> {
        adopted::describe(&self.client, id).await
    }

    fn registers_guests(&self) -> bool {
        self.settings.register_guests
    }

    async fn enrolment(&self, node: &GuestNode) -> Result<Enrolment> {
        let (conf, address) = (self.settings.conf.clone(), node.address);
        let built = tokio::task::spawn_blocking(move || enrolment::build(&conf, address)).await;
        built.map_err(|error| unanswered(error.to_string()))?
    }

    async fn submit_inner(&self, job: &InnerRequest) -> Result<SchedulerJobId> {
        let ticket = self.inner_jobs.take(&job.attempt.to_string());
        let _alone = ticket.wait().await;
        guests::submit_inner(&self.client, job).await
    }

    async fn registered_guests(&self) -> Result<Vec<String>> {
        let nodes = client::nodes(&self.client).await?;
        Ok(nodes.into_iter().filter(is_guest).map(|node| node.name).collect())
    }

    async fn unregister(&self, nodes: &[String]) -> Result<()> {
        guests::unregister(&self.client, nodes).await
    }
}
