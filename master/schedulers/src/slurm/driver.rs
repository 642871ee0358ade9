//! The `Scheduler` trait for Slurm.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use topcluster_doctor::Report;
use topcluster_model::{
    HostChoice, Inventory, JobRole, OwnerQuery, RunningJob, SchedulerError, SchedulerHost,
    SchedulerJob, SchedulerJobId,
};
use topcluster_protocol::node::Enrolment;

use super::client::SLURM;
use super::marks::{Marks, marked};
use super::placement::Placer;
use super::rules::Rules;
use super::settings::SlurmSettings;
use super::{
    account, batch, control, dependencies, doctor, guests, inventory, jobs, reservation, running,
};
use crate::commands::Client;
use crate::error::{Result, refused};
use crate::locks::KeyedLocks;
use crate::narrowing::{Confinement, Narrowing};
use crate::owner::Owner;
use crate::scheduler::{
    EndMail, GuestNode, InnerRequest, PlaceholderRequest, Restart, Scheduler, Trim, listed_queue,
};

/// A host that Slurm gains is excluded from new placeholders after at most this long.
const HOSTS_FRESH_FOR: Duration = Duration::from_secs(30);
/// Each listing of the site renews them sooner.
const RULES_FRESH_FOR: Duration = Duration::from_secs(120);
/// What `sbatch --priority=TOP` gives.
const TOP_PRIORITY: u32 = u32::MAX - 2;

pub struct Slurm {
    settings: SlurmSettings,
    client: Arc<Client>,
    placement: Narrowing<Placer>,
    inner_jobs: KeyedLocks,
    marks: Marks,
    /// The hosts of the listed partitions, from which exclusions are made.
    hosts: Cached<Arc<[String]>>,
    rules: Cached<Rules>,
}

#[derive(Default)]
struct Cached<T>(tokio::sync::Mutex<Option<(T, Instant)>>);

impl<T: Clone> Cached<T> {
    async fn get(&self, fresh_for: Duration, read: impl Future<Output = Result<T>>) -> Result<T> {
        let mut cached = self.0.lock().await;
        match &*cached {
            Some((value, when)) if when.elapsed() < fresh_for => Ok(value.clone()),
            _ => Ok(cached.insert((read.await?, Instant::now())).0.clone()),
        }
    }

    async fn set(&self, value: T) {
        *self.0.lock().await = Some((value, Instant::now()));
    }
}

fn names(hosts: &[SchedulerHost]) -> Arc<[String]> {
    hosts.iter().map(|host| host.name.clone()).collect()
}

impl Slurm {
    pub fn new(settings: SlurmSettings) -> Self {
        let client = Arc::new(Client::new(&SLURM, &settings.site, None));
        let placement = Narrowing::new(Placer(Arc::clone(&client)));
        let (inner_jobs, marks, hosts, rules) = Default::default();
        Self { settings, client, placement, inner_jobs, marks, hosts, rules }
    }

    async fn exclusions(
        &self,
        choice: &HostChoice,
        fresh_for: Duration,
    ) -> Result<Confinement<String>> {
        let read = async {
            let nodes = inventory::nodes(&self.client).await?;
            Ok(names(&inventory::hosts(&nodes, &self.settings.partitions)))
        };
        Ok(Placer::exclusions(&self.hosts.get(fresh_for, read).await?, choice))
    }

    async fn rules(&self) -> Result<Rules> {
        let read = async { Ok(Rules::new(&self.client, &inventory::config(&self.client).await?)) };
        self.rules.get(RULES_FRESH_FOR, read).await
    }

    fn partitions<'a>(&'a self, asked: Option<&'a str>) -> Result<&'a str> {
        let listed = |name| listed_queue(&self.settings.partitions, name);
        match asked {
            Some(all) => all.split(',').try_fold(all, |all, it| listed(Some(it)).and(Ok(all))),
            None => listed(None),
        }
    }

    async fn try_submit(
        &self,
        request: &PlaceholderRequest,
        fresh_for: Duration,
    ) -> Result<SchedulerJobId> {
        let partition = self.partitions(request.queue.as_deref())?;
        let owner = Owner::look_up(&request.owner).await?;
        let rules = self.rules().await?;
        let script = batch::placeholder_script(request, &owner, &self.client.job_path(), &rules)?;
        let script = marked(&script, &self.settings.site, (JobRole::Placeholder, request.attempt));
        let mut options = batch::placeholder_options(request, &self.settings.site, partition);
        dependencies::settle(&self.client, &mut options).await?;
        let submit = async |excluded: String| {
            let mut options = options.clone();
            options.extend((!excluded.is_empty()).then(|| format!("--exclude={excluded}")));
            batch::submit(self.client.call_as(Some(&owner), "sbatch"), &options, &script).await
        };
        let exclusions = self.exclusions(&request.hosts, fresh_for).await?;
        self.placement.submit(request, exclusions, &submit).await
    }
}

/// Whether an exclusion named a host that Slurm has lost since we last looked.
fn names_lost_host<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(SchedulerError::Refused { reason }) if reason.contains("Invalid node name"))
}

#[async_trait]
impl Scheduler for Slurm {
    async fn describe(&self) -> Result<Inventory> {
        let (client, listed) = (&*self.client, &self.settings.partitions);
        let (mut nodes, config) =
            tokio::try_join!(inventory::nodes(client), inventory::config(client))?;
        let partitions = inventory::show(client, "partitions").await?;
        let queues = inventory::parse_queues(&partitions, &config, listed)?;
        nodes.retain(|node| node.partitions.iter().any(|it| listed.contains(it)));
        control::resume_after_repeated_starts(client, &mut nodes).await;
        let hosts = inventory::hosts(&nodes, listed);
        self.hosts.set(names(&hosts)).await;
        self.rules.set(Rules::new(client, &config)).await;
        let requeues_by_default =
            !["0", "no", "No"].contains(&inventory::setting(&config, "JobRequeue"));
        Ok(Inventory { hosts, queues, requeues_by_default })
    }

    async fn examine(&self, report: &mut Report) {
        doctor::examine(&self.client, &self.settings, report).await;
    }

    async fn submit_placeholder(&self, request: &PlaceholderRequest) -> Result<SchedulerJobId> {
        let mut outcome = self.try_submit(request, HOSTS_FRESH_FOR).await;
        if names_lost_host(&outcome) {
            outcome = self.try_submit(request, Duration::ZERO).await;
        }
        let id = outcome?;
        if request.urgent && self.settings.requeue_at_head && nix::unistd::geteuid().is_root() {
            // Only root may raise a priority, so this cannot be part of the owner's submission.
            let update = ["update", &format!("JobId={id}"), &format!("Priority={TOP_PRIORITY}")];
            if let Err(error) = self.client.call("scontrol").args(update).run().await {
                tracing::warn!("Slurm job {id} keeps its priority: {error}");
            }
        }
        Ok(id)
    }

    async fn revise_placeholder(&self, id: &str, hosts: &HostChoice) -> Result<()> {
        if !batch::is_job_id(id) {
            return Ok(());
        }
        let outcome =
            self.placement.revise(id, self.exclusions(hosts, HOSTS_FRESH_FOR).await?).await;
        if names_lost_host(&outcome) {
            return self.placement.revise(id, self.exclusions(hosts, Duration::ZERO).await?).await;
        }
        outcome
    }

    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<()> {
        control::cancel(&self.client, ids).await
    }

    async fn requeue_placeholder(&self, id: &str) -> Result<()> {
        control::as_owner(&self.client, id, &["requeue", id]).await
    }

    /// slurmctld saves its state at most every five seconds, and looks once a second whether to.
    fn forgets_starts_for(&self) -> Duration {
        Duration::from_secs(7)
    }

    async fn retain_job(&self, id: &str, restarts: u32) -> Result<()> {
        control::retain(&self.client, id, restarts).await
    }

    async fn restart_job(&self, restart: &Restart) -> Result<()> {
        let excluded = self.exclusions(&restart.hosts, Duration::ZERO).await?.wide;
        control::restart(&self.client, restart, &excluded).await
    }

    async fn trim_placeholder(&self, trim: &Trim) -> Result<()> {
        control::trim(&self.client, trim).await
    }

    async fn mail_end(&self, mail: &EndMail) -> Result<()> {
        let options = batch::mail_options(mail, self.partitions(mail.queue.as_deref())?);
        let sbatch = self.client.call_as(Some(&Owner::look_up(&mail.owner).await?), "sbatch");
        let script = format!("#!/bin/sh\nexit {}\n", mail.exit_code);
        batch::submit(sbatch, &options, &script).await.map(drop)
    }

    async fn poll(&self, queries: &[OwnerQuery]) -> Result<Vec<SchedulerJob>> {
        let mut reported = Vec::new();
        for OwnerQuery { owner, placeholders } in queries {
            let owner = Owner::look_up(owner).await?;
            let listed = jobs::list(&self.client, &self.marks, &owner, placeholders).await?;
            reported.extend(jobs::recall(&self.client, &owner, placeholders, &listed).await);
            reported.extend(listed);
        }
        self.placement.observe(&reported);
        Ok(reported)
    }

    fn owners_per_poll(&self) -> usize {
        1
    }

    async fn owner_of(&self, id: &str) -> Result<Option<String>> {
        control::owner_of(&self.client, id).await
    }

    async fn running_job(&self, id: &str, cores: &[u32]) -> Result<Option<RunningJob>> {
        running::describe(&self.client, id, cores).await
    }

    async fn keeper_options(&self) -> Result<Vec<String>> {
        Ok(self.rules().await?.keeper_options)
    }

    fn registers_guests(&self) -> bool {
        self.settings.virtual_partition.is_some()
    }

    async fn enrolment(&self, node: &GuestNode) -> Result<Enrolment> {
        guests::enrolment(node, &self.settings.munge_key).await
    }

    async fn submit_inner(&self, job: &InnerRequest) -> Result<SchedulerJobId> {
        let SlurmSettings { site, virtual_partition, guest_account, .. } = &self.settings;
        let partition = virtual_partition.as_deref();
        let partition = partition.ok_or_else(|| refused("the site has no virtual partition"))?;
        let owner = Owner::look_up(&job.owner).await?;
        let ticket = self.inner_jobs.take(&job.attempt.to_string());
        let _alone = ticket.wait().await;

        let (earlier, is_closed) = tokio::join!(
            jobs::list(&self.client, &self.marks, &owner, &[]),
            reservation::check_partition(&self.client, partition)
        );
        let is_this =
            |seen: &SchedulerJob| seen.role == JobRole::Inner && seen.attempt == job.attempt;
        if let Some(earlier) = earlier?.into_iter().find(is_this) {
            return Ok(earlier.id);
        }
        let names: Vec<_> = job.nodes.iter().map(|node| node.name.as_str()).collect();
        is_closed?;
        guests::await_registration(&self.client, &names, partition).await?;
        let reservation = reservation::make(&self.client, partition, job).await?;
        let mut options = batch::inner_options(job, site, partition);
        options.push(format!("--reservation={reservation}"));
        options.extend(guest_account.iter().map(|account| format!("--account={account}")));
        let script = marked(&batch::inner_script(&owner)?, site, (JobRole::Inner, job.attempt));
        let submit =
            || batch::submit(self.client.call_as(Some(&owner), "sbatch"), &options, &script);
        match guest_account {
            Some(it) => account::submit_in(&self.client, [it, partition, &job.owner], submit).await,
            None => submit().await,
        }
    }

    async fn registered_guests(&self) -> Result<Vec<String>> {
        let nodes = inventory::nodes(&self.client).await?;
        Ok(nodes.into_iter().filter(|node| node.is_guest).map(|node| node.name).collect())
    }

    async fn unregister(&self, nodes: &[String]) -> Result<()> {
        let names: Vec<_> = nodes.iter().map(String::as_str).collect();
        guests::unregister(&self.client, &names).await
    }
}
