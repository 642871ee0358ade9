//! The hosts' links to the master. Each keeps its order, and loses what is in flight when it breaks.

use topcluster_control::{Command, LinkId};
use topcluster_engine::HostId;
use topcluster_model::{JobEnd, Tier};
use topcluster_protocol::host::HostToMaster;

use crate::simulation::Event;
use crate::{Behaviour, Host, Order, Simulation};

impl<B: Behaviour> Simulation<B> {
    /// The host reaches the scheduler and the master, if it did not.
    pub fn connect(&mut self, id: HostId) {
        if self.host_mut(id).link.is_some() {
            return;
        }
        self.scheduler.set_up(id, true);
        for allocation in Vec::from_iter(self.host_mut(id).keepers.keys().copied()) {
            let mark = self.host_mut(id).keepers[&allocation].mark;
            if self.running(mark, allocation).is_none() {
                self.end_keeper(id, allocation);
            }
        }
        self.serial += 1;
        // The low half of a link's number is its host's id.
        let link = LinkId(self.serial << 32 | u64::from(id.0));
        self.host_mut(id).link = Some(link);
        let hello = HostToMaster::Hello(Box::new(self.host_mut(id).hello(id)));
        drop(self.command(Command::FromHost(link, hello)));
    }

    /// What a host does when its images have changed, or a guest has reconnected.
    pub fn greet_again(&mut self, id: HostId) {
        let Host { clean_states, facts, .. } = self.host_mut(id);
        clean_states.retain(|(name, revision)| {
            facts.images.iter().any(|it| it.name == *name && it.revision == *revision)
        });
        let hello = Box::new(self.host_mut(id).hello(id));
        self.report(id, HostToMaster::Hello(hello));
    }

    pub fn disconnect(&mut self, id: HostId) {
        if let Some(link) = self.host_mut(id).link.take() {
            drop(self.command(Command::LinkClosed(link)));
        }
    }

    /// The host loses the scheduler too, which ends the placeholders that it had there. Their
    /// keepers run on until their lease is up.
    pub fn isolate(&mut self, id: HostId) {
        self.disconnect(id);
        self.scheduler.set_up(id, false);
        for mark in self.scheduler.running_on(id) {
            self.end_placeholder(mark, JobEnd::NodeFailed);
        }
    }

    /// The host is down until it connects again, and keeps only what is on its disk.
    pub fn crash(&mut self, id: HostId) {
        let host = self.host_mut(id);
        host.keepers.clear();
        host.nodes.clear();
        host.saves.clear();
        host.guests.retain(|_, guest| guest.tier == Some(Tier::Saved));
        self.isolate(id);
    }

    #[inline]
    pub(crate) fn send(&mut self, link: LinkId, order: Order) {
        let (id, at) = (HostId(link.0 as u32), self.now() + self.behaviour.latency());
        let host = &mut self.hosts[id.0 as usize];
        host.last_order = host.last_order.max(at);
        self.agenda.add(host.last_order, Event::Order(id, link, order));
    }

    #[inline]
    pub fn report(&mut self, id: HostId, report: HostToMaster) {
        let host = &mut self.hosts[id.0 as usize];
        if let Some(link) = host.link {
            host.last_report = host.last_report.max(self.agenda.now + self.behaviour.latency());
            self.agenda.add(host.last_report, Event::Report(id, link, report));
        }
    }
}
