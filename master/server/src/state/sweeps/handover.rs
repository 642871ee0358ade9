//! Giving a node the next member when it has run one.

use topcluster_engine::{Demand, Ending, Event, Phase, Place};
use topcluster_model::{Exit, JobId};
use topcluster_protocol::node::{Launch, NodeOrder};

use super::{Seat, members};
use crate::state::{State, now};
use crate::store::StoreError;

impl State {
    /// Asking twice gives the same answer.
    pub(crate) fn next_member(
        &mut self,
        place: Place,
        ended: JobId,
        exit: Exit,
    ) -> Result<Option<Box<Launch>>, StoreError> {
        let attempt = place.node.attempt;
        let Some(mut seat) = self.sweeps.seats.get(&attempt.job).copied() else { return Ok(None) };
        if seat.member == Some(ended) && seat.closed != Some(attempt) {
            // The call may have overtaken the report.
            self.handle(Event::Started { attempt });
            if !self.hand_over(seat, exit)? {
                seat.closed = Some(attempt);
                return self.put_seat(seat).map(|()| None);
            }
        } else if seat.previous.is_none_or(|(previous, _)| previous != ended) {
            return Ok(None);
        }
        Ok(match self.launch_order(place) {
            Ok(NodeOrder::Launch(launch)) => Some(launch),
            // The node's `Exited` must not count for the member that it never got.
            failure => {
                let reason = failure.err().map(|error| error.to_string()).unwrap_or_default();
                self.handle(Event::NodeFailed { node: place.node, reason, site_fault: false });
                None
            }
        })
    }

    fn hand_over(&mut self, seat: Seat, exit: Exit) -> Result<bool, StoreError> {
        let time = now();
        let follows_others =
            self.sweeps.open.get(&seat.sweep).is_some_and(|it| !it.record.follows.is_empty());
        if follows_others || !self.engine.may_reuse_hold(time, seat.carrier) {
            return Ok(false);
        }
        let carrier = self.engine.job(seat.carrier);
        let Some(mut ended) = carrier.and_then(|carrier| self.carried_by(carrier)) else {
            return Ok(false);
        };
        let next = match self.next_unmade(seat.sweep)? {
            Some((member, demand, submission)) if demand == ended.demand => {
                self.make(seat.sweep, member, &demand.owner, submission)?;
                Some(member)
            }
            _ => self.take_waiting_member(seat.sweep, &ended.demand)?,
        };
        if next.is_some() {
            self.put_seat(Seat { member: next, previous: Some((ended.id, time)), ..seat })?;
            members::end(&mut ended, Ending::Exited(exit), time);
            self.member_ended(seat.sweep, &ended)?;
            self.note_start(seat.carrier)?;
        }
        Ok(next.is_some())
    }

    /// So that the last members do not each wait for a hold of their own.
    fn take_waiting_member(
        &mut self,
        id: JobId,
        like: &Demand,
    ) -> Result<Option<JobId>, StoreError> {
        let waits = |carrier: &&JobId| {
            let job =
                self.engine.job(**carrier).filter(|job| !job.withheld && job.faults.is_empty());
            job.is_some_and(|job| job.attempt.phase <= Phase::Holding && job.demand == *like)
        };
        let carrier = self.sweeps.open.get(&id).and_then(|sweep| sweep.carriers.iter().find(waits));
        let Some(seat) = carrier.and_then(|carrier| self.sweeps.seats.get(carrier)).copied() else {
            return Ok(None);
        };
        self.put_seat(Seat { member: None, ..seat })?;
        self.handle(Event::Cancel(seat.carrier));
        Ok(seat.member)
    }
}
