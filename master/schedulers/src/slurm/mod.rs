//! Slurm, through its commands.

mod account;
mod batch;
mod client;
mod control;
mod dependencies;
mod doctor;
mod guest_config;
mod guests;
mod hostlist;
mod inventory;
mod jobs;
mod marks;
mod placement;
mod reservation;
mod rules;
mod squeue;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use topcluster_doctor::Report;
use topcluster_protocol::node::Enrolment;

use crate::narrowing::{Confinement, Narrowing};
use crate::owner::Owner;
use crate::turns::Turns;
use crate::{
    EndMail, GuestNode, HoldRequest, HostChoice, InnerRequest, JobRole, Scheduler, SchedulerError,
};
use crate::{
    SchedulerHost, SchedulerJobId, Sighting, SiteLimits, Trim, Watch, listed_queue, refused,
};
use client::{Client, SLURM};
use marks::{Marks, marked};
use placement::Placer;
use rules::Rules;

/// A host that Slurm gains is excluded from new holds after at most this long.
const HOSTS_FRESH_FOR: Duration = Duration::from_secs(30);
/// What `sbatch --priority=TOP` gives.
const TOP_PRIORITY: u32 = u32::MAX - 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlurmSettings {
    /// Marks our jobs.
    pub site: String,
    /// The first is the default.
    pub partitions: Vec<String>,
    /// Where guests register. Without it, none do.
    pub virtual_partition: Option<String>,
    /// For inner jobs, in place of their owners' own.
    pub guest_account: Option<String>,
    /// On the hosts.
    pub munge_key: PathBuf,
    /// Gives an urgent hold the top priority, if the master is root.
    pub requeue_at_head: bool,
}

pub struct Slurm {
    settings: SlurmSettings,
    client: Arc<Client>,
    placement: Narrowing<Placer>,
    inner_jobs: Turns,
    marks: Marks,
    hosts: tokio::sync::Mutex<Option<KnownHosts>>,
    /// With when they were read.
    rules: tokio::sync::Mutex<Option<(Rules, Instant)>>,
}

/// The hosts of the listed partitions, from which exclusions are made.
struct KnownHosts {
    names: Arc<[String]>,
    read: Instant,
}

impl SlurmSettings {
    pub fn new(site: String, partitions: Vec<String>, virtual_partition: Option<String>) -> Self {
        let munge_key = "/etc/munge/munge.key".into();
        Self {
            site,
            partitions,
            virtual_partition,
            guest_account: None,
            munge_key,
            requeue_at_head: false,
        }
    }
}

impl KnownHosts {
    fn new(hosts: &[SchedulerHost]) -> Self {
        let names = hosts.iter().map(|host| host.name.clone()).collect();
        Self { names, read: Instant::now() }
    }
}

impl Slurm {
    pub fn new(settings: SlurmSettings) -> Self {
        let client = Arc::new(Client::new(&SLURM, None));
        let placement = Narrowing::new(Placer(Arc::clone(&client)));
        Self {
            settings,
            client,
            placement,
            inner_jobs: Turns::default(),
            marks: Marks::default(),
            hosts: None.into(),
            rules: None.into(),
        }
    }

    async fn exclusions(
        &self,
        choice: &HostChoice,
        fresh_for: Duration,
    ) -> Result<Confinement<String>, SchedulerError> {
        let mut hosts = self.hosts.lock().await;
        let known = match hosts.take().filter(|known| known.read.elapsed() < fresh_for) {
            Some(known) => known,
            None => {
                let nodes = inventory::nodes(&self.client).await?;
                KnownHosts::new(&inventory::hosts(&nodes, &self.settings.partitions))
            }
        };
        let names = Arc::clone(&hosts.insert(known).names);
        drop(hosts);
        Ok(Placer::exclusions(&names, choice))
    }

    async fn rules(&self) -> Result<Rules, SchedulerError> {
        let mut rules = self.rules.lock().await;
        let known = match rules.take().filter(|(_, read)| read.elapsed() < HOSTS_FRESH_FOR) {
            Some(known) => known,
            None => {
                let config = inventory::config(&self.client).await?;
                (Rules::new(&self.client, &config), Instant::now())
            }
        };
        Ok(rules.insert(known).0.clone())
    }

    fn partitions<'a>(&'a self, asked: Option<&'a str>) -> Result<&'a str, SchedulerError> {
        let listed = |name| listed_queue(&self.settings.partitions, name);
        match asked {
            Some(all) => all.split(',').try_fold(all, |all, it| listed(Some(it)).and(Ok(all))),
            None => listed(None),
        }
    }

    async fn submit_placeholder(
        &self,
        hold: &HoldRequest,
        fresh_for: Duration,
    ) -> Result<SchedulerJobId, SchedulerError> {
        let partition = self.partitions(hold.queue.as_deref())?;
        let owner = Owner::look_up(&hold.owner).await?;
        let rules = self.rules().await?;
        let script = batch::hold_script(hold, &owner, &self.client.job_path(), &rules)?;
        let script = marked(&script, &self.settings.site, (JobRole::Hold, hold.attempt));
        let mut options = batch::hold_options(hold, &self.settings.site, partition);
        dependencies::settle(&self.client, &mut options).await?;
        let submit = async |excluded: String| {
            let mut options = options.clone();
            options.extend((!excluded.is_empty()).then(|| format!("--exclude={excluded}")));
            batch::submit(self.client.call_as(Some(&owner), "sbatch"), &options, &script).await
        };
        let exclusions = self.exclusions(&hold.hosts, fresh_for).await?;
        self.placement.submit(hold, exclusions, &submit).await
    }

    /// Only root may ask for it, and the hold was submitted by its owner.
    async fn move_to_head(&self, id: &str) {
        let update = ["update".into(), format!("JobId={id}"), format!("Priority={TOP_PRIORITY}")];
        if let Err(error) = self.client.call("scontrol").args(update).run().await {
            tracing::warn!("Slurm job {id} keeps its priority: {error}");
        }
    }
}

/// Whether an exclusion named a host that Slurm has lost since we last looked.
fn names_lost_host<T>(outcome: &Result<T, SchedulerError>) -> bool {
    matches!(outcome, Err(SchedulerError::Refused { reason }) if reason.contains("Invalid node name"))
}

#[async_trait]
impl Scheduler for Slurm {
    async fn describe(&self) -> Result<SiteLimits, SchedulerError> {
        let (client, listed) = (&*self.client, &self.settings.partitions);
        let (mut nodes, config) =
            tokio::try_join!(inventory::nodes(client), inventory::config(client))?;
        let queues = inventory::queues(client, &config, listed).await?;
        nodes.retain(|node| node.partitions.iter().any(|it| listed.contains(it)));
        control::resume_after_repeated_starts(client, &mut nodes).await;
        let hosts = inventory::hosts(&nodes, listed);
        *self.hosts.lock().await = Some(KnownHosts::new(&hosts));
        *self.rules.lock().await = Some((Rules::new(client, &config), Instant::now()));
        let requeues_by_default =
            !["0", "no", "No"].contains(&inventory::setting(&config, "JobRequeue"));
        Ok(SiteLimits { hosts, queues, requeues_by_default })
    }

    async fn examine(&self, report: &mut Report) {
        doctor::examine(&self.client, &self.settings, report).await;
    }

    async fn submit_hold(&self, hold: &HoldRequest) -> Result<SchedulerJobId, SchedulerError> {
        let mut outcome = self.submit_placeholder(hold, HOSTS_FRESH_FOR).await;
        if names_lost_host(&outcome) {
            outcome = self.submit_placeholder(hold, Duration::ZERO).await;
        }
        let id = outcome?;
        if hold.urgent && self.settings.requeue_at_head && nix::unistd::geteuid().is_root() {
            self.move_to_head(&id).await;
        }
        Ok(id)
    }

    async fn revise_hold(&self, id: &str, hosts: &HostChoice) -> Result<(), SchedulerError> {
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

    async fn cancel(&self, ids: &[SchedulerJobId]) -> Result<(), SchedulerError> {
        control::cancel(&self.client, ids).await
    }

    async fn requeue_hold(&self, id: &str) -> Result<(), SchedulerError> {
        control::requeue(&self.client, id).await
    }

    async fn trim_hold(&self, trim: &Trim) -> Result<(), SchedulerError> {
        control::trim(&self.client, trim).await
    }

    async fn mail_end(&self, mail: &EndMail) -> Result<(), SchedulerError> {
        let options = batch::mail_options(mail, self.partitions(mail.queue.as_deref())?);
        let sbatch = self.client.call_as(Some(&Owner::look_up(&mail.owner).await?), "sbatch");
        batch::submit(sbatch, &options, &format!("#!/bin/sh\nexit {}\n", mail.exit_code))
            .await
            .map(drop)
    }

    async fn poll(&self, watches: &[Watch]) -> Result<Vec<Sighting>, SchedulerError> {
        let mut sightings = Vec::new();
        for Watch { owner, holds } in watches {
            let owner = Owner::look_up(owner).await?;
            let listed = jobs::list(&self.client, &self.marks, &self.settings.site, &owner).await?;
            sightings.extend(jobs::recall(&self.client, &owner, holds, &listed).await);
            sightings.extend(listed);
        }
        self.placement.notice(&sightings);
        Ok(sightings)
    }

    fn owners_per_poll(&self) -> usize {
        1
    }

    async fn owner_of(&self, id: &str) -> Result<Option<String>, SchedulerError> {
        control::owner_of(&self.client, id).await
    }

    fn registers_guests(&self) -> bool {
        self.settings.virtual_partition.is_some()
    }

    async fn enrolment(&self, node: &GuestNode) -> Result<Enrolment, SchedulerError> {
        guests::enrolment(node, &self.settings.munge_key).await
    }

    async fn submit_inner(&self, job: &InnerRequest) -> Result<SchedulerJobId, SchedulerError> {
        let SlurmSettings { site, virtual_partition, guest_account, .. } = &self.settings;
        let partition = virtual_partition.as_deref();
        let partition = partition.ok_or_else(|| refused("the site has no virtual partition"))?;
        let owner = Owner::look_up(&job.owner).await?;
        let turn = self.inner_jobs.take(&job.attempt.to_string());
        let _alone = turn.wait().await;

        let (earlier, is_closed) = tokio::join!(
            jobs::list(&self.client, &self.marks, site, &owner),
            reservation::check_partition(&self.client, partition)
        );
        let is_this = |seen: &Sighting| seen.role == JobRole::Inner && seen.attempt == job.attempt;
        if let Some(earlier) = earlier?.into_iter().find(is_this) {
            return Ok(earlier.id);
        }
        let names: Vec<_> = job.nodes.iter().map(|node| node.name.as_str()).collect();
        is_closed?;
        guests::await_registration(&self.client, &names, partition).await?;
        let reservation = reservation::make(&self.client, site, partition, job).await?;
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

    async fn registered_guests(&self) -> Result<Vec<String>, SchedulerError> {
        let nodes = inventory::nodes(&self.client).await?;
        Ok(nodes.into_iter().filter(|node| node.is_guest).map(|node| node.name).collect())
    }

    async fn unregister(&self, nodes: &[String]) -> Result<(), SchedulerError> {
        let names: Vec<_> = nodes.iter().map(String::as_str).collect();
        guests::unregister(&self.client, &self.settings.site, &names).await
    }
}
