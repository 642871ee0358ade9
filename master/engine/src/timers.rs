//! A set of timers, each of which is due at most once.

use std::collections::BTreeSet;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::Time;

pub struct Timers<Timer> {
    due: FxHashMap<Timer, Time>,
    order: BTreeSet<(Time, Timer)>,
}

impl<Timer> Default for Timers<Timer> {
    fn default() -> Self {
        Self { due: FxHashMap::default(), order: BTreeSet::new() }
    }
}

impl<Timer: Clone + Hash + Ord> Timers<Timer> {
    pub fn set(&mut self, timer: Timer, at: Time) {
        self.stop(&timer);
        self.due.insert(timer.clone(), at);
        self.order.insert((at, timer));
    }

    /// Sets the timer unless it is due sooner already.
    pub fn set_by(&mut self, timer: Timer, at: Time) {
        if self.due.get(&timer).is_none_or(|due| at < *due) {
            self.set(timer, at);
        }
    }

    pub fn stop(&mut self, timer: &Timer) {
        if let Some((timer, at)) = self.due.remove_entry(timer) {
            self.order.remove(&(at, timer));
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.order.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        let (_, timer) = self.order.pop_first()?;
        self.due.remove(&timer);
        Some(timer)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Timer> {
        self.due.keys()
    }
}
