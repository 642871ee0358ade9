//! The end of a session at which one process stands in for many commands, each a task of its step.

use std::ops::ControlFlow;

use tokio::io::DuplexStream;
use tokio::sync::broadcast;
use topcluster_model::Exit;

use super::session::Session;
use super::wire::{ERROR, Frame, INPUT, OUTPUT, PMI, Run};

pub(crate) struct TaskEnds {
    pub(crate) input: DuplexStream,
    pub(crate) output: DuplexStream,
    pub(crate) error: DuplexStream,
    pub(crate) pmi: DuplexStream,
    pub(crate) signals: broadcast::Receiver<u8>,
}

/// Returns `None` if the connection is lost.
pub(crate) async fn run_task(mut session: Session, run: Run, mut ends: TaskEnds) -> Option<Exit> {
    session.send(Frame::Run(Box::new(run)));
    session.send_from(INPUT, ends.input);
    session.receive_into(OUTPUT, ends.output);
    session.receive_into(ERROR, ends.error);
    session.join(PMI, ends.pmi);
    loop {
        tokio::select! {
            event = session.next() => if let ControlFlow::Break(exit) = session.end_at(event).await {
                return exit;
            },
            Ok(number) = ends.signals.recv() => session.send(Frame::Signal { number, is_for_group: false }),
        }
    }
}
