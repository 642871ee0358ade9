//! What is due to happen, in order of time and then of entry.

use std::collections::{BTreeMap, VecDeque};

use topcluster_engine::Time;

pub(crate) struct Agenda<T> {
    pub(crate) now: Time,
    /// Most things take no time, and these need no sorting.
    due: VecDeque<T>,
    later: BTreeMap<(Time, u64), Box<T>>,
    entries: u64,
}

impl<T> Agenda<T> {
    pub(crate) fn new() -> Self {
        Self { now: Time::default(), due: VecDeque::new(), later: BTreeMap::new(), entries: 0 }
    }

    #[inline]
    pub(crate) fn add(&mut self, at: Time, item: T) {
        match at <= self.now {
            true => self.due.push_back(item),
            false => self.add_later(at, Box::new(item)),
        }
    }

    fn add_later(&mut self, at: Time, item: Box<T>) {
        self.entries += 1;
        self.later.insert((at, self.entries), item);
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.later.first_key_value().map(|((time, _), _)| *time)
    }

    pub(crate) fn advance_to(&mut self, time: Time) {
        self.now = self.now.max(time);
        while let Some(entry) = self.later.first_entry().filter(|entry| entry.key().0 <= time) {
            self.due.push_back(*entry.remove());
        }
    }

    pub(crate) fn pop_due(&mut self) -> Option<T> {
        self.due.pop_front()
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.due.retain(&keep);
        self.later.retain(|_, item| keep(item));
    }
}
