//! What is due to happen, in order of time and then of entry.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use topcluster_engine::Time;

pub(super) struct Agenda<T> {
    now: Time,
    /// Most things take no time, and these need no sorting.
    at_once: VecDeque<T>,
    later: BTreeMap<(Time, u64), T>,
    entries: u64,
}

impl<T> Agenda<T> {
    pub(super) fn new() -> Self {
        Self { now: Time::default(), at_once: VecDeque::new(), later: BTreeMap::new(), entries: 0 }
    }

    pub(super) fn now(&self) -> Time {
        self.now
    }

    pub(super) fn add(&mut self, delay: Duration, item: T) {
        if delay.is_zero() {
            return self.at_once.push_back(item);
        }
        self.entries += 1;
        self.later.insert((self.now + delay, self.entries), item);
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        self.later.first_key_value().map(|((time, _), _)| *time)
    }

    pub(super) fn advance_to(&mut self, time: Time) {
        self.now = self.now.max(time);
        while let Some(entry) = self.later.first_entry().filter(|entry| entry.key().0 <= time) {
            self.at_once.push_back(entry.remove());
        }
    }

    pub(super) fn pop_due(&mut self) -> Option<T> {
        self.at_once.pop_front()
    }
}
