//! Executes a rank's instructions.

use std::cmp::Reverse;

use super::collectives;
use super::mailboxes::{Envelope, Posted, Tag};
use super::process::State;
use super::state::{Event, Simulator};
use super::time::after;
use crate::error::{Cause, Result};
use crate::expression::{Expression, whole};
use crate::model::{BLOCKING, Collective, Exchange, Operation};

impl Simulator<'_> {
    /// Runs the rank until it must wait.
    pub(super) fn advance(&mut self, rank: usize) -> Result<()> {
        while self.processes[rank].state == State::Running {
            self.count_work()?;
            match self.program.code.get(self.processes[rank].next) {
                Some(instruction) => self
                    .execute(rank, &instruction.operation, instruction.line)
                    .map_err(|cause| self.blame(rank, cause, instruction.line))?,
                None if self.must_compute_first(rank) => {}
                None => self.processes[rank].state = State::Ended,
            }
        }
        Ok(())
    }

    fn execute(&mut self, rank: usize, operation: &Operation, line: u32) -> Result<(), Cause> {
        let is_alone = self.processes.len() == 1;
        let interacts = match operation {
            Operation::Exchange(_) => true,
            Operation::Collective { .. } => !is_alone,
            Operation::Wait(group) => self.processes[rank].has_pending(*group),
            _ => false,
        };
        if interacts && self.must_compute_first(rank) {
            return Ok(());
        }
        let process = &mut self.processes[rank];
        process.next += 1;
        if interacts {
            process.interactions += 1;
            process.line = line;
        }
        match operation {
            Operation::Assign(slot, value) => process.slots[*slot] = value.value(&process.slots),
            Operation::Compute(seconds) => {
                process.deferred += amount("`seconds`", seconds, &process.slots)?;
            }
            Operation::Jump(target) => process.next = *target,
            Operation::JumpUnless(test, target) => {
                if !holds(test, &process.slots)? {
                    process.next = *target;
                }
            }
            Operation::Call(entry) => {
                process.returns.push(std::mem::replace(&mut process.next, *entry));
            }
            Operation::Return => process.next = process.returns.pop().unwrap_or(usize::MAX),
            Operation::Enter(id) => self.enter_loop(rank, *id)?,
            Operation::LeaveUnless(test, id) => {
                if !holds(test, &process.slots)? {
                    self.leave_loop(rank, *id);
                }
            }
            Operation::Repeat(id) => self.repeat_loop(rank, *id)?,
            Operation::Exchange(exchange) => self.exchange(rank, exchange)?,
            Operation::Wait(group) => process.wait(*group),
            Operation::Collective { kind, root, bytes } => {
                self.collective(rank, *kind, root, bytes)?;
            }
        }
        Ok(())
    }

    fn must_compute_first(&mut self, rank: usize) -> bool {
        let process = &mut self.processes[rank];
        if process.deferred == 0.0 {
            return false;
        }
        let until = after(self.now, std::mem::take(&mut process.deferred) * process.slowdown);
        process.state = State::Computing { until };
        process.interactions += 1;
        self.events.push(Reverse((until, Event::Computed { rank: rank as u32 })));
        true
    }

    fn exchange(&mut self, rank: usize, exchange: &Exchange) -> Result<(), Cause> {
        let group = exchange.group;
        if let Some(receive) = &exchange.receive {
            let from = receive.from.as_ref().map(|from| self.peer(rank, "`from`", from));
            let tag = receive.tag.as_ref().map(|tag| self.tag(rank, tag));
            let (from, tag) = (from.transpose()?, tag.transpose()?);
            let into = [receive.source_into, receive.tag_into];
            self.receive(rank, Posted { from, tag, group, into, line: self.processes[rank].line })?;
        }
        if let Some(send) = &exchange.send {
            let (to, tag) = (self.peer(rank, "`to`", &send.to)?, self.tag(rank, &send.tag)?);
            let bytes = amount("`bytes`", &send.bytes, &self.processes[rank].slots)?;
            self.send(Envelope { from: rank, to, tag }, bytes, group)?;
        }
        self.processes[rank].wait(Some(BLOCKING));
        Ok(())
    }

    /// Runs one round of a collective. The instruction is repeated until no round is left.
    fn collective(
        &mut self,
        rank: usize,
        kind: Collective,
        root: &Expression,
        bytes: &Expression,
    ) -> Result<(), Cause> {
        let (root, size) = (self.peer(rank, "`root`", root)?, self.processes.len());
        let process = &mut self.processes[rank];
        let bytes = amount("`bytes`", bytes, &process.slots)?;
        let Some(round) = collectives::round(kind, rank, size, root, process.round) else {
            process.round = 0;
            return Ok(());
        };
        process.round += 1;
        process.next -= 1;
        let (tag, line) = (Tag::Collective(kind, root as u32), process.line);
        if let from @ Some(_) = round.from {
            let posted = Posted { from, tag: Some(tag), group: BLOCKING, into: [None; 2], line };
            self.receive(rank, posted)?;
        }
        if let Some(to) = round.to {
            self.send(Envelope { from: rank, to, tag }, bytes * round.blocks as f64, BLOCKING)?;
        }
        self.processes[rank].wait(Some(BLOCKING));
        Ok(())
    }

    fn peer(&self, rank: usize, what: &str, peer: &Expression) -> Result<usize, Cause> {
        let (value, last) = (peer.value(&self.processes[rank].slots), self.processes.len() - 1);
        let peer = whole(value, last as u64).map(|peer| peer as usize);
        peer.ok_or_else(|| Cause::value(what, format!("a rank from 0 to {last}"), value))
    }

    fn tag(&self, rank: usize, tag: &Expression) -> Result<Tag, Cause> {
        let value = tag.value(&self.processes[rank].slots);
        let tag = whole(value, u32::MAX.into()).map(|tag| Tag::Own(tag as u32));
        tag.ok_or_else(|| Cause::value("`tag`", "a whole number from 0", value))
    }
}

fn amount(what: &str, amount: &Expression, slots: &[f64]) -> Result<f64, Cause> {
    match amount.value(slots) {
        value @ 0.0..f64::INFINITY => Ok(value),
        value => Err(Cause::value(what, "a finite number from 0", value)),
    }
}

fn holds(test: &Expression, slots: &[f64]) -> Result<bool, Cause> {
    match test.value(slots) {
        value if value.is_nan() => Err(Cause::value("`test`", "a number", value)),
        value => Ok(value != 0.0),
    }
}
