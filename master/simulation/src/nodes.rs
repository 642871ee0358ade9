//! The work of a node: installing, joining the scheduler, and running payloads one after another.

use std::time::Duration;

use topcluster_engine::{HostId, InstallOrder, Place};
use topcluster_model::{Exit, InstallMethod, NodeId, SchedulerJobState, VmId};
use topcluster_protocol::host::HostToMaster;
use topcluster_protocol::node::{Call, InstalledApp, NodeOrder, NodeReport};
use topcluster_protocol::unpack;

use crate::host::Node;
use crate::simulation::Event;
use crate::{Behaviour, Payload, Simulation, Work};

impl<B: Behaviour> Simulation<B> {
    fn node_mut(&mut self, id: HostId, node: NodeId) -> Option<&mut Node> {
        self.host_mut(id).nodes.get_mut(&node)
    }

    /// Finds nothing if an order cannot reach the node.
    fn node_at(&mut self, place: Place) -> Option<&mut Node> {
        let host = self.host_mut(place.host);
        host.has(place).then(|| host.nodes.entry(place.node).or_default())
    }

    fn say(&mut self, id: HostId, node: NodeId, report: NodeReport) {
        self.report(id, HostToMaster::Report { node, report });
    }

    /// Says what a repeated launch is answered with from now on.
    fn announce(&mut self, id: HostId, node: NodeId, report: NodeReport) {
        self.node_mut(id, node)
            .into_iter()
            .for_each(|it| it.latest = Some(Box::new(report.clone())));
        self.say(id, node, report);
    }

    fn ask(&mut self, id: HostId, node: NodeId, request: Call) {
        let Some(state) = self.node_mut(id, node) else { return };
        state.call = Some(Box::new(request.clone()));
        let call = state.serial;
        self.say(id, node, NodeReport::Call { call, request });
    }

    pub(crate) fn begin(&mut self, id: HostId, node: NodeId, work: Work) {
        if self.host_mut(id).nodes.contains_key(&node) {
            let time = self.behaviour.duration(&work);
            self.begin_for(id, node, work, time);
        }
    }

    pub(crate) fn begin_for(&mut self, id: HostId, node: NodeId, work: Work, time: Duration) {
        let Some(state) = self.hosts[id.0 as usize].nodes.get_mut(&node) else { return };
        self.serial += 1;
        let at = self.agenda.now + time;
        state.due = at;
        (state.serial, state.will_fail) = (self.serial, self.behaviour.fails(&work));
        (state.work, state.is_stalled) = (Some(work), false);
        self.agenda.add(at, Event::Due(id, node, self.serial));
    }

    /// Makes all stalled work due again.
    pub fn unstall(&mut self) {
        for (id, host) in (0..).map(HostId).zip(&mut self.hosts) {
            for (node, state) in &mut host.nodes {
                if std::mem::take(&mut state.is_stalled) {
                    self.agenda.add(self.agenda.now, Event::Due(id, *node, state.serial));
                }
            }
        }
    }

    pub(crate) fn complete(&mut self, id: HostId, node: NodeId, serial: u64) {
        let host = &mut self.hosts[id.0 as usize];
        let Some(state) = host.nodes.get_mut(&node).filter(|it| it.serial == serial) else {
            return;
        };
        state.is_stalled = state.work.as_ref().is_some_and(|work| self.behaviour.stalls(work));
        match &state.work {
            _ if state.is_stalled => return,
            Some(Work::Run(_)) => {
                let code = state.will_fail.into();
                return self.exit(id, node, Exit::Code(code));
            }
            Some(Work::Save) => return self.finish_saving(id, node),
            _ if state.will_fail => return self.fail(id, node, true),
            _ => {}
        }
        match (state.work.take(), state.vm, state.payload.clone()) {
            (Some(Work::Boot | Work::Clone | Work::Resume(_)), Some(vm), _) => {
                self.report_ready(id, node, vm)
            }
            (Some(Work::Load(save)), Some(vm), _) => self.loaded(id, node, vm, save),
            (Some(Work::Convert(key) | Work::Copy(key)), ..) => self.cache_image(id, node, key),
            (Some(Work::Shelve(tier)), Some(vm), _) => self.put_in_pool(id, vm, tier),
            (Some(Work::Install(order, size_mib)), vm, _) => {
                host.apps_in(vm).insert(order.build.digest.clone(), size_mib);
                self.report_installed(id, node, &order, size_mib);
            }
            (Some(Work::Join), vm, _) => {
                self.scheduler.guests.extend(vm);
                self.say(id, node, NodeReport::Joined);
            }
            (Some(Work::Start), _, Some(payload)) => {
                if let Some((inner, _)) = self.scheduler.inner_jobs.get_mut(&node.attempt)
                    && matches!(inner.state, SchedulerJobState::Pending { .. })
                {
                    inner.state = SchedulerJobState::Running;
                }
                self.announce(id, node, NodeReport::Started);
                self.begin(
                    id,
                    node,
                    if payload.is_service { Work::Observe } else { Work::Run(payload) },
                );
                self.save_if_due(id, node);
            }
            (Some(Work::Observe), _, Some(payload)) => {
                match self.behaviour.observe(payload.job, state.assignment.as_deref()) {
                    Some(observation) => self.ask(id, node, Call::Observe(observation)),
                    None => self.begin(id, node, Work::Observe),
                }
            }
            _ => {}
        }
    }

    /// Ends the payload that runs on the node.
    pub fn exit(&mut self, id: HostId, node: NodeId, exit: Exit) {
        let Some(state) = self.node_mut(id, node) else { return };
        state.work = None;
        match state.payload.as_ref().filter(|it| it.has_siblings).map(|payload| payload.job) {
            Some(ended) => self.ask(id, node, Call::NextMember { ended, exit }),
            None => self.announce(id, node, NodeReport::Exited(exit)),
        }
    }

    /// Breaks off the node's work.
    pub fn fail(&mut self, id: HostId, node: NodeId, site_fault: bool) {
        let Some(state) = self.node_mut(id, node) else { return };
        match (state.work.take(), state.vm) {
            (
                Some(
                    Work::Boot
                    | Work::Clone
                    | Work::Resume(_)
                    | Work::Shelve(_)
                    | Work::Load(_)
                    | Work::Save,
                ),
                Some(vm),
            ) => self.crash_vm(id, vm),
            (None, _) => {}
            _ => self.announce(
                id,
                node,
                NodeReport::Failed { reason: "it broke".into(), site_fault },
            ),
        }
    }

    pub(crate) fn install(&mut self, place: Place, order: Box<InstallOrder>, payload: &Payload) {
        let Some(node) = self.node_at(place) else { return };
        if matches!(&node.work, Some(Work::Install(present, _)) if present.index == order.index) {
            return;
        }
        let size_mib = payload.demand.needs.stack[order.index].size_mib;
        let apps = self.host_mut(place.host).apps_in(place.vm);
        order.evict.iter().for_each(|digest| _ = apps.remove(digest));
        match apps.contains_key(&order.build.digest) {
            true => self.report_installed(place.host, place.node, &order, size_mib),
            false => self.begin(place.host, place.node, Work::Install(order, size_mib)),
        }
    }

    fn report_installed(&mut self, id: HostId, node: NodeId, order: &InstallOrder, size_mib: u64) {
        let build_kept =
            self.host_mut(id).stores_builds && order.method == InstallMethod::BuildAndKeep;
        let app = InstalledApp { digest: order.build.digest.to_string(), size_mib };
        self.say(id, node, NodeReport::Installed { app, build_kept });
    }

    pub(crate) fn launch(&mut self, place: Place, payload: Payload) {
        let (Place { host: id, node, .. }, has_barrier) = (place, payload.has_barrier);
        let Some(state) = self.node_at(place) else { return };
        if state.payload.is_none() && state.saving.as_ref().is_some_and(|it| it.from.is_some()) {
            let latest = state.latest.as_deref().cloned();
            state.payload = Some(payload);
            latest.into_iter().for_each(|report| self.say(id, node, report));
            return self.thaw(id, node);
        }
        if state.payload.is_some() || state.has_finished {
            let call =
                state.call.clone().map(|it| NodeReport::Call { call: state.serial, request: *it });
            let latest = state.latest.as_deref().cloned();
            let repeats = NodeReport::repeated(latest, state.has_finished).into_iter().chain(call);
            return repeats.for_each(|report| self.say(id, node, report));
        }
        (state.payload, state.latest) = (Some(payload), None);
        match has_barrier {
            true => self.announce(id, node, NodeReport::Reached { barrier: 1, port: 0 }),
            false => self.start_payload(id, node),
        }
    }

    /// Does nothing until the barrier has been passed and the inner job submitted.
    pub(crate) fn start_payload(&mut self, id: HostId, node: NodeId) {
        if node.rank == 0
            && let Some(Node { payload: Some(payload), work: None, latest, .. }) =
                self.hosts[id.0 as usize].nodes.get(&node)
            && matches!(latest.as_deref(), None | Some(NodeReport::Reached { .. }))
            && !payload.has_barrier
            && (!payload.awaits_inner_job || self.scheduler.inner_jobs.contains_key(&node.attempt))
        {
            self.begin(id, node, Work::Start);
        }
    }

    pub(crate) fn launch_next(&mut self, place: Place, call: u64, payload: Payload) {
        let state = self.node_mut(place.host, place.node).filter(|node| node.serial == call);
        if let Some(state) = state.filter(|node| node.call.is_some()) {
            (state.payload, state.call) = (Some(payload), None);
            self.begin(place.host, place.node, Work::Start);
        }
    }

    pub(crate) fn finish(&mut self, place: Place) {
        if self.node_at(place).is_some_and(|it| it.saving.is_some()) {
            self.thaw(place.host, place.node);
        }
        if let Some(state) = self.node_at(place) {
            let (vm, latest) = (state.vm, state.latest.take());
            *state = Node { vm, latest, has_finished: true, ..Node::default() };
            self.say(place.host, place.node, NodeReport::Finished);
        }
    }

    pub(crate) fn tell_node(
        &mut self,
        id: HostId,
        node: NodeId,
        vm: Option<VmId>,
        order: NodeOrder,
    ) {
        let Some(state) = self.node_at(Place { node, host: id, vm }) else { return };
        match order {
            NodeOrder::Join(_) if state.payload.is_some() => self.say(id, node, NodeReport::Joined),
            NodeOrder::Join(_) => self.begin(id, node, Work::Join),
            NodeOrder::Pass { .. } => {
                state.payload.iter_mut().for_each(|payload| payload.has_barrier = false);
                self.start_payload(id, node);
            }
            NodeOrder::Reply { call, result } if call == state.serial => {
                let Some(request) = state.call.take() else { return };
                state.assignment = result.ok().and_then(|reply| unpack(&reply).ok()?);
                match *request {
                    Call::NextMember { exit, .. } => {
                        self.announce(id, node, NodeReport::Exited(exit))
                    }
                    _ if state.assignment.is_some() => self.begin(id, node, Work::Observe),
                    _ => self.exit(id, node, Exit::Code(0)),
                }
            }
            _ => {}
        }
    }
}
