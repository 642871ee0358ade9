//! Orders the requests about one thing, and tells each whether a later one has come.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::lock;

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<String, Weak<Line>>>);

#[derive(Default)]
struct Line {
    latest: AtomicU64,
    busy: tokio::sync::Mutex<()>,
}

pub(crate) struct Turn {
    line: Arc<Line>,
    number: u64,
}

impl Turns {
    pub(crate) fn take(&self, subject: &str) -> Turn {
        let mut lines = lock(&self.0);
        // Only when the table would grow, which keeps the cost per call constant.
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| line.strong_count() > 0);
        }
        let line = lines.get(subject).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(subject.into(), Arc::downgrade(&line));
        Turn { number: line.latest.fetch_add(1, Ordering::SeqCst) + 1, line }
    }
}

impl Turn {
    pub(crate) async fn wait(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.line.busy.lock().await
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.line.latest.load(Ordering::SeqCst) != self.number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_turn_for_the_same_subject_supersedes() {
        let turns = Turns::default();
        let (first, other) = (turns.take("1"), turns.take("2"));
        drop(turns.take("1"));
        assert!(first.is_superseded());
        assert!(!other.is_superseded());
    }
}
