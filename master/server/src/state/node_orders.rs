//! A job's templates and payload, instantiated for one of its nodes.

use std::collections::BTreeMap;

use topcluster_addl::{Cluster, Operation, Package, Plan, Session, Stack, Target};
use topcluster_engine::{self as engine, InstallOrder, Job, Node, Place};
use topcluster_model::RunMode;
use topcluster_protocol::node::{Install, InstallMethod, Launch, Member, NodeOrder};

use super::State;
use super::order_error::OrderError;
use super::status::kind;
use crate::applications::addl_platform;

impl State {
    pub(super) fn install_order(
        &mut self,
        place: Place,
        order: &InstallOrder,
    ) -> Result<NodeOrder, OrderError> {
        let (stack, target) = self.templates_for(place)?.ok_or(OrderError::NodeGone)?;
        Ok(NodeOrder::Install(Box::new(Install {
            installation: stack.installation(order.index, &target)?,
            method: match order.method {
                engine::InstallMethod::Build => InstallMethod::Build,
                engine::InstallMethod::BuildAndKeep => InstallMethod::BuildAndKeep,
                engine::InstallMethod::Unpack => InstallMethod::Unpack,
            },
            root: target.root,
            evict: order.evict.iter().map(ToString::to_string).collect(),
            cores: self.job_and_node(place)?.1.cores,
        })))
    }

    pub(super) fn launch_order(&mut self, place: Place) -> Result<NodeOrder, OrderError> {
        let Session { environment, start, stop } = self.session(place)?;
        let array_id = self.array_id_for(place.node.attempt.job)?;
        let (job, _) = self.job_and_node(place)?;
        let members = job.attempt.nodes.iter().map(|node| self.member(node));
        let payload = self.payload_for(job, array_id.as_deref())?;
        Ok(NodeOrder::Launch(Box::new(Launch {
            job: self.running_member(job.id),
            rank: place.node.rank,
            members: members.collect::<Option<_>>().ok_or(OrderError::NodeGone)?,
            secret: self.secret.remote_start(place.node.attempt),
            awaits_inner_job: job.attempt.mode == RunMode::Registered && place.node.rank == 0,
            has_siblings: self.sweeps.is_carrier(job.id) && !payload.setup.own_hold,
            environment,
            start,
            stop,
            payload,
            allocation: None,
        })))
    }

    fn job_and_node(&self, place: Place) -> Result<(&Job, &Node), OrderError> {
        let job = self.engine.job_at(place.node.attempt).ok_or(OrderError::NodeGone)?;
        Ok((job, job.attempt.nodes.get(place.node.rank as usize).ok_or(OrderError::NodeGone)?))
    }

    pub(super) fn member(&self, node: &Node) -> Option<Member> {
        let address = match node.vm {
            Some(vm) => self.engine.vm(vm)?.address,
            None => self.engine.host(node.host).facts.as_ref()?.address,
        };
        Some(Member {
            name: self.node_name(node),
            address: address?,
            cores: node.cores,
            kind: kind(node),
        })
    }

    /// Nothing if the job has no templates, or this host has the admin's own installation.
    fn templates_for(&mut self, place: Place) -> Result<Option<(Stack, Target)>, OrderError> {
        let (job, _) = self.job_and_node(place)?;
        let facts = self.engine.host(place.host).facts.as_ref().ok_or(OrderError::NodeGone)?;
        let os = match place.vm {
            Some(vm) => &self.engine.vm(vm).ok_or(OrderError::NodeGone)?.kind.os,
            None if facts.to_install(&job.demand.needs).is_empty() => return Ok(None),
            None => &facts.os,
        };
        let target = Target {
            platform: addl_platform(&facts.platform(os)),
            root: self.config.applications.prefix.clone(),
            values: BTreeMap::new(),
        };
        let Some(pinned) = self.submission(job.id)?.templates else { return Ok(None) };
        Ok(Some((self.repository.stack(&self.store, &pinned)?.clone(), target)))
    }

    fn session(&mut self, place: Place) -> Result<Session, OrderError> {
        match self.templates_for(place)? {
            Some((stack, target)) => Ok(stack.session(&target, &self.cluster(place)?)?),
            None => self.barriers_only(place),
        }
    }

    /// A host with the admin's installation has no steps, but the job's other nodes wait for it.
    fn barriers_only(&mut self, place: Place) -> Result<Session, OrderError> {
        let (job, _) = self.job_and_node(place)?;
        let nodes = (0..).zip(&job.attempt.nodes).filter(|_| !job.demand.needs.stack.is_empty());
        let places = nodes.map(|(rank, node)| Place {
            node: job.attempt.id.node(rank),
            host: node.host,
            vm: node.vm,
        });
        for other in places.collect::<Vec<_>>() {
            if let Some((stack, target)) = self.templates_for(other)? {
                let plans = stack.session(&target, &self.cluster(other)?)?.start;
                let steps = plans.into_iter().flat_map(|plan| plan.steps);
                let steps = steps.filter(|step| step.operation == Operation::Barrier).collect();
                return Ok(Session {
                    start: vec![Plan { steps, ..Plan::default() }],
                    ..Session::default()
                });
            }
        }
        Ok(Session::default())
    }

    fn cluster(&self, place: Place) -> Result<Cluster, OrderError> {
        let (job, _) = self.job_and_node(place)?;
        let values = [
            ("job.id", self.running_member(job.id).to_string()),
            ("job.name", self.submission(job.id)?.name),
            ("job.owner", job.demand.owner.to_string()),
            ("job.cores", job.demand.shape.total_cores().to_string()),
        ];
        Ok(Cluster {
            names: job.attempt.nodes.iter().map(|node| self.node_name(node)).collect(),
            rank: place.node.rank,
            values: values.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        })
    }

    /// The master can reach files and servers that a node cannot, so it fetches only what an
    /// admin has named: in one of the job's templates, or as a mirror.
    pub(crate) fn may_fetch(&mut self, place: Place, package: &Package) -> bool {
        let mirrors = &self.config.applications.mirrors;
        let is_mirrored = |url: &String| mirrors.iter().any(|mirror| is_under(url, mirror));
        let Ok((job, _)) = self.job_and_node(place) else { return false };
        let installing = job.installing(place.node.rank).map(|order| order.index);
        if installing.is_some() && !package.urls.is_empty() && package.urls.iter().all(is_mirrored)
        {
            return true;
        }
        let plans = self.plans(place, installing).unwrap_or_default();
        plans.iter().flat_map(|plan| &plan.steps).any(|step| {
            matches!(&step.operation, Operation::Fetch { package: named, .. } if named == package)
        })
    }

    fn plans(&mut self, place: Place, installing: Option<usize>) -> Result<Vec<Plan>, OrderError> {
        match (installing, self.templates_for(place)?) {
            (Some(index), Some((stack, target))) => {
                let installation = stack.installation(index, &target)?;
                Ok(vec![installation.deploy, installation.verify])
            }
            _ => self.session(place).map(|session| [session.start, session.stop].concat()),
        }
    }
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
