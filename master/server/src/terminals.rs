//! Where users' terminals meet the nodes' calls. Nothing here is stored: after a restart the user
//! attaches again, and the node repeats its calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::timeout;
use topcluster_model::JobId;
use topcluster_model::setup::TerminalInput;
use topcluster_protocol::terminal::{TerminalCall, TerminalReply};

/// Less than the interval at which a node repeats a call.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);
const QUEUE: usize = 4;

/// A job, and a session on one of its nodes.
pub(crate) type SessionId = (JobId, u64);

#[derive(Clone, Default)]
pub(crate) struct Terminals(Arc<Mutex<HashMap<SessionId, Weak<Session>>>>);

struct Session {
    input: tokio::sync::Mutex<Input>,
    /// With the number of the last write. Absent once the node has closed the session.
    output: tokio::sync::Mutex<Option<(mpsc::Sender<Bytes>, u64)>>,
}

struct Input {
    typed: mpsc::Receiver<TerminalInput>,
    /// What the node was given last, with its mark, until it says that it has it.
    given: Option<(u64, TerminalInput)>,
}

/// The user's end. The user is absent once it is dropped.
pub(crate) struct Attachment {
    pub(crate) input: mpsc::Sender<TerminalInput>,
    pub(crate) output: mpsc::Receiver<Bytes>,
    _session: Arc<Session>,
}

impl Terminals {
    /// Takes the session over from any earlier attachment.
    pub(crate) fn attach(&self, id: SessionId) -> Attachment {
        let ((input, typed), (printed, output)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let session = Arc::new(Session {
            input: Input { typed, given: None }.into(),
            output: Some((printed, 0)).into(),
        });
        let mut sessions = self.lock();
        sessions.retain(|_, session| session.strong_count() > 0);
        sessions.insert(id, Arc::downgrade(&session));
        Attachment { input, output, _session: session }
    }

    pub(crate) async fn answer(&self, id: SessionId, call: TerminalCall) -> TerminalReply {
        let session = self.lock().get(&id).and_then(Weak::upgrade);
        let Some(session) = session else { return TerminalReply::Absent };
        let reply = timeout(LONGEST_WAIT, session.answer(call)).await;
        reply.unwrap_or(Some(TerminalReply::NotYet)).unwrap_or(TerminalReply::Absent)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<SessionId, Weak<Session>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Session {
    async fn answer(&self, call: TerminalCall) -> Option<TerminalReply> {
        match call {
            TerminalCall::Read { received } => {
                let Input { typed, given } = &mut *self.input.lock().await;
                if given.as_ref().is_none_or(|(mark, _)| *mark == received) {
                    *given = Some((fastrand::u64(1..), typed.recv().await?));
                }
                given.clone().map(|(mark, input)| TerminalReply::Input { mark, input })
            }
            TerminalCall::Write { number, data } => {
                let mut output = self.output.lock().await;
                let (printed, last) = output.as_mut()?;
                if number > *last {
                    printed.send(data).await.ok()?;
                    *last = number;
                }
                Some(TerminalReply::Taken)
            }
            TerminalCall::Close => {
                *self.output.lock().await = None;
                Some(TerminalReply::Taken)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: SessionId = (JobId(1), 0);

    #[tokio::test]
    async fn repeated_calls_neither_lose_nor_double_anything() {
        let terminals = Terminals::default();
        let mut user = terminals.attach(ID);
        for keys in ["a", "b"] {
            user.input.send(TerminalInput::Typed(keys.into())).await.unwrap();
        }
        let read = |received| terminals.answer(ID, TerminalCall::Read { received });
        let first = read(0).await;
        assert_eq!(read(0).await, first);
        let TerminalReply::Input { mark, .. } = first else { panic!("{first:?}") };
        let TerminalReply::Input { input, .. } = read(mark).await else { panic!() };
        assert_eq!(input, TerminalInput::Typed("b".into()));

        let write = TerminalCall::Write { number: 1, data: "x".into() };
        for call in [write.clone(), write, TerminalCall::Close] {
            assert_eq!(terminals.answer(ID, call).await, TerminalReply::Taken);
        }
        assert_eq!((user.output.recv().await, user.output.recv().await), (Some("x".into()), None));
        drop(user);
        assert_eq!(read(0).await, TerminalReply::Absent);
    }
}
