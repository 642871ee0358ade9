//! The calls that wait for the scheduler.
//!
//! A call replaces a waiting one about the same thing, and keeps its place. So however slow the
//! scheduler is, a queue is no longer than the list of our jobs, VMs or users in it.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use topcluster_model::OwnerQuery;

use super::Call;

/// Polls and listings have queues of their own, so that neither waits behind submissions.
#[derive(Clone, Default)]
pub(crate) struct Queues {
    pub(super) calls: Arc<Queue<(Discriminant<Call>, String), Call>>,
    pub(super) polls: Arc<Queue<String, OwnerQuery>>,
    pub(super) listing: Arc<Notify>,
}

impl Queues {
    pub(crate) fn push(&self, call: Call) {
        match call {
            Call::Poll(queries) => {
                queries.into_iter().for_each(|it| self.polls.push(it.owner.clone(), it))
            }
            Call::List => self.listing.notify_one(),
            call => self.calls.push((discriminant(&call), call.subject()), call),
        }
    }
}

pub(super) struct Queue<Key, Item> {
    waiting: Mutex<(VecDeque<Key>, HashMap<Key, Item>)>,
    added: Notify,
}

impl<Key, Item> Default for Queue<Key, Item> {
    fn default() -> Self {
        Self { waiting: Mutex::default(), added: Notify::new() }
    }
}

impl<Key: Clone + Eq + Hash, Item> Queue<Key, Item> {
    fn push(&self, key: Key, item: Item) {
        let (order, items) = &mut *self.lock();
        if items.insert(key.clone(), item).is_none() {
            order.push_back(key);
        }
        self.added.notify_one();
    }

    /// Waits for at least one item, and takes up to `most`.
    pub(super) async fn take(&self, most: usize) -> Vec<Item> {
        while self.lock().0.is_empty() {
            self.added.notified().await;
        }
        let (order, items) = &mut *self.lock();
        order.drain(..most.min(order.len())).filter_map(|key| items.remove(&key)).collect()
    }

    fn lock(&self) -> MutexGuard<'_, (VecDeque<Key>, HashMap<Key, Item>)> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_later_item_replaces_a_waiting_one_and_keeps_its_place() {
        let queue = Queue::default();
        (0..1000).for_each(|item| queue.push(item % 3, item));
        assert_eq!(queue.take(2).await, [999, 997]);
        assert_eq!(queue.take(2).await, [998]);
    }
}
