//! Skips the turns of regular loops.
//!
//! Now and then the state of all ranks and messages is compared with an earlier one, as in Brent's
//! search for a cycle. If the two differ only in how many turns some loops have done, then what
//! happened in between will repeat until one of those loops ends, and is added up, not simulated.

use std::cmp::Reverse;

use super::mailboxes::{Stage, Tag};
use super::process::State;
use super::snapshot::{Sampler, Snapshot, repeats};
use super::state::{Event, Simulator};
use super::time::{TICKS_PER_SECOND, Ticks};

/// Two states are alike if no time in them differs by more than this part of the time between
/// them, which is then about the error of skipping. Contention can keep a state from ever
/// recurring exactly.
const TOLERANCE: f64 = 1e-3;
const ROUNDING: f64 = 1e-6;
/// States that are merely alike must lie this many turns apart. Over fewer, a difference that is
/// still growing passes for a small one.
const FEWEST_TURNS_APART: u64 = 4;
/// Snapshots must stay cheap compared with simulating.
const WORDS_PER_WORK: u64 = 4;

impl Simulator<'_> {
    pub(super) fn look_for_period(&mut self, id: usize) {
        if self.samplers[id].rank.is_none() {
            return;
        }
        let state = self.snapshot();
        let mut sampler = std::mem::take(&mut self.samplers[id]);
        if (self.work - sampler.last_work) * WORDS_PER_WORK < state.words.len() as u64 {
            sampler.sparseness += 1;
        }
        sampler.last_work = self.work;
        sampler.compared += 1;
        let is_far = sampler.compared << sampler.sparseness >= FEWEST_TURNS_APART;
        let tolerance = if is_far { TOLERANCE } else { ROUNDING };
        let repeats = sampler.earlier.as_ref().and_then(|it| repeats(it, &state, tolerance));
        if let (Some(earlier), Some(repeats @ 1..)) = (&sampler.earlier, repeats) {
            self.skip(earlier, &state, repeats);
            sampler = Sampler::default();
        } else if sampler.compared >= sampler.patience {
            (sampler.earlier, sampler.compared) = (Some(state), 0);
            sampler.patience += sampler.patience / 2 + 1;
        }
        self.samplers[id] = sampler;
    }

    fn snapshot(&self) -> Snapshot {
        let mut state = Snapshot { now: self.now, skipped: self.skipped, ..Snapshot::default() };
        let words = &mut state.words;
        let optional = |value: Option<usize>| value.map_or(u64::MAX, |value| value as u64);
        for (process, mailbox) in self.processes.iter().zip(&self.traffic.mailboxes) {
            let (doing, busy) = match process.state {
                State::Running | State::Ended => (0, 0),
                State::Computing { until } => (1, until - self.now),
                State::Waiting(_) => (2, 0),
            };
            state.ranks.push((process.interactions, busy));
            state.turns.extend(&process.turns);
            let lengths = [process.returns.len(), mailbox.posted.len(), mailbox.unmatched.len()];
            words.extend([doing, process.next as u64, process.round.into()]);
            words.extend(lengths.iter().chain(&process.returns).map(|word| *word as u64));
            words.extend(process.pending.iter().map(|count| u64::from(*count)));
            let slots = words.len();
            words.extend(process.slots.iter().map(|value| value.to_bits()));
            self.program.loops.iter().for_each(|shape| words[slots + shape.index] = 0);
            words.extend(mailbox.posted.iter().flat_map(|posted| {
                [optional(posted.from), posted.tag.map_or(u64::MAX, word), posted.group as u64]
            }));
            let senders =
                mailbox.unmatched.iter().map(|id| self.traffic.messages[*id].envelope.from);
            words.extend(senders.map(|from| from as u64));
        }
        let messages = self.traffic.messages.iter().enumerate();
        let mut open: Vec<_> = messages.filter(|(_, it)| it.stage != Stage::Gone).collect();
        open.sort_unstable_by_key(|(_, message)| (message.envelope.from, message.serial));
        for (id, message) in open {
            let (stage, until) = match message.stage {
                Stage::Latent { until } => (0, until),
                Stage::Flowing => (1, self.flows.end_of(id)),
                _ => (2, self.now),
            };
            state.messages.push(until - self.now);
            let envelope = message.envelope;
            words.extend([stage, envelope.from as u64, envelope.to as u64, word(envelope.tag)]);
            words.extend([message.sender, message.receiver].map(optional));
            words.push(message.bytes.to_bits());
        }
        state
    }

    fn skip(&mut self, earlier: &Snapshot, state: &Snapshot, repeats: u64) {
        let skipped = state.since(earlier) * repeats as f64;
        self.skipped += skipped;
        let mut before = earlier.turns.iter();
        for (rank, process) in self.processes.iter_mut().enumerate() {
            for (shape, turns) in self.program.loops.iter().zip(&mut process.turns) {
                if let Some(before) = before.next().filter(|before| before.entry == turns.entry) {
                    turns.done += (turns.done - before.done) * repeats;
                    process.slots[shape.index] = turns.done as f64;
                }
            }
            if let State::Computing { until } = &mut process.state
                && state.is_in_one_computation(earlier, rank)
            {
                let passed = (skipped * TICKS_PER_SECOND) as Ticks;
                *until = until.saturating_sub(passed).max(self.now + 1);
            }
        }
        let events = std::mem::take(&mut self.events).into_iter();
        let moved = events.map(|Reverse((time, event))| match event {
            Event::Computed { rank } => match self.processes[rank as usize].state {
                State::Computing { until } => Reverse((until, event)),
                _ => Reverse((time, event)),
            },
            Event::LatencyOver { .. } => Reverse((time, event)),
        });
        self.events = moved.collect();
    }
}

fn word(tag: Tag) -> u64 {
    match tag {
        Tag::Own(tag) => tag.into(),
        Tag::Collective(kind, root) => (kind as u64 + 1) << 32 | u64::from(root),
    }
}
