//! Up to a few hundred jobs of one list, with their names in one text that is quick to search.

use std::ops::Range;

use memchr::memmem::Finder;
use topcluster_model::JobId;

use super::signature::{Probe, Signature};

pub(super) const CAPACITY: usize = 256;
/// A shorter text is searched about as soon as a signature is read, and takes less memory.
const SIGNED_FROM_BYTES: usize = 256;
/// UTF-8 never has this, so no match spans two names.
const END_OF_NAME: u8 = 0xff;

#[derive(Default)]
pub(super) struct Block {
    /// By number.
    ids: Vec<JobId>,
    /// Where each job's name begins. Jobs that come in a row with one name share it.
    starts: Vec<u32>,
    /// It keeps the names of jobs that have left, until it has twice as many as a block has room for.
    text: Vec<u8>,
    names: usize,
    last_start: usize,
    signature: Option<Box<Signature>>,
}

/// A part of a name, made ready for searching many blocks.
pub(super) struct Part<'a> {
    finder: Finder<'a>,
    probe: Probe,
}

impl<'a> Part<'a> {
    pub(super) fn new(part: &'a str) -> Self {
        Self { finder: Finder::new(part), probe: Probe::of(part.as_bytes()) }
    }
}

impl Block {
    pub(super) fn ids(&self) -> &[JobId] {
        &self.ids
    }

    pub(super) fn place_of(&self, id: JobId) -> Result<usize, usize> {
        self.ids.binary_search_by_key(&id.number(), |id| id.number())
    }

    pub(super) fn name(&self, place: usize) -> &[u8] {
        let rest = &self.text[self.starts[place] as usize..];
        &rest[..memchr::memchr(END_OF_NAME, rest).unwrap_or(0)]
    }

    pub(super) fn insert(&mut self, place: usize, id: JobId, name: &[u8]) {
        if self.text[self.last_start..].split_last().is_none_or(|(_, last)| last != name) {
            self.add_name(name);
        }
        self.ids.insert(place, id);
        self.starts.insert(place, self.last_start as u32);
        if self.ids.len() == CAPACITY {
            self.text.shrink_to_fit();
        }
    }

    fn add_name(&mut self, name: &[u8]) {
        if self.names == 2 * CAPACITY {
            *self = self.copy(0..self.ids.len());
        }
        (self.last_start, self.names) = (self.text.len(), self.names + 1);
        self.text.extend_from_slice(name);
        self.text.push(END_OF_NAME);
        match &mut self.signature {
            Some(signature) => signature.add(name),
            None if self.text.len() >= SIGNED_FROM_BYTES => {
                self.signature = Some(Box::new(Signature::of(&self.text)));
            }
            None => {}
        }
    }

    pub(super) fn remove(&mut self, place: usize) {
        self.ids.remove(place);
        self.starts.remove(place);
    }

    /// A block of these jobs alone.
    pub(super) fn copy(&self, places: Range<usize>) -> Self {
        let mut copy = Self::default();
        places.for_each(|place| copy.insert(copy.ids.len(), self.ids[place], self.name(place)));
        copy
    }

    /// Adds the jobs whose names have this part, in their order.
    pub(super) fn find(&self, part: &mut Part<'_>, found: &mut Vec<JobId>) {
        if self.signature.as_ref().is_some_and(|signature| part.probe.rules_out(signature)) {
            return;
        }
        let (mut matching, mut from) = (Vec::new(), 0);
        while let Some(at) = self.text.get(from..).and_then(|rest| part.finder.find(rest)) {
            let (before, after) = self.text.split_at(from + at);
            matching.push(memchr::memrchr(END_OF_NAME, before).map_or(0, |end| end as u32 + 1));
            from += at + memchr::memchr(END_OF_NAME, after).unwrap_or(0) + 1;
        }
        if !matching.is_empty() {
            let jobs = self.ids.iter().zip(&self.starts);
            found.extend(jobs.filter(|(_, it)| matching.binary_search(it).is_ok()).map(|it| it.0));
        }
    }
}
