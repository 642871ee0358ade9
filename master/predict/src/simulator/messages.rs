//! Matches sends with receives, in MPI's order.
//!
//! A small message leaves at once and frees its sender. A large one waits for its receive, and
//! blocks the sender until it has arrived.

use std::cmp::Reverse;

use super::mailboxes::{Envelope, Message, Posted, Stage, Tag, Traffic};
use super::process::State;
use super::state::{Event, Simulator};
use super::time::after;
use crate::error::Cause;
use crate::model::Group;

impl Simulator<'_> {
    pub(super) fn send(
        &mut self,
        envelope: Envelope,
        bytes: f64,
        group: Group,
    ) -> Result<(), Cause> {
        self.traffic.open_one()?;
        let Envelope { from, to, .. } = envelope;
        let path =
            self.flows.path(self.network, self.processes[from].host, self.processes[to].host)?;
        let is_eager = bytes < self.network.eager_bytes;
        let bytes = bytes + self.network.header_bytes;
        let (serial, line) = (self.work, self.processes[from].line);
        let (stage, sender) = (Stage::Unsent, (!is_eager).then_some(group));
        let message =
            Message { envelope, serial, bytes, stage, line, sender, receiver: None, path };
        let id = self.traffic.free.pop().unwrap_or(self.traffic.messages.len());
        match self.traffic.messages.get_mut(id) {
            Some(place) => *place = message,
            None => self.traffic.messages.push(message),
        }
        let own = &mut self.traffic.mailboxes[from];
        own.ahead += usize::from(is_eager);
        let is_throttled = is_eager && own.ahead > self.traffic.window;
        if is_throttled {
            own.throttled.push_back(group);
        }
        self.processes[from].pending[group] += u32::from(is_throttled || !is_eager);
        if is_eager {
            self.dispatch(id);
        }
        let mailbox = &mut self.traffic.mailboxes[to];
        let found = mailbox.posted.iter().position(|posted| posted.accepts(&envelope));
        self.work += found.unwrap_or(mailbox.posted.len()) as u64;
        match found.and_then(|at| mailbox.posted.remove(at)) {
            Some(posted) => self.pair(id, &posted),
            None => mailbox.unmatched.push_back(id),
        }
        Ok(())
    }

    pub(super) fn receive(&mut self, rank: usize, posted: Posted) -> Result<(), Cause> {
        self.traffic.open_one()?;
        self.processes[rank].pending[posted.group] += 1;
        let Traffic { messages, mailboxes, .. } = &mut self.traffic;
        let mailbox = &mut mailboxes[rank];
        let found = mailbox.unmatched.iter().position(|id| posted.accepts(&messages[*id].envelope));
        self.work += found.unwrap_or(mailbox.unmatched.len()) as u64;
        match found.and_then(|at| mailbox.unmatched.remove(at)) {
            Some(id) => self.pair(id, &posted),
            None => mailbox.posted.push_back(posted),
        }
        Ok(())
    }

    fn pair(&mut self, id: usize, posted: &Posted) {
        let message = &mut self.traffic.messages[id];
        message.receiver = Some(posted.group);
        let (Envelope { from, to, tag }, stage) = (message.envelope, message.stage);
        if let Tag::Own(tag) = tag {
            for (slot, value) in posted.into.into_iter().zip([from as f64, tag.into()]) {
                slot.into_iter().for_each(|slot| self.processes[to].slots[slot] = value);
            }
        }
        if stage == Stage::Unsent {
            return self.dispatch(id);
        }
        let sender = &mut self.traffic.mailboxes[from];
        sender.ahead -= 1;
        if let Some(group) = sender.throttled.pop_front() {
            self.complete(from, group);
        }
        if stage == Stage::Arrived {
            self.arrive(id);
        }
    }

    fn dispatch(&mut self, id: usize) {
        let message = &mut self.traffic.messages[id];
        let until = after(self.now, self.flows.delay(message.path, message.bytes));
        message.stage = Stage::Latent { until };
        let (from, serial) = (message.envelope.from as u32, message.serial);
        self.events.push(Reverse((until, Event::LatencyOver { from, serial, message: id as u32 })));
    }

    pub(super) fn start_flow(&mut self, id: usize) {
        let message = &mut self.traffic.messages[id];
        message.stage = Stage::Flowing;
        if !self.flows.start(id, message.path, message.bytes, self.now) {
            self.arrive(id);
        }
    }

    pub(super) fn arrive(&mut self, id: usize) {
        let message = &mut self.traffic.messages[id];
        message.stage = Stage::Arrived;
        let Some(receiver) = message.receiver else { return };
        message.stage = Stage::Gone;
        let (Envelope { from, to, .. }, sender) = (message.envelope, message.sender);
        self.traffic.free.push(id);
        self.traffic.open -= 2;
        if let Some(group) = sender {
            self.complete(from, group);
        }
        self.complete(to, receiver);
    }

    fn complete(&mut self, rank: usize, group: Group) {
        let process = &mut self.processes[rank];
        process.pending[group] -= 1;
        if matches!(process.state, State::Waiting(awaited) if !process.has_pending(awaited)) {
            self.wake(rank);
        }
    }

    /// Frees the throttled senders, so that the window never causes a deadlock.
    pub(super) fn widen_window(&mut self) -> bool {
        let mut freed = false;
        for rank in 0..self.processes.len() {
            while let Some(group) = self.traffic.mailboxes[rank].throttled.pop_front() {
                self.complete(rank, group);
                freed = true;
            }
        }
        self.traffic.window = self.traffic.window.saturating_mul(2);
        freed
    }
}
