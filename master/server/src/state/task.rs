//! The loop that feeds the core, commits its changes and passes on its effects.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Fuse, FusedFuture, FutureExt};
use tokio::sync::mpsc;
use topcluster_control::Control;
use topcluster_model::JobId;

use super::batch::{Batch, Output};
use super::committer::Committer;
use crate::clock::now;
use crate::master::Master;
use crate::scheduling::Queues;
use crate::state_handle::{GROUP_SIZE, Message};
use crate::store::StoreError;
use crate::tasks::Tasks;

pub(crate) struct StateTask {
    pub(crate) control: Control,
    pub(crate) master: Master,
    pub(crate) scheduler: Queues,
    pub(crate) tasks: Tasks,
}

impl StateTask {
    /// Ends only if the store fails, since a master that cannot remember must not act.
    pub(crate) async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Message>,
    ) -> Result<(), StoreError> {
        let committer = Committer::start(self.master.archive.clone())?;
        let (mut batch, mut messages) = (Batch::default(), Vec::new());
        let (mut committing, mut after_commit) = (pin!(Fuse::terminated()), Vec::new());
        loop {
            self.control.handle_timeout(now());
            batch.take_effects(&mut self.control);
            if committing.is_terminated() {
                let Batch { mut commit, mut outputs, .. } = std::mem::take(&mut batch);
                let changes = self.control.take_changes()?;
                commit.open.extend(changes.jobs.iter().filter_map(|id| self.control.listed(*id)));
                outputs
                    .extend(changes.jobs.into_iter().map(|id| Output::Wake(id..JobId(id.0 + 1))));
                commit.records = changes.records;
                if commit.is_empty() {
                    self.pass_on(outputs);
                } else {
                    committing.set(committer.commit(commit).fuse());
                    after_commit = outputs;
                }
            }
            let idle = self.control.poll_timeout().map_or(Duration::MAX, |due| due - now());
            let room = GROUP_SIZE.saturating_sub(batch.messages);
            tokio::select! {
                biased;
                findings = &mut committing => {
                    // These come before any question of a user who now gets a reply.
                    let findings = findings.map_err(|_| StoreError::CommitterEnded)??;
                    messages.extend(findings.into_iter().map(|command| Message::Command(command, None)));
                    self.pass_on(std::mem::take(&mut after_commit));
                }
                _ = inbox.recv_many(&mut messages, room), if room > 0 => {}
                () = tokio::time::sleep(idle) => {}
            }
            messages.drain(..).for_each(|message| self.handle(message, &mut batch));
        }
    }

    fn handle(&mut self, message: Message, batch: &mut Batch) {
        batch.messages += 1;
        let answer = match message {
            Message::Command(command, sender) => {
                let reply = self.control.handle(now(), command);
                batch.take_effects(&mut self.control);
                sender.map(|sender| Box::new(|| drop(sender.send(reply))) as _)
            }
            Message::Read(question) => {
                self.control.set_time(now());
                question(&self.control)
            }
        };
        batch.outputs.extend(answer.map(Output::Answer));
    }

    fn pass_on(&self, outputs: Vec<Output>) {
        self.master.check_term();
        for output in outputs {
            match output {
                Output::Host(link, outgoing) => self.master.links.send(link, outgoing),
                Output::Scheduler(call) => self.scheduler.push(call),
                Output::Task(task) => self.tasks.start(task),
                Output::Wake(jobs) => self.master.watchers.notify_all(jobs),
                Output::Answer(answer) => answer(),
            }
        }
    }
}
