//! Hosts that fail and return, and VMs that do not come up. Recovering is the engine's business.

use fastrand::Rng;
use topcluster_engine::{Event, HostArrival, HostId, VmState};
use topcluster_model::{HoldEnd, Tier};

use super::{Happening, Site, seconds};
use crate::random::{Stream, exponential};

/// Host failures in a row, with jobs waiting and none ending, after which a replay is given up.
const MAX_FAILURES_WITHOUT_PROGRESS: u32 = 100_000;

pub(super) struct Dice {
    hosts: Rng,
    boots: Rng,
    failures_without_progress: u32,
}

impl Dice {
    pub(super) fn new(seed: u32) -> Self {
        let (hosts, boots) = (Stream::HostFailures.seeded(seed), Stream::BootFailures.seeded(seed));
        Self { hosts, boots, failures_without_progress: 0 }
    }

    pub(super) fn boot_fails(&mut self, odds: f64) -> bool {
        self.boots.f64() < odds
    }

    pub(super) fn note_progress(&mut self) {
        self.failures_without_progress = 0;
    }

    pub(super) fn is_hopeless(&self) -> bool {
        self.failures_without_progress > MAX_FAILURES_WITHOUT_PROGRESS
    }
}

impl Site<'_> {
    /// The times and victims depend on the seed alone, so all models meet the same failures.
    pub(super) fn plan_host_failure(&mut self) {
        if let Some(every) = self.setup.scenario.failures.host_every() {
            let mean = every.as_secs_f64() / self.machines.len() as f64;
            self.agenda.add(seconds(exponential(&mut self.dice.hosts, mean)), Happening::HostFails);
        }
    }

    pub(super) fn fail_a_host(&mut self) {
        let host = HostId(self.dice.hosts.u32(..self.machines.len() as u32));
        self.plan_host_failure();
        self.dice.failures_without_progress += u32::from(self.open > 0);
        if !std::mem::take(&mut self.machines[host.0 as usize].is_up) {
            return;
        }
        self.tell(Event::HostDisconnected(host));
        for attempt in self.scheduler.running_on(host) {
            self.tell(Event::HoldEnded { attempt, end: HoldEnd::NodeFailed });
            self.end_hold(attempt);
        }
        self.scheduler.set_free(host, 0);
        self.agenda.add(self.setup.scenario.failures.repair, Happening::Repaired(host));
    }

    /// What was on its disk is still there: applications and saved VMs.
    pub(super) fn start_host(&mut self, host: HostId) {
        let machine = &mut self.machines[host.0 as usize];
        machine.is_up = true;
        self.scheduler.set_free(host, machine.cores);
        let installed = self.engine.host(host).installed.iter();
        let saved = self.engine.vms_on(host).filter(|vm| vm.state == VmState::Pooled(Tier::Saved));
        let arrival = HostArrival {
            host,
            facts: machine.facts.clone(),
            installed: installed.map(|app| (app.digest.clone(), app.size_mib)).collect(),
            vms: saved.map(|vm| (vm.id, Some(Tier::Saved))).collect(),
            keepers: Vec::new(),
        };
        self.tell(Event::HostConnected(Box::new(arrival)));
    }
}
