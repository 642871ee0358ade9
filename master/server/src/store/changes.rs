//! Changes to records, and how they are laid over what sled has.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use sled::IVec;

/// By key. A key without a record is deleted.
pub(super) type Changes = BTreeMap<IVec, Option<IVec>>;

/// The commits that sled may not have yet.
#[derive(Default)]
pub(super) struct Recent {
    /// Those of the journal's last segment, which are being written back.
    pub(super) earlier: Arc<Changes>,
    pub(super) latest: Changes,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Forward,
    Back,
}

impl Recent {
    pub(super) fn get(&self, key: &[u8]) -> Option<Option<IVec>> {
        self.latest.get(key).or_else(|| self.earlier.get(key)).cloned()
    }

    /// `from` must not sort after `to`.
    pub(super) fn between(&self, from: &IVec, to: &IVec) -> Changes {
        let both = [&*self.earlier, &self.latest].map(|it| it.range::<IVec, _>(from..to));
        both.into_iter().flatten().map(|(key, record)| (key.clone(), record.clone())).collect()
    }
}

/// The keys and records of `stored` as they are after `changes`.
pub(super) fn lay_over(
    changes: Changes,
    mut stored: sled::Iter,
    direction: Direction,
) -> impl Iterator<Item = sled::Result<(IVec, IVec)>> {
    let (mut changes, is_forward) = (changes.into_iter(), direction == Direction::Forward);
    let changes = move || if is_forward { changes.next() } else { changes.next_back() };
    let stored = move || if is_forward { stored.next() } else { stored.next_back() };
    let mut changes = std::iter::from_fn(changes).peekable();
    let mut stored = std::iter::from_fn(stored).peekable();
    std::iter::from_fn(move || {
        loop {
            let order = match (changes.peek(), stored.peek()) {
                (Some((changed, _)), Some(Ok((key, _)))) if is_forward => changed.cmp(key),
                (Some((changed, _)), Some(Ok((key, _)))) => key.cmp(changed),
                (Some(_), None) => Ordering::Less,
                _ => Ordering::Greater,
            };
            match order {
                Ordering::Greater => return stored.next(),
                Ordering::Equal => drop(stored.next()),
                Ordering::Less => {}
            }
            if let (key, Some(record)) = changes.next()? {
                return Some(Ok((key, record)));
            }
        }
    })
}
