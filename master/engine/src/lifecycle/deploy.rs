//! Installing a job's applications on each node in turn, building each only once.

use topcluster_model::{InstallMethod, Name, NodeId, VmId};

use crate::cache::Shelf;
use crate::node::Step;
use crate::{Allocation, App, BuildKey, Engine, HostId, InstallOrder, Place, RecordKey};

impl Engine {
    /// Starts on the first application that the node lacks, or counts the node as prepared.
    pub(super) fn deploy_next(&mut self, alloc: &mut Allocation, rank: u32) {
        let place = alloc.place(rank);
        let shelf = Shelf::of(place.host, place.vm);
        let needs = alloc.demand.needs.clone();
        let stack = &needs.stack;
        let wanted = match (&self.cluster.host(place.host).facts, place.vm) {
            (Some(facts), None) => facts.to_install(&needs),
            _ => stack.iter().collect(),
        };
        let present = self.apps_on(shelf);
        let is_missing = |app: &&App| present.iter().all(|copy| copy.digest != app.digest);
        let missing = wanted.into_iter().find(is_missing);
        let missing = missing.and_then(|app| stack.iter().position(|it| it.digest == app.digest));
        let Some((index, build)) =
            missing.and_then(|at| Some((at, self.build_key(place.host, place.vm, &stack[at])?)))
        else {
            alloc.node_mut(rank).step = Step::Idle;
            alloc.awaited -= 1;
            return;
        };
        if let Some(blocker) = self.blocker(place, &build, &stack[index]) {
            return self.block(alloc, rank, blocker);
        }
        let method = if self.builds.kept.contains(&build) {
            InstallMethod::Unpack
        } else if self.config.keeps_builds
            && self.is_pristine(place)
            && !self.builds.builders.contains_key(&build)
        {
            self.builds.builders.insert(build.clone(), place);
            InstallMethod::BuildAndKeep
        } else {
            InstallMethod::Build
        };
        let evict = self.make_room(shelf, &stack[index], stack);
        let order = Box::new(InstallOrder { index, method, build, evict });
        self.order(alloc, rank, Step::Installing(order));
    }

    pub(crate) fn build_key(&self, host: HostId, vm: Option<VmId>, app: &App) -> Option<BuildKey> {
        let facts = self.cluster.host(host).facts.as_ref()?;
        let kind = vm.and_then(|vm| self.pool.vms.get(&vm)).map(|vm| &vm.kind);
        Some(BuildKey {
            digest: app.digest.clone(),
            system: kind.map_or(&facts.os, |kind| &kind.image).clone(),
            revision: kind.map(|kind| kind.revision.clone()),
            microarchitecture: facts.microarchitecture.clone(),
        })
    }

    /// Whether no payload could have altered a build here. A host builds under its own account.
    pub fn is_pristine(&self, place: Place) -> bool {
        place
            .vm
            .and_then(|vm| self.pool.vms.get(&vm))
            .is_none_or(|vm| vm.tenant.is_none() && !vm.kind.root)
    }

    /// The node that is making this build, or is changing this application under the same prefix.
    fn blocker(&self, place: Place, build: &BuildKey, app: &App) -> Option<NodeId> {
        let is_up = |host| self.cluster.host(host).connected;
        // System packages are installed on every node, whatever build is kept.
        let is_repeated = !app.compiles && app.unprivileged_platforms.is_empty();
        // Nobody waits for a builder that is out of reach, unless the waiter is so too.
        if let Some(builder) = self.builds.builders.get(build)
            && !is_repeated
            && (is_up(builder.host) || !is_up(place.host))
            && !self.builds.unkept.contains(build)
        {
            return Some(builder.node);
        }
        let keepers = self.cluster.host(place.host).keepers.iter().filter(|_| place.vm.is_none());
        keepers.into_iter().find_map(|(id, position)| {
            let alloc = self.allocation(*id)?;
            let rank = alloc.shares.get(*position as usize)?.as_ref()?.first_rank;
            let node = alloc.nodes.get(rank as usize).filter(|node| node.vm.is_none())?;
            let Step::Installing(order) = &node.step else { return None };
            let clashes = order.build.digest == build.digest || order.evict.contains(&build.digest);
            clashes.then(|| alloc.id.node(rank))
        })
    }

    pub(super) fn block(&mut self, alloc: &mut Allocation, rank: u32, blocker: NodeId) {
        self.builds.waiting_for.entry(blocker).or_default().push(alloc.id.node(rank));
        self.order(alloc, rank, Step::Blocked);
    }

    pub(crate) fn wake(&mut self, alloc: &mut Allocation, rank: u32) {
        match alloc.nodes.get(rank as usize).filter(|node| node.step == Step::Blocked) {
            Some(node) if node.lacks_its_image() => self.provide(alloc, rank),
            Some(_) => self.deploy_next(alloc, rank),
            None => {}
        }
    }

    pub(crate) fn installed(
        &mut self,
        alloc: &mut Allocation,
        rank: u32,
        digest: &Name,
        size_mib: u64,
        build_kept: bool,
    ) {
        let order = match alloc.step(rank) {
            Some(Step::Installing(order)) if order.build.digest == *digest => order.clone(),
            _ => return,
        };
        self.stop_installing(alloc, rank);
        let app = &alloc.demand.needs.stack[order.index];
        let is_trusted = self.is_pristine(alloc.place(rank));
        let method = match order.method {
            // The kept build did not work there, so the node built another in its place.
            InstallMethod::Unpack if build_kept && is_trusted => InstallMethod::BuildAndKeep,
            ordered => ordered,
        };
        let node = &mut alloc.nodes[rank as usize];
        node.installed.push((app.label.clone(), method));
        let usage = self.usage.app_mut(app);
        usage.measure(method, self.now - node.since);
        if is_trusted {
            usage.size_mib = size_mib;
        }
        match method {
            InstallMethod::BuildAndKeep if build_kept => {
                usage.has_build = true;
                self.builds.unkept.remove(&order.build);
                self.builds.kept.insert(order.build.clone());
                self.changed(RecordKey::Build(order.build));
            }
            InstallMethod::BuildAndKeep => drop(self.builds.unkept.insert(order.build)),
            InstallMethod::Build | InstallMethod::Unpack => {}
        }
        self.changed(RecordKey::App(digest.clone()));
        self.add_app(Shelf::of(node.host, node.vm), digest, size_mib);
        self.deploy_next(alloc, rank);
    }

    /// Lets the nodes that waited for this one decide again, however its install or fetch has ended.
    pub(super) fn stop_installing(&mut self, alloc: &Allocation, rank: u32) {
        let node = alloc.id.node(rank);
        match alloc.step(rank) {
            Some(Step::Installing(order)) => {
                if self
                    .builds
                    .builders
                    .get(&order.build)
                    .is_some_and(|builder| builder.node == node)
                {
                    self.builds.builders.remove(&order.build);
                }
            }
            Some(Step::Resolving | Step::Fetching(_)) => self.stop_fetching(alloc, rank),
            _ => return,
        }
        self.woken.extend(self.builds.waiting_for.remove(&node).unwrap_or_default());
    }

    /// The builds that nodes can unpack.
    pub fn builds(&self) -> impl Iterator<Item = &BuildKey> {
        self.builds.kept.iter()
    }

    /// Forgets a build that the driver no longer has.
    pub fn forget_build(&mut self, key: &BuildKey) {
        self.builds.kept.remove(key);
        if self.builds.kept.iter().all(|other| other.digest != key.digest)
            && let Some(usage) = self.usage.apps.get_mut(&key.digest)
        {
            usage.has_build = false;
            self.changed(RecordKey::App(key.digest.clone()));
        }
        self.changed(RecordKey::Build(key.clone()));
    }
}
