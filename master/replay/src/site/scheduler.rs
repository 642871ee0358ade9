//! A batch scheduler. Of a hold it knows the cores, the time limit, the allowed hosts and one
//! preferred subset, as a real one does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashMap;
use topcluster_engine::{HostChoice, HostId, HostSet, Time};
use topcluster_model::AttemptId;

use crate::Discipline;

pub(super) type Shares = Vec<(HostId, u32)>;

pub(super) struct Hold {
    pub(super) attempt: AttemptId,
    pub(super) cores: u32,
    pub(super) limit: Duration,
    pub(super) hosts: HostChoice,
}

/// A place in the queue. An urgent hold comes first.
type Ticket = (bool, u64);

struct Running {
    shares: Shares,
    due: Time,
}

/// When the first in the queue will start at the latest, if all keep to their limits.
struct Reservation {
    at: Time,
    /// Cores on its hosts that it will not need then.
    spare: u64,
}

#[derive(Default)]
pub(super) struct Scheduler {
    discipline: Discipline,
    /// By host. One that is down has none.
    free: Vec<u32>,
    all_free: u64,
    with_room: HostSet,
    queue: BTreeMap<Ticket, Hold>,
    tickets: FxHashMap<AttemptId, Ticket>,
    submissions: u64,
    running: FxHashMap<AttemptId, Running>,
    by_due: BTreeSet<(Time, AttemptId)>,
    /// Whether a pass could end otherwise than the last.
    changed: bool,
}

impl Scheduler {
    /// All hosts are down at first.
    pub(super) fn new(discipline: Discipline, hosts: usize) -> Self {
        Self { discipline, free: vec![0; hosts], ..Self::default() }
    }

    pub(super) fn set_free(&mut self, host: HostId, cores: u32) {
        let before = std::mem::replace(&mut self.free[host.0 as usize], cores);
        self.all_free = self.all_free - u64::from(before) + u64::from(cores);
        self.with_room.set(host, cores > 0);
        self.changed |= cores > before;
    }

    pub(super) fn submit(&mut self, hold: Hold, urgent: bool) {
        self.submissions += 1;
        self.tickets.insert(hold.attempt, (!urgent, self.submissions));
        self.queue.insert((!urgent, self.submissions), hold);
        self.changed = true;
    }

    pub(super) fn revise(&mut self, attempt: AttemptId, hosts: HostChoice) {
        if let Some(hold) = self.tickets.get(&attempt).and_then(|at| self.queue.get_mut(at)) {
            hold.hosts = hosts;
            self.changed = true;
        }
    }

    pub(super) fn is_running(&self, attempt: AttemptId) -> bool {
        self.running.contains_key(&attempt)
    }

    pub(super) fn running_on(&self, host: HostId) -> Vec<AttemptId> {
        let is_on_it =
            |attempt: &AttemptId| self.running[attempt].shares.iter().any(|s| s.0 == host);
        self.by_due.iter().map(|(_, attempt)| *attempt).filter(is_on_it).collect()
    }

    /// Ends a hold, pending or running, and returns what it had.
    pub(super) fn end(&mut self, attempt: AttemptId) -> Shares {
        if let Some(ticket) = self.tickets.remove(&attempt) {
            self.queue.remove(&ticket);
            self.changed = true;
        }
        let Some(Running { shares, due }) = self.running.remove(&attempt) else {
            return Vec::new();
        };
        self.by_due.remove(&(due, attempt));
        for &(host, cores) in &shares {
            self.set_free(host, self.free[host.0 as usize] + cores);
        }
        shares
    }

    /// One pass over the queue. Nobody can revise a hold in the middle of it.
    pub(super) fn start_holds(&mut self, now: Time) -> Vec<(AttemptId, Shares)> {
        let mut started = Vec::new();
        if !std::mem::take(&mut self.changed) {
            return started;
        }
        while let Some((&ticket, hold)) = self.queue.first_key_value()
            && let Some(shares) = self.allocate(hold)
        {
            started.extend(self.start(ticket, shares, now));
        }
        if self.discipline == Discipline::Easy {
            self.backfill(now, &mut started);
        }
        started
    }

    fn backfill(&mut self, now: Time, started: &mut Vec<(AttemptId, Shares)>) {
        let Some((&(mut last), first)) = self.queue.first_key_value() else { return };
        if self.all_free == 0 || self.queue.len() == 1 {
            return;
        }
        let (mut reservation, reserved) = (self.reserve(first, now), first.hosts.allowed.clone());
        loop {
            let mut later = self.queue.range((last.0, last.1 + 1)..);
            let harmless = later.find_map(|(&ticket, hold)| {
                let shares = self.allocate(hold)?;
                let outlasts = now + hold.limit > reservation.at;
                let taken = if outlasts { cores_on(&shares, &reserved) } else { 0 };
                (taken <= reservation.spare).then_some((ticket, shares, taken))
            });
            let Some((ticket, shares, taken)) = harmless else { return };
            reservation.spare -= taken;
            last = ticket;
            started.extend(self.start(ticket, shares, now));
        }
    }

    /// A hold that is past its limit is expected to end at any moment.
    fn reserve(&self, hold: &Hold, now: Time) -> Reservation {
        let (hosts, wanted) = (&hold.hosts.allowed, u64::from(hold.cores));
        let free = hosts.common(&self.with_room).map(|host| u64::from(self.free[host.0 as usize]));
        let (mut at, mut cores) = (now, free.sum::<u64>());
        for (due, attempt) in &self.by_due {
            if cores >= wanted && *due > at {
                break;
            }
            at = at.max(*due);
            cores += cores_on(&self.running[attempt].shares, hosts);
        }
        // If too many of its hosts are down, nothing is kept free for it.
        Reservation { at, spare: cores.checked_sub(wanted).unwrap_or(u64::MAX) }
    }

    fn allocate(&self, hold: &Hold) -> Option<Shares> {
        if u64::from(hold.cores) > self.all_free {
            return None;
        }
        let HostChoice { preferred, allowed } = &hold.hosts;
        preferred.iter().chain([allowed]).find_map(|hosts| self.first_fit(hosts, hold.cores))
    }

    fn first_fit(&self, hosts: &HostSet, mut missing: u32) -> Option<Shares> {
        let mut shares = Vec::new();
        for host in hosts.common(&self.with_room) {
            let cores = self.free[host.0 as usize].min(missing);
            shares.push((host, cores));
            missing -= cores;
            if missing == 0 {
                return Some(shares);
            }
        }
        None
    }

    fn start(&mut self, ticket: Ticket, shares: Shares, now: Time) -> Option<(AttemptId, Shares)> {
        let Hold { attempt, limit, .. } = self.queue.remove(&ticket)?;
        self.tickets.remove(&attempt);
        for &(host, cores) in &shares {
            self.set_free(host, self.free[host.0 as usize] - cores);
        }
        self.by_due.insert((now + limit, attempt));
        self.running.insert(attempt, Running { shares: shares.clone(), due: now + limit });
        Some((attempt, shares))
    }
}

fn cores_on(shares: &Shares, hosts: &HostSet) -> u64 {
    shares
        .iter()
        .filter(|(host, _)| hosts.contains(*host))
        .map(|(_, cores)| u64::from(*cores))
        .sum()
}
