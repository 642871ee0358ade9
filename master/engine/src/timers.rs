//! A set of timers, each of which is due at most once.

use std::collections::BTreeSet;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::Time;

pub struct Timers<Timer> {
    /// Most timers bound a wait that is over before another begins, and so are never sorted in.
    latest: Option<(Time, Timer)>,
    due: FxHashMap<Timer, Time>,
    order: BTreeSet<(Time, Timer)>,
}

impl<Timer> Default for Timers<Timer> {
    fn default() -> Self {
        Self { latest: None, due: FxHashMap::default(), order: BTreeSet::new() }
    }
}

impl<Timer: Clone + Hash + Ord> Timers<Timer> {
    pub fn set(&mut self, timer: Timer, at: Time) {
        self.stop(&timer);
        self.sort_in_latest();
        self.latest = Some((at, timer));
    }

    fn sort_in_latest(&mut self) {
        if let Some((at, timer)) = self.latest.take() {
            self.due.insert(timer.clone(), at);
            self.order.insert((at, timer));
        }
    }

    fn due_at(&self, timer: &Timer) -> Option<Time> {
        match &self.latest {
            Some((at, latest)) if latest == timer => Some(*at),
            _ => self.due.get(timer).copied(),
        }
    }

    pub(crate) fn is_set(&self, timer: &Timer) -> bool {
        self.due_at(timer).is_some()
    }

    /// Sets the timer unless it is due sooner already.
    pub fn set_by(&mut self, timer: Timer, at: Time) {
        if self.due_at(&timer).is_none_or(|due| at < due) {
            self.set(timer, at);
        }
    }

    pub fn stop(&mut self, timer: &Timer) {
        if self.latest.take_if(|(_, latest)| latest == timer).is_none()
            && !self.due.is_empty()
            && let Some((timer, at)) = self.due.remove_entry(timer)
        {
            self.order.remove(&(at, timer));
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.order.first().into_iter().chain(&self.latest).map(|(at, _)| *at).min()
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        self.sort_in_latest();
        let (_, timer) = self.order.pop_first()?;
        self.due.remove(&timer);
        Some(timer)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Timer> {
        self.due.keys().chain(self.latest.iter().map(|(_, timer)| timer))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_latest_timer_is_moved_stopped_and_ordered_as_any_other() {
        let at = |seconds| Time::after_epoch(Duration::from_secs(seconds));
        let mut timers = Timers::default();
        for (timer, seconds) in [('b', 2), ('c', 9), ('c', 3), ('d', 1)] {
            timers.set(timer, at(seconds));
        }
        assert_eq!(timers.next(), Some(at(1)));
        timers.stop(&'d');
        timers.set_by('a', at(2));
        timers.set_by('a', at(5));
        assert_eq!(timers.all().count(), 3);
        assert_eq!(String::from_iter(std::iter::from_fn(|| timers.pop_due(at(3)))), "abc");
        assert_eq!(timers.next(), None);
    }
}
