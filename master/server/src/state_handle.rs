//! How other tasks reach the one that owns the state.

use tokio::sync::{mpsc, oneshot};
use topcluster_control::{Command, CommandError, Control, Reply};

use crate::error::MasterError;

/// So many messages share one commit at most, and so many more may wait before their senders do.
pub(crate) const GROUP_SIZE: usize = 512;

/// Sends an answer, once all that it depends on is durable.
pub(crate) type Answer = Box<dyn FnOnce() + Send>;
type Question = Box<dyn FnOnce(&Control) -> Option<Answer> + Send>;

pub(crate) enum Message {
    Command(Command, Option<oneshot::Sender<Result<Reply, CommandError>>>),
    Read(Question),
}

#[derive(Clone)]
pub(crate) struct StateHandle(mpsc::Sender<Message>);

impl StateHandle {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Message>) {
        let (sender, inbox) = mpsc::channel(GROUP_SIZE);
        (Self(sender), inbox)
    }

    /// Returns once the command is queued, behind this task's earlier ones.
    pub(crate) async fn tell(&self, command: Command) {
        let _ = self.0.send(Message::Command(command, None)).await;
    }

    /// Returns once all that the command changed is durable.
    pub(crate) async fn ask(
        &self,
        command: Command,
    ) -> Result<Result<Reply, CommandError>, MasterError> {
        let (sender, reply) = oneshot::channel();
        self.exchange(Message::Command(command, Some(sender)), reply).await
    }

    /// Returns once all that it saw is durable. What it did not find is then in the archive.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Control) -> T + Send + 'static,
    ) -> Result<T, MasterError> {
        let (sender, reply) = oneshot::channel();
        let question: Question = Box::new(|control| {
            let found = read(control);
            Some(Box::new(|| drop(sender.send(found))))
        });
        self.exchange(Message::Read(question), reply).await
    }

    /// Waits for no commit, and so is only for checks whose result no user is told.
    pub(crate) async fn peek<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Control) -> T + Send + 'static,
    ) -> Result<T, MasterError> {
        let (sender, reply) = oneshot::channel();
        let question: Question = Box::new(|control| sender.send(read(control)).ok().and(None));
        self.exchange(Message::Read(question), reply).await
    }

    async fn exchange<T>(
        &self,
        message: Message,
        reply: oneshot::Receiver<T>,
    ) -> Result<T, MasterError> {
        let _ = self.0.send(message).await;
        reply.await.map_err(|_| MasterError::Stopped)
    }
}
