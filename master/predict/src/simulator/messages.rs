//! Matches sends with receives, in MPI's order.
//!
//! A small message leaves at once and frees its sender. A large one waits for its receive, and
//! holds the sender until it has arrived.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::process::State;
use super::{Event, Simulator, Ticks, after};
use crate::error::Cause;
use crate::expression::Slot;
use crate::model::{Collective, Group};

/// How many small messages a rank may be ahead of their receivers, besides one for each rank. As
/// in a real MPI it is then held back, which also lets a pipeline settle into a period.
const WINDOW: usize = 1024;
const MAX_OPEN: usize = 2_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    Own(u32),
    /// With its root.
    Collective(Collective, u32),
}

#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) tag: Tag,
}

/// A receive. An absent source or tag matches any.
#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub(super) from: Option<usize>,
    pub(super) tag: Option<Tag>,
    pub(super) group: Group,
    /// The variables that learn the source and the tag.
    pub(super) into: [Option<Slot>; 2],
    pub(super) line: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Unsent,
    Latent {
        until: Ticks,
    },
    Flowing,
    Arrived,
    /// Its place can be used again.
    Gone,
}

pub(super) struct Message {
    pub(super) envelope: Envelope,
    pub(super) serial: u64,
    pub(super) bytes: f64,
    pub(super) stage: Stage,
    pub(super) line: u32,
    /// The groups that wait for its arrival. The receiver's is known once it is matched.
    pub(super) sender: Option<Group>,
    pub(super) receiver: Option<Group>,
    path: usize,
}

#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) posted: VecDeque<Posted>,
    pub(super) unmatched: VecDeque<usize>,
    /// The owner's small messages that no receive has matched, and the sends held back for that.
    ahead: usize,
    pub(super) held: VecDeque<Group>,
}

pub(super) struct Post {
    pub(super) messages: Vec<Message>,
    free: Vec<usize>,
    pub(super) mailboxes: Vec<Mailbox>,
    window: usize,
    open: usize,
}

impl Post {
    pub(super) fn new(size: usize) -> Self {
        let mailboxes = (0..size).map(|_| Mailbox::default()).collect();
        Self { messages: Vec::new(), free: Vec::new(), mailboxes, window: WINDOW + size, open: 0 }
    }

    fn open_one(&mut self) -> Result<(), Cause> {
        self.open += 1;
        if self.open > MAX_OPEN {
            let what = "the number of unfinished sends and receives";
            return Err(Cause::Limit { what, limit: MAX_OPEN as u64 });
        }
        Ok(())
    }
}

impl Posted {
    fn accepts(&self, envelope: &Envelope) -> bool {
        self.from.is_none_or(|from| from == envelope.from)
            && self.tag.map_or(matches!(envelope.tag, Tag::Own(_)), |tag| tag == envelope.tag)
    }
}

impl Simulator<'_> {
    pub(super) fn send(
        &mut self,
        envelope: Envelope,
        bytes: f64,
        group: Group,
    ) -> Result<(), Cause> {
        self.post.open_one()?;
        let Envelope { from, to, .. } = envelope;
        let path =
            self.flows.path(self.site, self.processes[from].host, self.processes[to].host)?;
        let is_eager = bytes < self.site.eager_bytes;
        let bytes = bytes + self.site.header_bytes;
        let (serial, line) = (self.work, self.processes[from].line);
        let (stage, sender) = (Stage::Unsent, (!is_eager).then_some(group));
        let message =
            Message { envelope, serial, bytes, stage, line, sender, receiver: None, path };
        let id = self.post.free.pop().unwrap_or(self.post.messages.len());
        match self.post.messages.get_mut(id) {
            Some(place) => *place = message,
            None => self.post.messages.push(message),
        }
        let own = &mut self.post.mailboxes[from];
        own.ahead += usize::from(is_eager);
        let is_held = is_eager && own.ahead > self.post.window;
        if is_held {
            own.held.push_back(group);
        }
        self.processes[from].pending[group] += u32::from(is_held || !is_eager);
        if is_eager {
            self.dispatch(id);
        }
        let mailbox = &mut self.post.mailboxes[to];
        let found = mailbox.posted.iter().position(|posted| posted.accepts(&envelope));
        self.work += found.unwrap_or(mailbox.posted.len()) as u64;
        match found.and_then(|at| mailbox.posted.remove(at)) {
            Some(posted) => self.pair(id, &posted),
            None => mailbox.unmatched.push_back(id),
        }
        Ok(())
    }

    pub(super) fn receive(&mut self, rank: usize, posted: Posted) -> Result<(), Cause> {
        self.post.open_one()?;
        self.processes[rank].pending[posted.group] += 1;
        let Post { messages, mailboxes, .. } = &mut self.post;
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
        let message = &mut self.post.messages[id];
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
        let sender = &mut self.post.mailboxes[from];
        sender.ahead -= 1;
        if let Some(group) = sender.held.pop_front() {
            self.complete(from, group);
        }
        if stage == Stage::Arrived {
            self.arrive(id);
        }
    }

    fn dispatch(&mut self, id: usize) {
        let message = &mut self.post.messages[id];
        let until = after(self.now, self.flows.delay(message.path, message.bytes));
        message.stage = Stage::Latent { until };
        let (from, serial) = (message.envelope.from as u32, message.serial);
        self.agenda.push(Reverse((until, Event::LatencyOver { from, serial, message: id as u32 })));
    }

    pub(super) fn start_flow(&mut self, id: usize) {
        let message = &mut self.post.messages[id];
        message.stage = Stage::Flowing;
        if !self.flows.start(id, message.path, message.bytes, self.now) {
            self.arrive(id);
        }
    }

    pub(super) fn arrive(&mut self, id: usize) {
        let message = &mut self.post.messages[id];
        message.stage = Stage::Arrived;
        let Some(receiver) = message.receiver else { return };
        message.stage = Stage::Gone;
        let (Envelope { from, to, .. }, sender) = (message.envelope, message.sender);
        self.post.free.push(id);
        self.post.open -= 2;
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

    /// Frees the senders that are held back, so that the window never causes a deadlock.
    pub(super) fn widen_window(&mut self) -> bool {
        let mut freed = false;
        for rank in 0..self.processes.len() {
            while let Some(group) = self.post.mailboxes[rank].held.pop_front() {
                self.complete(rank, group);
                freed = true;
            }
        }
        self.post.window = self.post.window.saturating_mul(2);
        freed
    }
}
