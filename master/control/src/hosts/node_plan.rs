//! What a node installs and runs: its job's templates and payload, instantiated for it.
//!
//! A [`NodePlan`] is all that the master knows of a node. The driver reads the job's submission and
//! templates away from the master's task, and the plan makes the order of the two.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use topcluster_addl::{Cluster, Operation, Package, Plan, Platform, Session, Stack, Target};
use topcluster_engine::{AllocationId, App, Demand, InstallOrder, Node, Place};
use topcluster_model::{ImageSource, JobId, Name, NodeKind, RunMode, SchedulerKind, Software};
use topcluster_protocol::node::{Install, Launch, Payload, Peer};
use topcluster_protocol::staging::permit;

use crate::{Config, Control, Submission};

/// `run` may be used on a login node, where `scancel` of a small number would end a real job.
const BEYOND_SLURMS_IDS: u64 = 2_000_000_000;

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error("one of its nodes has gone")]
    NodeGone,
    #[error(transparent)]
    Template(#[from] topcluster_addl::Error),
}

pub struct NodePlan {
    pub place: Place,
    pub job: JobId,
    pub array: Option<JobId>,
    pub demand: Arc<Demand>,
    config: Arc<Config>,
    name: Name,
    mark: AllocationId,
    mode: RunMode,
    /// The scheduler's ids for the placeholder and for the array.
    placeholder: Option<Name>,
    array_id: Option<Name>,
    implied_memory_per_core_mib: Option<u64>,
    memory_advice: Option<String>,
    /// The system that the job asks for, or else that of its VMs.
    os: Option<Name>,
    image: Option<ImageSource>,
    installing: Option<InstallOrder>,
    /// All of the job's nodes, by rank.
    nodes: Vec<PlannedNode>,
}

struct PlannedNode {
    name: String,
    host: Name,
    address: Option<IpAddr>,
    router: Option<SocketAddr>,
    cores: u32,
    kind: NodeKind,
    platform: Option<Platform>,
    /// The digests of what it gets from templates. A host may have the admin's own of the rest.
    templated: Vec<Name>,
}

impl Control {
    pub fn node_plan(&self, place: Place) -> Option<NodePlan> {
        let (alloc, job) =
            (self.engine.allocation(place.node.attempt)?, self.job_in(place.node.attempt)?);
        let needs = &job.demand.needs;
        let plan = |node: &Node| {
            let facts = self.engine.host(node.host).facts.as_ref();
            let apps = match (facts, node.vm) {
                (Some(facts), None) => facts.to_install(needs),
                _ => needs.stack.iter().collect(),
            };
            PlannedNode {
                name: self.node_name(node),
                host: self.engine.host(node.host).name.clone(),
                address: self.address_of(node),
                router: node
                    .vm
                    .and_then(|vm| Some((facts?.address?, self.engine.vm(vm)?.router?).into())),
                cores: node.cores,
                kind: node.kind(),
                platform: facts.and_then(|facts| match node.vm {
                    Some(vm) => Some(facts.platform(&self.engine.vm(vm)?.kind.os)),
                    None => Some(facts.platform(&facts.os)),
                }),
                templated: apps.into_iter().map(|app| app.digest.clone()).collect(),
            }
        };
        let guests_os = |node: &Node| Some(self.engine.vm(node.vm?)?.kind.os.clone());
        Some(NodePlan {
            place,
            job: job.id,
            array: job.array,
            demand: job.demand.clone(),
            config: self.config.clone(),
            name: job.name.clone(),
            mark: alloc.submitted_as(),
            mode: alloc.mode,
            placeholder: alloc.placeholder.id.clone(),
            array_id: job
                .array
                .and_then(|array| self.arrays.get(&array)?.record.scheduler_id.clone()),
            implied_memory_per_core_mib: self.engine.implied_memory_per_core_mib(alloc),
            memory_advice: self.memory_advice(alloc, place.node.rank),
            os: job.demand.needs.os.clone().or_else(|| alloc.nodes.iter().find_map(guests_os)),
            image: alloc.image.as_ref().map(|image| image.source.clone()),
            installing: alloc.nodes.get(place.node.rank as usize)?.installing().cloned(),
            nodes: alloc.nodes.iter().map(plan).collect(),
        })
    }

    pub fn node_name(&self, node: &Node) -> String {
        node.vm.map_or_else(|| self.engine.host(node.host).name.to_string(), |vm| self.vm_name(vm))
    }

    pub(crate) fn address_of(&self, node: &Node) -> Option<IpAddr> {
        match node.vm {
            Some(vm) => self.engine.vm(vm)?.address,
            None => self.engine.host(node.host).facts.as_ref()?.address,
        }
    }
}

impl NodePlan {
    pub fn install(
        &self,
        order: &InstallOrder,
        stack: Option<&Stack>,
    ) -> Result<Install, OrderError> {
        let rank = self.place.node.rank as usize;
        let (stack, target) = stack.zip(self.target(rank)).ok_or(OrderError::NodeGone)?;
        Ok(Install {
            installation: stack.installation(order.index, &target)?,
            method: order.method,
            root: target.root,
            evict: order.evict.iter().map(ToString::to_string).collect(),
            cores: self.nodes[rank].cores,
        })
    }

    /// The submission must be whole, with its passwords and with its array's script.
    pub fn launch(
        &self,
        submission: Submission,
        stack: Option<&Stack>,
    ) -> Result<Launch, OrderError> {
        let (Session { environment, start, stop }, rank) =
            (self.session(stack)?, self.place.node.rank);
        let peer = |node: &PlannedNode| {
            Some(Peer {
                name: node.name.clone(),
                host: node.host.to_string(),
                address: node.address?,
                cores: node.cores,
                kind: node.kind,
                router: node.router,
            })
        };
        let secret =
            self.config.secret.as_ref().map(|secret| secret.remote_start(self.place.node.attempt));
        let (apps, label) = (&self.demand.needs.stack, |app: &App| app.label.to_string());
        let here = self.nodes.get(rank as usize);
        let is_from_template =
            |app: &&App| here.is_some_and(|it| it.templated.contains(&app.digest));
        Ok(Launch {
            job: self.job,
            rank,
            peers: self
                .nodes
                .iter()
                .map(peer)
                .collect::<Option<_>>()
                .ok_or(OrderError::NodeGone)?,
            secret: secret.unwrap_or_default(),
            awaits_inner_job: self.mode == RunMode::Registered && rank == 0,
            is_resumable: self.demand.resumable.is_some(),
            has_siblings: self.array.is_some() && !submission.payload.setup.own_allocation,
            environment,
            start,
            stop,
            payload: self.payload(submission),
            allocation: None,
            software: Software {
                os: self.os.as_deref().filter(|_| self.image.is_none()).map(Into::into),
                applications: apps.iter().map(label).collect(),
                image: self.image.clone(),
                root: self.demand.needs.root,
            },
            modules: apps.iter().filter(is_from_template).map(label).collect(),
            memory_advice: self.memory_advice.clone(),
            known_hosts: Vec::new(),
            entrance: None,
        })
    }

    /// The master can reach files and servers that a node cannot, so it fetches only what an admin
    /// has named: in one of the job's templates, or as a mirror.
    pub fn may_fetch(&self, package: &Package, stack: Option<&Stack>) -> bool {
        let is_mirrored =
            |url: &String| self.config.mirrors.iter().any(|mirror| is_under(url, mirror));
        let plans = match &self.installing {
            Some(_) if !package.urls.is_empty() && package.urls.iter().all(is_mirrored) => {
                return true;
            }
            Some(order) => self
                .install(order, stack)
                .map(|it| vec![it.installation.deploy, it.installation.verify]),
            None => self.session(stack).map(|session| [session.start, session.stop].concat()),
        };
        plans.iter().flatten().flat_map(|plan| &plan.steps).any(|step| {
            matches!(&step.operation, Operation::Fetch { package: named, .. } if named == package)
        })
    }

    fn target(&self, rank: usize) -> Option<Target> {
        let platform = self.nodes.get(rank)?.platform.clone()?;
        Some(Target { platform, root: self.config.prefix.clone(), values: BTreeMap::new() })
    }

    fn session(&self, stack: Option<&Stack>) -> Result<Session, OrderError> {
        let own = self.place.node.rank as usize;
        let Some(stack) = stack else { return Ok(Session::default()) };
        let values = [
            ("job.id", self.job.to_string()),
            ("job.name", self.name.to_string()),
            ("job.owner", self.demand.owner.to_string()),
            ("job.cores", self.demand.shape.total_cores().to_string()),
        ];
        let mut cluster = Cluster {
            names: self.nodes.iter().map(|node| node.name.clone()).collect(),
            rank: own as u32,
            values: values.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        };
        let mut session = Session::default();
        for (index, app) in self.demand.needs.stack.iter().take(stack.members().len()).enumerate() {
            let has = |rank: &usize| {
                self.nodes.get(*rank).is_some_and(|node| node.templated.contains(&app.digest))
            };
            let mut ranks = [own].into_iter().chain(0..self.nodes.len()).filter(has);
            let Some((rank, target)) = ranks.find_map(|rank| Some((rank, self.target(rank)?)))
            else {
                continue;
            };
            cluster.rank = rank as u32;
            let part = stack.member_session(index, &target, &cluster)?;
            session.append(if rank == own { part } else { only_barriers(part) });
        }
        Ok(session)
    }

    /// Adds to a stored payload what belongs to one attempt.
    fn payload(&self, Submission { project, mut payload, .. }: Submission) -> Payload {
        payload.wall_time = payload.wall_time.filter(|_| !self.demand.is_batch_job);
        let token =
            self.config.secret.as_ref().map(|it| it.keeper_token(self.mark)).unwrap_or_default();
        payload
            .setup
            .staging
            .iter_mut()
            .for_each(|transfer| transfer.permit = permit(&token, transfer));
        payload
            .environment
            .extend(self.array.map(|id| ("TOPCLUSTER_ARRAY_ID".into(), id.to_string())));
        let Some(script) = &mut payload.setup.script else { return payload };
        let id = self.placeholder.as_deref().map_or_else(|| self.job.to_string(), Into::into);
        let (name, queue) =
            (Some(self.name.to_string()), self.demand.needs.queue.as_deref().map(String::from));
        let (number, array_id) = (self.slurm_number(&id), self.array_id.as_deref());
        let (fallbacks, exact) = match script.dialect {
            SchedulerKind::Slurm => (
                vec![
                    ("SLURM_JOB_ID", number.clone()),
                    ("SLURM_JOBID", number),
                    ("SLURM_JOB_USER", Some(self.demand.owner.to_string())),
                    ("SLURM_JOB_ACCOUNT", project),
                    ("SLURM_JOB_PARTITION", queue),
                ],
                [
                    ("SLURM_JOB_NAME", name),
                    ("SLURM_ARRAY_JOB_ID", array_id.and_then(|id| self.slurm_number(id))),
                ],
            ),
            SchedulerKind::Pbs => (
                vec![("PBS_JOBID", Some(id)), ("PBS_QUEUE", queue)],
                [("PBS_JOBNAME", name), ("PBS_ARRAY_ID", array_id.map(Into::into))],
            ),
        };
        let given = |(name, value): (&str, Option<String>)| Some((name.into(), value?));
        script.fallbacks.extend(fallbacks.into_iter().filter_map(given));
        // The placeholder's memory may include what a VM needs for itself.
        let memory = script.fallbacks.iter().filter(|(name, _)| name.starts_with("SLURM_MEM_PER"));
        let implied =
            self.implied_memory_per_core_mib.filter(|_| script.dialect == SchedulerKind::Slurm);
        let implied = implied.map(|mib| ("SLURM_MEM_PER_CPU".into(), mib.to_string()));
        payload.environment.extend(memory.cloned().chain(implied));
        payload.environment.extend(exact.into_iter().filter_map(given));
        payload
    }

    /// Other schedulers add to the number, after a dot.
    fn slurm_number(&self, id: &str) -> Option<String> {
        let number: u64 = id.split('.').next()?.parse().ok()?;
        Some((number + self.config.scheduler.map_or(BEYOND_SLURMS_IDS, |_| 0)).to_string())
    }
}

/// A host with the admin's installation has no steps, but the other nodes wait for it.
fn only_barriers(session: Session) -> Session {
    let steps = session.start.into_iter().flat_map(|plan| plan.steps);
    let steps: Vec<_> = steps.filter(|step| step.operation == Operation::Barrier).collect();
    let plan = (!steps.is_empty()).then(|| Plan { steps, ..Plan::default() });
    Session { start: plan.into_iter().collect(), ..Session::default() }
}

fn is_under(url: &str, mirror: &str) -> bool {
    let path =
        url.strip_prefix(mirror.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
    let climbs = |path: &str| {
        let path = path.to_lowercase().replace("%2e", ".").replace("%2f", "/");
        path.split(['/', '\\']).any(|part| part == "..")
    };
    path.is_some_and(|path| !climbs(path))
}

#[cfg(test)]
mod tests {
    use super::is_under;

    #[test]
    fn a_mirror_covers_its_own_files_only() {
        let mirror = "http://mirror.example/debian";
        assert!(is_under("http://mirror.example/debian/pool/a_1%2b2.deb", mirror));
        assert!(!is_under("http://mirror.example/debian-private/key", mirror));
        assert!(!is_under("http://mirror.example/debian/../key", mirror));
        assert!(!is_under("http://mirror.example/debian/%2E%2E/key", mirror));
        assert!(!is_under("http://mirror.example.other.example/key", "http://mirror.example"));
    }
}
