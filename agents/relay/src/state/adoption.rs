//! Commands that ask for their job's nodes, and wait for the master's answer.

use tokio::sync::oneshot;
use topcluster_protocol::adoption::{Answer, Request, keeper_socket};
use topcluster_protocol::host::HostToMaster;

use super::records::State;

impl State {
    pub(super) fn adopt(&mut self, user: String, request: Request, reply: oneshot::Sender<Answer>) {
        let is_master_away = self.outbox.as_ref().is_none_or(|outbox| outbox.is_closed());
        let kept = request.job.as_ref().and_then(|claim| self.socket_for(&user, &claim.id));
        let answer = match kept {
            Some(socket) => Answer::Kept { socket, is_master_away },
            None if is_master_away => Answer::Later("TopCluster's master does not answer".into()),
            None => {
                self.adopting.retain(|_, waiting| !waiting.is_closed());
                self.tickets_given += 1;
                let ticket = self.tickets_given;
                self.adopting.insert(ticket, reply);
                return self.tell(HostToMaster::Adopt { ticket, user, request: request.into() });
            }
        };
        let _ = reply.send(answer);
    }

    pub(super) fn adopted(&mut self, ticket: u64, answer: Answer) {
        if let Some(waiting) = self.adopting.remove(&ticket) {
            let _ = waiting.send(answer);
        }
    }

    /// A keeper can claim any job, but misleads only its own user's commands by that.
    fn socket_for(&self, user: &str, job: &str) -> Option<String> {
        let (_, kept) = self.keepers.iter().rev().find(|(key, kept)| {
            let kept_job = kept.arrival.allocation.job.as_ref();
            key.user == user && kept.is_connected() && kept_job.is_some_and(|it| it.id == job)
        })?;
        Some(keeper_socket(kept.arrival.keeper.attempt, &kept.arrival.keeper.token))
    }
}
