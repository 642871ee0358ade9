//! A VM's time as one node: routes the node's orders to the workers, and answers repeats.

use std::collections::{HashMap, HashSet, VecDeque};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};

use tokio::net::UnixStream;
use topcluster_model::{NodeId, SaveId};
use topcluster_protocol::allocation::Signalling;
use topcluster_protocol::guest::{GuestToHost, Tenant};
use topcluster_protocol::node::{
    Call, CallFailure, Enrolment, Install, Launch, NodeOrder, NodeReport, SharedPath,
};
use topcluster_protocol::pack;

use super::account::Owner;
use super::disk::Disk;
use super::error::GuestError;
use super::host::Host;
use super::spare::Spare;
use super::worker::{self, Event, Worker, WorkerId, Workers};
use super::{enrolment, etc, free_pages, outside, overlay, wipe};
use crate::error::{Cannot, Doing};
use crate::own_command::OwnCommand;
use crate::share::{Holder, Mounts, may_cover};
use crate::sync::lock;
use crate::{own_image, stand_in};

pub(super) struct Tenancy {
    pub(super) node: NodeId,
    pub(super) is_frozen: bool,
    owner: Owner,
    mounts: Arc<Mutex<Mounts>>,
    /// The runner's open calls for directories, which it repeats until they are answered.
    sharing: HashSet<u64>,
    disk: Disk,
    host: Host,
    agent: OwnCommand,
    workers: Workers,
    installs: Installs,
    /// Set by `Join`, and holds its outcome once there is one.
    enrolled: Option<Option<NodeReport>>,
    run: Run,
    /// Admins' shells by session, with their open calls. A shell stays listed after it ends.
    admin_shells: HashMap<u64, (Worker, HashSet<u64>)>,
}

#[derive(Default)]
struct Installs {
    worker: Option<(Worker, String)>,
    queued: VecDeque<Box<Install>>,
    outcomes: HashMap<String, NodeReport>,
}

#[derive(Default)]
struct Run {
    /// The spare, which waits for `Launch`.
    own_runner: Option<Worker>,
    /// The runner from the scheduler's inner job, which may connect before or after `Launch`.
    inner_runner: Option<Worker>,
    waiting: Option<Box<Launch>>,
    /// The runner that was given the job.
    runner: Option<Worker>,
    launched: bool,
    is_inner_job: bool,
    /// Whether the job's own code may have run here.
    payload_began: bool,
    progress: Option<NodeReport>,
    finishing: bool,
    /// The scheduler is taking the allocation away, so the runner's end is not a failure.
    vacating: bool,
    /// The guest has come from a checkpoint, and its runner has yet to hear where it is.
    has_moved: bool,
}

impl Tenancy {
    pub(super) fn begin(
        mut tenant: Tenant,
        host: Host,
        agent: OwnCommand,
        spare: Option<Spare>,
    ) -> Result<Self, GuestError> {
        if own_image::is_in_use() {
            // A container image may keep its files anywhere, and the job's own directories come later.
            tenant
                .shares
                .iter_mut()
                .for_each(|shares| shares.directories.retain(|it| may_cover(it)));
            if tenant.root {
                overlay::open_to_root().doing("give the job's image to root")?;
            }
        }
        let shared = tenant.shares.as_ref().map_or(&[][..], |shares| &shares.directories);
        let (owner, to_host) = (Owner::create(tenant.owner, shared, tenant.root)?, host.clone());
        let lost = move |reason| to_host.send(GuestToHost::Failed { reason });
        let mut workers = Workers::new();
        // Without it, `Launch` starts a runner, and reports why if that fails too.
        let spare = spare.and_then(|spare| spare.give_to(&owner).ok());
        let own_runner = spare.map(|(link, child)| workers.connect(link, Some(child)));
        Ok(Self {
            node: tenant.node,
            is_frozen: false,
            mounts: Arc::new(
                Mounts::of(
                    tenant.shares,
                    Holder { uid: owner.uid, gid: owner.gid, is_root: owner.is_root },
                    lost,
                )?
                .into(),
            ),
            sharing: HashSet::new(),
            disk: Disk::new(),
            owner,
            host,
            agent,
            workers,
            installs: Installs::default(),
            enrolled: None,
            run: Run { own_runner, ..Run::default() },
            admin_shells: HashMap::new(),
        })
    }

    pub(super) async fn end(&mut self) -> Result<(), GuestError> {
        self.workers = Workers::new();
        self.run = Run { finishing: true, ..Run::default() };
        let (owner, mounts) = (self.owner.clone(), self.mounts.clone());
        // The wipe runs on a thread, so that the heartbeat goes on.
        let wipe = move || wipe::everything_of(&owner, &mut lock(&mounts));
        let wiped = tokio::task::spawn_blocking(wipe).await;
        wiped.doing("wipe the guest")??;
        if !self.admin_shells.is_empty() {
            return Err(GuestError::AdminEntered);
        }
        if self.installs.worker.is_some() { Err(GuestError::InstallCutShort) } else { Ok(()) }
    }

    pub(super) async fn freeze(&mut self, save: SaveId) -> Result<Option<String>, GuestError> {
        // A program that has been told to end must not be resumed.
        if self.run.vacating || self.run.finishing {
            return Err(GuestError::JobEnding);
        }
        self.is_frozen = true;
        let mounts = self.mounts.clone();
        let freeze = move || {
            free_pages::drop_cache();
            lock(&mounts).freeze(save)
        };
        Ok(tokio::task::spawn_blocking(freeze).await.doing("freeze the guest")??)
    }

    pub(super) fn thaw(&mut self, tenant: &Tenant) -> Result<(), GuestError> {
        let has_moved = std::mem::replace(&mut self.node, tenant.node) != tenant.node;
        if has_moved {
            outside::reset_connections().doing("end the connections with the outside")?;
            self.run.has_moved = true;
        }
        self.is_frozen = false;
        lock(&self.mounts).thaw(tenant.shares.clone().filter(|_| has_moved));
        Ok(())
    }

    pub(super) fn carry_out(&mut self, order: NodeOrder) {
        let mut shells = self.admin_shells.values_mut();
        if let NodeOrder::Reply { call, .. } = &order
            && let Some(worker) = shells.find_map(|(it, calls)| calls.remove(call).then_some(it))
        {
            return worker.send(order);
        }
        match order {
            NodeOrder::Enter(shell) => {
                if !self.admin_shells.contains_key(&shell.session)
                    && let Ok(worker) =
                        self.workers.start(worker::child(self.agent.with(&["admin-shell"]), None))
                {
                    worker.send(order);
                    self.admin_shells.insert(shell.session, (worker, HashSet::new()));
                }
            }
            NodeOrder::Install(install) => self.install(install),
            NodeOrder::Join(enrolment) => self.join(enrolment),
            NodeOrder::Launch(launch) => self.launch(launch),
            NodeOrder::Finish => {
                let run = &mut self.run;
                (run.finishing, run.waiting) = (true, None);
                (run.own_runner, run.inner_runner) = (None, None);
                match &run.runner {
                    Some(runner) => runner.send(order),
                    None => self.host.report(NodeReport::Finished),
                }
            }
            NodeOrder::Signal(signalling) => {
                let ends = matches!(signalling, Signalling::End { .. });
                self.run.vacating |= ends;
                match &self.run.runner {
                    Some(runner) => runner.send(order),
                    None if ends => self.host.report(NodeReport::Vacated),
                    None => {}
                }
            }
            NodeOrder::Reply { .. } | NodeOrder::Pass { .. } => {
                let is_reply = matches!(order, NodeOrder::Reply { .. });
                self.run.payload_began |= !is_reply;
                let installer = self.installs.worker.as_ref().filter(|_| is_reply);
                let installer = installer.map(|(worker, _)| worker);
                if let Some(worker) = installer.or(self.run.runner.as_ref()) {
                    worker.send(order);
                }
            }
        }
    }

    /// Takes a connection to the runner's socket, if it can be the inner job's.
    pub(super) fn admit(&mut self, connection: UnixStream) {
        let run = &mut self.run;
        let is_expected = !run.finishing && (!run.launched || run.waiting.is_some());
        let is_owner = connection.peer_cred().is_ok_and(|peer| peer.uid() == self.owner.uid);
        if is_expected && is_owner && run.inner_runner.is_none() {
            run.inner_runner = Some(self.workers.connect(connection, None));
            run.hand_to_inner_job();
        }
    }

    /// Never returns without a tenancy. Safe to cancel.
    pub(super) async fn handle_next_event(tenancy: Option<&mut Self>) {
        let Some(this) = tenancy else { return std::future::pending().await };
        let event = tokio::select! {
            event = this.workers.events.recv() => event,
            _ = this.disk.checks.tick() => None,
        };
        // The disk is also checked before each report, after which the job's files may be removed.
        if this.disk.has_just_filled() {
            this.host.send(GuestToHost::DiskFilled);
        }
        match event {
            Some(Event::Report(worker, report)) => this.on_report(worker, report),
            Some(Event::Gone(worker, status)) => this.on_worker_gone(worker, status),
            Some(Event::Enrolled(outcome)) => {
                this.enrolled = Some(Some(outcome.clone()));
                this.host.report(outcome);
            }
            Some(Event::Reply(reply)) => {
                if let NodeOrder::Reply { call, .. } = &reply {
                    this.sharing.remove(call);
                }
                this.run.runner.iter().for_each(|it| it.send(reply.clone()))
            }
            None => {}
        }
    }

    fn on_report(&mut self, worker: WorkerId, report: NodeReport) {
        if let NodeReport::Call { call, .. } = &report
            && let Some((_, calls)) = self.admin_shells.values_mut().find(|(it, _)| it.id == worker)
        {
            calls.insert(*call);
            return self.host.report(report);
        }
        let from_installer = self.installs.worker.as_ref().is_some_and(|(it, _)| it.id == worker);
        let from_runner = self.run.runner.as_ref().is_some_and(|it| it.id == worker);
        match report {
            NodeReport::Call { call, request: Call::Share(paths) } if from_runner => {
                self.share(call, paths);
            }
            NodeReport::Call { .. } if from_installer || from_runner => self.host.report(report),
            NodeReport::Installed { .. } | NodeReport::InstallFailed { .. } if from_installer => {
                if let Some((_, digest)) = self.installs.worker.take() {
                    self.conclude_install(digest, report);
                }
            }
            NodeReport::Reached { .. }
            | NodeReport::Started
            | NodeReport::Exited(_)
            | NodeReport::Failed { .. }
                if from_runner =>
            {
                self.run.payload_began |= report == NodeReport::Started;
                self.advance(report);
            }
            _ => {}
        }
    }

    fn share(&mut self, call: u64, paths: Vec<SharedPath>) {
        if !self.sharing.insert(call) {
            return;
        }
        let mounts = self.mounts.clone();
        let add = move || pack(&lock(&mounts).add(paths).map_err(failure)?).map_err(failure);
        self.workers.background(async move {
            let result = tokio::task::spawn_blocking(add).await;
            let result = result.unwrap_or_else(|panic| Err(failure(panic)));
            Event::Reply(NodeOrder::Reply { call, result })
        });
    }

    fn on_worker_gone(&mut self, worker: WorkerId, status: Option<ExitStatus>) {
        let how = status.map(|status| format!(" ({status})")).unwrap_or_default();
        if let Some((_, digest)) = self.installs.worker.take_if(|(it, _)| it.id == worker) {
            let reason = format!("the install worker ended without a result{how}");
            self.fail_install(digest, reason, true);
        }
        let run = &mut self.run;
        run.own_runner.take_if(|it| it.id == worker);
        run.inner_runner.take_if(|it| it.id == worker);
        if run.runner.take_if(|it| it.id == worker).is_none() {
            return;
        }
        if run.vacating {
            self.host.report(NodeReport::Vacated);
        }
        if run.finishing {
            self.host.report(NodeReport::Finished);
        } else if !run.vacating
            && !matches!(run.progress, Some(NodeReport::Exited(_) | NodeReport::Failed { .. }))
        {
            // Only the scheduler, the job itself or the job's use of memory ends a runner.
            let site_fault = run.is_inner_job || !run.payload_began;
            let reason = format!("the job's runner ended before the job did{how}");
            self.advance(NodeReport::Failed { reason, site_fault });
        }
    }

    fn install(&mut self, install: Box<Install>) {
        let digest = install.installation.digest.clone();
        let installs = &mut self.installs;
        if let Some(outcome) = installs.outcomes.get(&digest) {
            return self.host.report(outcome.clone());
        }
        if let Some((_, running)) = &installs.worker {
            let mut queued = installs.queued.iter().map(|queued| &queued.installation.digest);
            if *running != digest && !queued.any(|queued| *queued == digest) {
                installs.queued.push_back(install);
            }
            return;
        }
        match self.workers.start(worker::child(self.agent.with(&["install"]), None)) {
            Ok(worker) => {
                worker.send(NodeOrder::Install(install));
                installs.worker = Some((worker, digest));
            }
            Err(error) => {
                let reason = format!("cannot start the install worker: {error}");
                self.fail_install(digest, reason, false);
            }
        }
    }

    fn fail_install(&mut self, digest: String, reason: String, worker_died: bool) {
        let failure = NodeReport::InstallFailed { digest: digest.clone(), reason, worker_died };
        self.conclude_install(digest, failure);
    }

    fn conclude_install(&mut self, digest: String, outcome: NodeReport) {
        self.installs.outcomes.insert(digest, outcome.clone());
        self.host.report(outcome);
        if let Some(next) = self.installs.queued.pop_front() {
            self.install(next);
        }
    }

    fn join(&mut self, enrolment: Enrolment) {
        match &self.enrolled {
            Some(Some(outcome)) => self.host.report(outcome.clone()),
            Some(None) => {}
            None => {
                self.enrolled = Some(None);
                self.workers.background(async {
                    Event::Enrolled(match enrolment::join(enrolment).await {
                        Ok(()) => NodeReport::Joined,
                        Err(error) => site_fault(&error),
                    })
                });
            }
        }
    }

    fn launch(&mut self, launch: Box<Launch>) {
        if self.run.launched || self.run.finishing {
            if let Some(runner) = &self.run.runner
                && std::mem::take(&mut self.run.has_moved)
            {
                runner.send(NodeOrder::Launch(launch));
            }
            if let Some(report) =
                NodeReport::repeated(self.run.progress.clone(), self.run.finishing)
            {
                self.host.report(report);
            }
            return;
        }
        (self.run.launched, self.run.is_inner_job) = (true, launch.awaits_inner_job);
        if let Err(error) = self.hand_over(launch) {
            self.advance(site_fault(&error));
        }
    }

    fn hand_over(&mut self, launch: Box<Launch>) -> Result<(), Cannot> {
        let (own_runner, is_registered) = (self.run.own_runner.take(), self.enrolled.is_some());
        // The guest's own name is there already.
        let others = (0..).zip(&launch.peers).filter(|(rank, _)| *rank != launch.rank);
        let others = others.map(|(_, peer)| (peer.name.as_str(), peer.address));
        // The scheduler's commands name hosts, and a job means its VMs on them by those names.
        let guests = launch.peers.iter().filter(|peer| peer.name != peer.host && !is_registered);
        let hosts = guests.map(|peer| (peer.host.as_str(), peer.address));
        let known = launch.known_hosts.iter().map(|(name, address)| (name.as_str(), *address));
        let mut named = HashSet::new();
        etc::add_hosts(others.chain(hosts).chain(known).filter(|(name, _)| named.insert(*name)))?;
        stand_in::link(&launch, is_registered).doing("link the scheduler's commands")?;
        if launch.awaits_inner_job {
            self.run.waiting = Some(launch);
            self.run.hand_to_inner_job();
        } else {
            let runner = own_runner.map_or_else(|| self.start_runner(), Ok)?;
            runner.send(NodeOrder::Launch(launch));
            self.run.runner = Some(runner);
        }
        Ok(())
    }

    fn start_runner(&mut self) -> Result<Worker, Cannot> {
        let command = worker::child(self.agent.with(&["runner", "--on-stdin"]), Some(&self.owner));
        self.workers.start(command).doing(format_args!("start a runner as {}", self.owner.name))
    }

    fn advance(&mut self, report: NodeReport) {
        self.run.progress = Some(report.clone());
        self.host.report(report);
    }
}

impl Run {
    fn hand_to_inner_job(&mut self) {
        if let Some(runner) = &self.inner_runner
            && let Some(launch) = self.waiting.take()
        {
            runner.send(NodeOrder::Launch(launch));
            self.runner = self.inner_runner.take();
        }
    }
}

fn failure(error: impl std::fmt::Display) -> CallFailure {
    CallFailure(error.to_string())
}

fn site_fault(error: &impl ToString) -> NodeReport {
    NodeReport::Failed { reason: error.to_string(), site_fault: true }
}
