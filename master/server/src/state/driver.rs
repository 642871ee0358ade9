//! The loop that owns the state, and the handle through which other tasks reach it.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use topcluster_engine::{Event, RecordKey};

use super::{Effect, State, now};
use crate::scheduling::Scheduling;
use crate::store::{StoreError, Table};
use crate::watchers::Watchers;

/// Messages that share one commit at most, and that may wait before their senders do.
const GROUP_SIZE: usize = 512;

type Message = Box<dyn FnOnce(&mut State) + Send>;

#[derive(Clone)]
pub(crate) struct StateHandle(mpsc::Sender<Message>);

pub(crate) struct Inbox(mpsc::Receiver<Message>);

#[derive(Debug, thiserror::Error)]
#[error("the master is shutting down")]
pub(crate) struct Stopped;

impl StateHandle {
    pub(crate) fn new() -> (Self, Inbox) {
        let (sender, receiver) = mpsc::channel(GROUP_SIZE);
        (Self(sender), Inbox(receiver))
    }

    /// Returns once the change is queued, behind this task's earlier ones.
    pub(crate) async fn tell(&self, change: impl FnOnce(&mut State) + Send + 'static) {
        let _ = self.0.send(Box::new(change)).await;
    }

    pub(crate) async fn handle(&self, event: Event) {
        self.tell(|state| state.handle(event)).await;
    }

    /// Returns once all that the question changed or saw is durable.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.tell(|state| {
            let answer = question(state);
            state.after_commit(|| drop(reply.send(answer)));
        })
        .await;
        answer.await.map_err(|_| Stopped)
    }
}

impl State {
    /// Ends only if the store fails: a master that cannot remember must not act.
    pub(crate) async fn drive(
        mut self,
        Inbox(mut inbox): Inbox,
        scheduling: Scheduling,
        watchers: Watchers,
    ) -> Result<(), StoreError> {
        let mut messages = Vec::new();
        loop {
            self.engine.handle_timeout(now());
            self.take_actions()?;
            for message in messages.drain(..) {
                let message: Message = message;
                message(&mut self);
                self.take_actions()?;
            }
            tokio::task::block_in_place(|| self.commit())?;
            self.carry_out_effects(&scheduling, &watchers);
            self.touched.drain(..).for_each(|job| watchers.notify(job));
            let idle = self.engine.poll_timeout().map_or(Duration::MAX, |due| due - now());
            let next = tokio::time::timeout(idle, inbox.recv_many(&mut messages, GROUP_SIZE));
            if next.await == Ok(0) {
                return Ok(());
            }
        }
    }

    fn commit(&mut self) -> Result<(), StoreError> {
        for (key, record) in self.engine.take_changes() {
            let name = serde_json::to_vec(&key)?;
            match record {
                Some(record) => self.store.put(Table::Engine, name, &record)?,
                None => self.store.delete(Table::Engine, name),
            }
            if let RecordKey::Job(job) = key {
                self.touched.push(self.running_member(job));
            }
        }
        self.store.commit()
    }

    fn carry_out_effects(&mut self, scheduling: &Scheduling, watchers: &Watchers) {
        for effect in self.effects.drain(..) {
            match effect {
                Effect::ToHost(host, message) => {
                    if let Some(link) = self.links.get(&host) {
                        link.send(*message);
                    }
                }
                Effect::Scheduler(task) => scheduling.push(task),
                Effect::Wake(jobs) => watchers.notify_all(jobs),
                Effect::Run(work) => work(),
            }
        }
    }
}
