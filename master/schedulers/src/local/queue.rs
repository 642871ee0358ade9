//! Which of the local scheduler's jobs run: first come, first served, background jobs last.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Resources {
    pub cores: u64,
    pub memory_mib: u64,
}

pub(super) struct Queue<T> {
    free: Resources,
    waiting: VecDeque<Waiting<T>>,
}

pub(super) struct Waiting<T> {
    pub job: T,
    pub needs: Resources,
    pub background: bool,
    /// A job that may not use this host keeps its place without holding up the others.
    pub allowed: bool,
}

impl Resources {
    pub(super) fn covers(self, needs: Self) -> bool {
        self.cores >= needs.cores && self.memory_mib >= needs.memory_mib
    }
}

impl<T> Queue<T> {
    pub(super) fn new(free: Resources) -> Self {
        Self { free, waiting: VecDeque::new() }
    }

    pub(super) fn push(&mut self, new: Waiting<T>) {
        let place = self.waiting.partition_point(|old| new.background || !old.background);
        self.waiting.insert(place, new);
    }

    pub(super) fn allow(&mut self, is_it: impl Fn(&T) -> bool, allowed: bool) {
        if let Some(waiting) = self.waiting.iter_mut().find(|waiting| is_it(&waiting.job)) {
            waiting.allowed = allowed;
        }
    }

    pub(super) fn remove(&mut self, is_it: impl Fn(&T) -> bool) {
        self.waiting.retain(|waiting| !is_it(&waiting.job));
    }

    pub(super) fn start_next(&mut self) -> Option<(T, Resources)> {
        let place = self.waiting.iter().position(|waiting| waiting.allowed)?;
        if !self.free.covers(self.waiting[place].needs) {
            return None;
        }
        let Waiting { job, needs, .. } = self.waiting.remove(place)?;
        self.free.cores -= needs.cores;
        self.free.memory_mib -= needs.memory_mib;
        Some((job, needs))
    }

    pub(super) fn give_back(&mut self, taken: Resources) {
        self.free.cores += taken.cores;
        self.free.memory_mib += taken.memory_mib;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_of(jobs: &[(char, u64, u64, bool)]) -> Queue<char> {
        let mut queue = Queue::new(Resources { cores: 4, memory_mib: 100 });
        for &(job, cores, memory_mib, background) in jobs {
            let needs = Resources { cores, memory_mib };
            queue.push(Waiting { job, needs, background, allowed: true });
        }
        queue
    }

    fn started(queue: &mut Queue<char>) -> String {
        std::iter::from_fn(|| queue.start_next()).map(|(job, _)| job).collect()
    }

    #[test]
    fn a_small_job_does_not_overtake_one_that_waits_for_memory() {
        let mut queue = queue_of(&[('a', 1, 60, false), ('b', 1, 60, false), ('c', 1, 0, false)]);
        assert_eq!(started(&mut queue), "a");
        queue.give_back(Resources { cores: 1, memory_mib: 60 });
        assert_eq!(started(&mut queue), "bc");
    }

    #[test]
    fn background_jobs_come_after_later_ones() {
        let mut queue = queue_of(&[('a', 1, 0, true), ('b', 1, 0, false), ('c', 1, 0, true)]);
        assert_eq!(started(&mut queue), "bac");
    }
}
