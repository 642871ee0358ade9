//! Explains a simulation that has stopped with something left undone.

use itertools::Itertools;

use super::mailboxes::{Stage, Tag};
use super::process::State;
use super::state::Simulator;
use crate::error::{Cause, Result};

const MOST_RANKS_LISTED: usize = 8;

impl Simulator<'_> {
    pub(super) fn check_end(&self) -> Result<()> {
        let is_stuck = |rank: &usize| {
            let process = &self.processes[*rank];
            process.state != State::Ended || !self.traffic.mailboxes[*rank].posted.is_empty()
        };
        let stuck: Vec<_> = (0..self.processes.len()).filter(is_stuck).collect();
        let Some(first) = stuck.first() else {
            let lost = self.traffic.messages.iter().find(|message| message.stage != Stage::Gone);
            return lost.map_or(Ok(()), |message| {
                let cause = Cause::NeverReceived(message.envelope.to as u32);
                Err(self.blame(message.envelope.from, cause, message.line))
            });
        };
        // Following the waits leads to their cause, however many other ranks hang behind it.
        let mut chain = vec![*first];
        let mut seen = vec![false; self.processes.len()];
        while let Some(&rank) = chain.last()
            && !std::mem::replace(&mut seen[rank], true)
            && let Some(peer) = self.wait_of(rank).0.filter(is_stuck)
        {
            chain.push(peer);
        }
        let last = chain[chain.len() - 1];
        let cause = chain.iter().position(|rank| *rank == last).unwrap_or(0);
        let listed = chain[cause..].iter().chain(&stuck).copied().unique();
        let listed: Vec<_> = listed.take(MOST_RANKS_LISTED).collect();
        let describe = |rank: &usize| format!("\n  rank {rank} {}", self.wait_of(*rank).1);
        let mut waits: String = listed.iter().map(describe).collect();
        if stuck.len() > listed.len() {
            waits += &format!("\n  and {} more ranks wait", stuck.len() - listed.len());
        }
        let processes = self.processes.len() as u32;
        Err(Cause::Deadlock { processes, waits }.at(self.processes[last].line))
    }

    /// Returns the peer that the rank waits for, and a description of the wait.
    fn wait_of(&self, rank: usize) -> (Option<usize>, String) {
        let awaits = |group| match self.processes[rank].state {
            State::Waiting(Some(awaited)) => awaited == group,
            _ => true,
        };
        let mut receives = self.traffic.mailboxes[rank].posted.iter();
        let receive = receives.find(|posted| awaits(posted.group));
        let receive = receive.map(|it| ("to receive from", it.from, it.tag, it.line));
        let send = || {
            let mut own = self.traffic.messages.iter().filter(|it| it.envelope.from == rank);
            let it = own.find(|it| it.stage == Stage::Unsent && it.sender.is_some_and(awaits))?;
            Some(("to send to", Some(it.envelope.to), Some(it.envelope.tag), it.line))
        };
        let Some((action, peer, tag, line)) = receive.or_else(send) else {
            return (None, "waits".into());
        };
        let whom = peer.map_or("any rank".into(), |peer| format!("rank {peer}"));
        let what = match tag {
            Some(Tag::Collective(kind, _)) => format!("in <{kind}> for {whom}"),
            Some(Tag::Own(tag @ 1..)) => format!("{action} {whom} with tag {tag}"),
            _ => format!("{action} {whom}"),
        };
        let has_ended = peer.is_some_and(|peer| self.processes[peer].state == State::Ended);
        let remark = if has_ended { ", which has ended" } else { "" };
        (peer, format!("waits at line {line} {what}{remark}"))
    }
}
