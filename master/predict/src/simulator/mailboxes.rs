//! The sends and receives that have not finished.

use std::collections::VecDeque;

use super::time::Ticks;
use crate::error::Cause;
use crate::expression::Slot;
use crate::model::{Collective, Group};

/// How many small messages a rank may be ahead of their receivers, besides one for each rank. As
/// in a real MPI it is then throttled, which also lets a pipeline settle into a period.
const WINDOW: usize = 1024;
const MAX_OPEN: usize = 2_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tag {
    Own(u32),
    /// Holds the collective's kind and root.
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
    /// The message is finished, and its slot can be used again.
    Gone,
}

pub(super) struct Message {
    pub(super) envelope: Envelope,
    pub(super) serial: u64,
    pub(super) bytes: f64,
    pub(super) stage: Stage,
    pub(super) line: u32,
    /// The groups that wait for the message. The receiver's is known once it is matched.
    pub(super) sender: Option<Group>,
    pub(super) receiver: Option<Group>,
    pub(super) path: usize,
}

#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) posted: VecDeque<Posted>,
    pub(super) unmatched: VecDeque<usize>,
    /// The rank's small messages that are unmatched, and the sends that are throttled for that.
    pub(super) ahead: usize,
    pub(super) throttled: VecDeque<Group>,
}

pub(super) struct Traffic {
    pub(super) messages: Vec<Message>,
    pub(super) free: Vec<usize>,
    pub(super) mailboxes: Vec<Mailbox>,
    pub(super) window: usize,
    pub(super) open: usize,
}

impl Traffic {
    pub(super) fn new(size: usize) -> Self {
        let mailboxes = (0..size).map(|_| Mailbox::default()).collect();
        Self { messages: Vec::new(), free: Vec::new(), mailboxes, window: WINDOW + size, open: 0 }
    }

    pub(super) fn open_one(&mut self) -> Result<(), Cause> {
        self.open += 1;
        if self.open > MAX_OPEN {
            return Err(Cause::limit("the number of unfinished sends and receives", MAX_OPEN));
        }
        Ok(())
    }
}

impl Posted {
    pub(super) fn accepts(&self, envelope: &Envelope) -> bool {
        self.from.is_none_or(|from| from == envelope.from)
            && self.tag.map_or(matches!(envelope.tag, Tag::Own(_)), |tag| tag == envelope.tag)
    }
}
