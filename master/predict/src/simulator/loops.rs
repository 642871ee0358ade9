//! Loops as one rank sees them. Turns that only compute are multiplied out here.

use super::process::Progress;
use super::state::Simulator;
use crate::error::Cause;
use crate::expression::whole;
use crate::model::Loop;

/// Beyond this an index is no longer exact.
const MAX_COUNT: u64 = 1 << 53;
/// What a `<while>` counts to. Only skipping gets that far.
const ENDLESS: u64 = 1 << 62;

impl Simulator<'_> {
    pub(super) fn enter_loop(&mut self, rank: usize, id: usize) -> Result<(), Cause> {
        let (shape, process) = (&self.program.loops[id], &mut self.processes[rank]);
        let count = match shape.count.as_ref().map(|count| count.value(&process.slots)) {
            Some(value) => whole(value, MAX_COUNT)
                .ok_or_else(|| Cause::value("`count`", "a whole number from 0 to 2^53", value))?,
            None => ENDLESS,
        };
        if count == 0 {
            process.next = shape.exit;
            return Ok(());
        }
        let period = period(shape, &process.slots).unwrap_or(0);
        let mark = (process.interactions, process.deferred);
        process.turns[id] = Progress { entry: self.work, done: 0, count, period, mark };
        Ok(())
    }

    pub(super) fn repeat_loop(&mut self, rank: usize, id: usize) -> Result<(), Cause> {
        let (shape, process) = (&self.program.loops[id], &mut self.processes[rank]);
        let turns = &mut process.turns[id];
        turns.done += 1;
        let is_regular =
            !self.options.every_turn && turns.done.checked_rem(turns.period) == Some(0);
        if is_regular {
            if turns.mark.0 == process.interactions && !shape.assigns {
                let periods = (turns.count - turns.done) / turns.period;
                turns.done += periods * turns.period;
                process.deferred += (process.deferred - turns.mark.1) * periods as f64;
            }
            turns.mark = (process.interactions, process.deferred);
        }
        let left = turns.count - turns.done;
        if left == 0 {
            self.leave_loop(rank, id);
            return if shape.count.is_some() { Ok(()) } else { Err(Cause::Endless) };
        }
        process.slots[shape.index] = turns.done as f64;
        process.next = shape.body;
        if is_regular && self.samplers[id].wants_state(rank, left) && !self.due.contains(&id) {
            self.due.push(id);
        }
        Ok(())
    }

    pub(super) fn leave_loop(&mut self, rank: usize, id: usize) {
        let (shape, process) = (&self.program.loops[id], &mut self.processes[rank]);
        process.turns[id] = Progress::default();
        process.slots[shape.index] = 0.0;
        process.next = shape.exit;
        self.samplers[id].release(rank);
    }
}

/// The least common multiple of the numbers by which the body divides the index.
fn period(shape: &Loop, slots: &[f64]) -> Option<u64> {
    shape.moduli.as_ref()?.iter().try_fold(1, |period: u64, modulus| {
        let modulus = whole(modulus.value(slots), MAX_COUNT).filter(|modulus| *modulus > 0)?;
        (period / num_integer::gcd(period, modulus)).checked_mul(modulus)
    })
}
