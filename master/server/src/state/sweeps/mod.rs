//! Sweeps: one submission whose members are made as they are needed.
//!
//! Sweep 7 with three members has the jobs 8, 9 and 10. A member is given to the engine under its
//! own id, and that engine job is then a *carrier*: when the member ends, the carrier's node may be
//! handed the next one, without a new hold.
//!
//! ```text
//! unmade --tend--> in its own carrier --------------------> ended
//!    |                   | taken while that still waits       ^
//!    +----handover-------+--> in a running carrier -----------+
//! ```

mod handle;
mod handover;
mod mail;
mod members;
mod order;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use topcluster_engine::{Demand, Ending, Event, Job, Name, Phase, Purpose, Time};
use topcluster_jsdl::Document;
use topcluster_model::{AttemptId, JobId};

use super::{Effect, State, now};
use crate::store::{Store, StoreError, Table};
use crate::submission::{Submission, SubmitError, job_key};

/// Carriers that may wait for a hold even if none runs. Beyond it, as many as do run.
const WAITING_CARRIERS: usize = 16;
/// Members that may turn out invalid before the rest are given up.
const MAX_INVALID: u64 = 100;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sweep {
    id: JobId,
    count: u64,
    /// The first member's.
    demand: Demand,
    max_running: usize,
    submitted: Time,
    started: Option<Time>,
    ended: Option<Time>,
    withheld: bool,
    /// Set if the unmade members are given up.
    stop: Option<Ending>,
    made: u64,
    invalid: u64,
    completed: u64,
    failed: u64,
    cancelled: u64,
    /// The jobs whose members this one's wait for, index by index.
    #[serde(default)]
    follows: Vec<JobId>,
    #[serde(default)]
    needs_handle: bool,
    /// What its members are told is its id in the scheduler.
    #[serde(default)]
    scheduler_id: Option<Name>,
}

/// What a carrier carries.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Seat {
    carrier: JobId,
    sweep: JobId,
    /// Absent once its member was taken by another carrier.
    member: Option<JobId>,
    /// The member before, and when it ended.
    previous: Option<(JobId, Time)>,
    /// The attempt that was told that it gets no further member.
    closed: Option<AttemptId>,
}

struct OpenSweep {
    record: Sweep,
    /// Read again when it is first needed after a restart.
    document: Option<Arc<Document>>,
    carriers: BTreeSet<JobId>,
}

#[derive(Default)]
pub(super) struct Sweeps {
    open: BTreeMap<JobId, OpenSweep>,
    /// By carrier.
    seats: HashMap<JobId, Seat>,
    /// By member.
    carriers: HashMap<JobId, JobId>,
    /// Those that may need more carriers, or be over.
    untended: BTreeSet<JobId>,
    /// Those that wait for their handle's id, or for room in the store.
    waiting: BTreeSet<JobId>,
}

impl OpenSweep {
    fn is_over(&self) -> bool {
        let record = &self.record;
        self.carriers.is_empty() && (record.made == record.count || record.stop.is_some())
    }
}

impl Sweeps {
    pub(super) fn load(store: &Store) -> Result<Self, StoreError> {
        let mut sweeps = Self::default();
        for record in store.all::<Sweep>(Table::Sweeps)?.into_iter().filter(|it| it.ended.is_none())
        {
            sweeps.add(record, None);
        }
        store.all(Table::Seats)?.into_iter().for_each(|seat| sweeps.seat(seat));
        Ok(sweeps)
    }

    fn add(&mut self, record: Sweep, document: Option<Arc<Document>>) {
        self.untended.insert(record.id);
        self.open.insert(record.id, OpenSweep { record, document, carriers: BTreeSet::new() });
    }

    fn seat(&mut self, seat: Seat) {
        self.unseat(seat.carrier);
        self.carriers.extend(seat.member.map(|member| (member, seat.carrier)));
        if let Some(sweep) = self.open.get_mut(&seat.sweep) {
            sweep.carriers.insert(seat.carrier);
        }
        self.seats.insert(seat.carrier, seat);
    }

    fn unseat(&mut self, carrier: JobId) -> Option<Seat> {
        let seat = self.seats.remove(&carrier)?;
        seat.member.and_then(|member| self.carriers.remove(&member));
        self.open.get_mut(&seat.sweep)?.carriers.remove(&carrier);
        Some(seat)
    }

    pub(super) fn is_carrier(&self, id: JobId) -> bool {
        self.seats.contains_key(&id)
    }

    /// The sweep whose members the engine's job runs.
    pub(super) fn carried_for(&self, id: JobId) -> Option<JobId> {
        self.seats.get(&id).map(|seat| seat.sweep)
    }

    pub(super) fn lacks_room(&self, id: JobId) -> bool {
        self.waiting.contains(&id) && self.open.get(&id).is_some_and(|it| !it.record.needs_handle)
    }

    /// Any event may have brought what they wait for.
    pub(super) fn look_at_waiting(&mut self) {
        self.untended.append(&mut self.waiting);
    }

    pub(super) fn carrier_started(&mut self, id: JobId) {
        self.untended.extend(self.carried_for(id));
    }
}

impl State {
    /// `first` is the first member, which has been admitted.
    pub(crate) fn accept_sweep(
        &mut self,
        source: &[u8],
        document: Arc<Document>,
        (demand, first): (Demand, Submission),
        max_running: Option<u32>,
    ) -> Result<JobId, StoreError> {
        let count = document.job_count();
        let id = self.engine.reserve_ids(count + 1);
        self.file(id, &demand.owner, &first)?;
        self.put_source(id, source, &first)?;
        self.charge(&demand.owner, Table::Sources, id)?;
        let most = self.config.jobs.max_sweep_holds.max(1);
        let record = Sweep {
            id,
            count,
            demand,
            max_running: max_running.map_or(most, |asked| most.min(asked as usize)),
            submitted: now(),
            started: None,
            ended: None,
            withheld: false,
            stop: None,
            made: 0,
            invalid: 0,
            completed: 0,
            failed: 0,
            cancelled: 0,
            follows: Vec::new(),
            needs_handle: self.needs_handle(&first),
            scheduler_id: None,
        };
        self.sweeps.add(record, Some(document));
        self.change_sweep(id, |_| {})?;
        Ok(id)
    }

    fn change_sweep(
        &mut self,
        id: JobId,
        change: impl FnOnce(&mut Sweep),
    ) -> Result<(), StoreError> {
        let Some(OpenSweep { record, .. }) = self.sweeps.open.get_mut(&id) else { return Ok(()) };
        change(record);
        self.touched.push(id);
        self.store.put(Table::Sweeps, job_key(id), record)
    }

    fn put_seat(&mut self, seat: Seat) -> Result<(), StoreError> {
        self.sweeps.seat(seat);
        self.touched.extend(seat.member);
        self.store.put(Table::Seats, job_key(seat.carrier), &seat)
    }

    /// Passes on to a sweep what is said to a job. Returns false if `id` is no open sweep.
    pub(super) fn tell_sweep(&mut self, id: JobId, event: &Event) -> Result<bool, StoreError> {
        let Some(sweep) = self.sweeps.open.get(&id) else { return Ok(false) };
        let carriers = sweep.carriers.clone();
        self.change_sweep(id, |sweep| match event {
            Event::Withhold(_) => sweep.withheld = true,
            Event::Release(_) => sweep.withheld = false,
            Event::Abandon { reason, .. } => sweep.stop = Some(Ending::Failed(reason.clone())),
            _ => sweep.stop = Some(Ending::Cancelled),
        })?;
        for carrier in carriers {
            self.handle(match event {
                Event::Withhold(_) => Event::Withhold(carrier),
                Event::Release(_) if self.gates.is_closed(carrier) => continue,
                Event::Release(_) => Event::Release(carrier),
                _ => Event::Cancel(carrier),
            });
        }
        if matches!(event, Event::Release(_)) {
            self.handle(Event::Release(id));
        }
        self.sweeps.untended.insert(id);
        Ok(true)
    }

    /// Returns the members that are left, or nothing if `id` is no open sweep.
    pub(super) fn give_up_unmade(&mut self, id: JobId) -> Result<Option<Vec<JobId>>, StoreError> {
        self.change_sweep(id, |sweep| {
            if sweep.made < sweep.count {
                sweep.stop.get_or_insert(Ending::Cancelled);
            }
        })?;
        let Some(sweep) = self.sweeps.open.get(&id) else { return Ok(None) };
        self.sweeps.untended.insert(id);
        Ok(Some(sweep.carriers.iter().filter_map(|it| self.sweeps.seats.get(it)?.member).collect()))
    }

    /// Gives one sweep the carriers that it may have, or ends it. Returns false if none is due.
    pub(super) fn tend_a_sweep(&mut self) -> Result<bool, StoreError> {
        let Some(id) = self.sweeps.untended.pop_first() else { return Ok(false) };
        if !self.obtain_handle(id)? {
            return Ok(true);
        }
        let Some(OpenSweep { record, carriers, .. }) = self.sweeps.open.get(&id) else {
            return Ok(true);
        };
        let is_running = |id: &&JobId| {
            self.engine.job(**id).is_some_and(|job| job.attempt.phase >= Phase::Launching)
        };
        let running = carriers.iter().filter(is_running).count();
        let wanted = record.max_running.min(running + running.max(WAITING_CARRIERS));
        for _ in carriers.len()..wanted {
            let Some((member, demand, submission)) = self.next_unmade(id)? else { break };
            self.make(id, member, &demand.owner, submission)?;
            let seat = Seat {
                carrier: member,
                sweep: id,
                member: Some(member),
                previous: None,
                closed: None,
            };
            self.put_seat(seat)?;
            self.engine.enqueue(now(), member, demand);
            self.gate_member(id, member)?;
        }
        if running > 0 {
            self.change_sweep(id, |sweep| sweep.started = sweep.started.or(Some(now())))?;
        }
        self.end_sweep_if_over(id).map(|()| true)
    }

    /// Members that were cancelled beforehand or cannot run are passed over on the way.
    fn next_unmade(
        &mut self,
        id: JobId,
    ) -> Result<Option<(JobId, Demand, Submission)>, StoreError> {
        while let Some(sweep) = self.sweeps.open.get(&id).map(|open| &open.record)
            && sweep.made < sweep.count
            && sweep.stop.is_none()
            && !sweep.withheld
        {
            let (index, member) = (sweep.made, sweep.member(sweep.made));
            let (owner, mut job) = (sweep.demand.owner.clone(), sweep.unmade(member));
            let groups = sweep.demand.needs.groups.clone();
            if self.store.get::<Job>(Table::Ended, job_key(member))?.is_some() {
                self.change_sweep(id, |sweep| sweep.made += 1)?;
                continue;
            }
            if self.room_for_records(&owner)?.is_err() {
                self.sweeps.waiting.insert(id);
                break;
            }
            let described =
                self.document(id)?.and_then(|it| it.job(index).map_err(|error| error.to_string()));
            let reason = match described.map(|mut job| {
                // A script's members are alike, so what was accepted of the first holds for all,
                // also under a later release that would refuse it.
                job.unsupported.retain(|_| job.setup.script.is_none());
                crate::embedded::run_here(self, &mut job);
                self.admit(&owner, &groups, Purpose::Payload, &job)
            }) {
                Ok(Ok((demand, submission))) => return Ok(Some((member, demand, submission))),
                Ok(Err(SubmitError::Store(error))) => return Err(error),
                Ok(Err(error)) => error.to_string(),
                Err(reason) => reason,
            };
            self.change_sweep(id, |sweep| {
                (sweep.made, sweep.invalid) = (sweep.made + 1, sweep.invalid + 1);
                if sweep.invalid == MAX_INVALID {
                    let why =
                        format!("{MAX_INVALID} members could not run; job {member}: {reason}");
                    sweep.stop = Some(Ending::Failed(why));
                }
            })?;
            members::end(&mut job, Ending::Failed(reason), now());
            self.member_ended(id, &job)?;
        }
        Ok(None)
    }

    fn make(
        &mut self,
        id: JobId,
        member: JobId,
        owner: &str,
        mut submission: Submission,
    ) -> Result<(), StoreError> {
        // These are the bulk of it, and the sweep's own description has them.
        if let Some(script) = &mut submission.payload.setup.script {
            (script.text, script.inherited) = Default::default();
        }
        self.put_submission(member, &submission)?;
        self.charge(owner, Table::Submissions, member)?;
        self.change_sweep(id, |sweep| sweep.made += 1)
    }

    /// The inner error is why no member can be made.
    fn document(&mut self, id: JobId) -> Result<Result<Arc<Document>, String>, StoreError> {
        if let Some(document) = self.sweeps.open.get(&id).and_then(|sweep| sweep.document.clone()) {
            return Ok(Ok(document));
        }
        let source = self.source(id)?.map_err(|error| error.to_string());
        let read =
            |source: Vec<u8>| topcluster_jsdl::read(&source).map_err(|error| error.to_string());
        let document = source.and_then(read).map(Arc::new);
        self.sweeps.open.entry(id).and_modify(|sweep| sweep.document = document.clone().ok());
        Ok(document)
    }

    /// Returns false if the engine's job was no carrier.
    pub(super) fn carrier_ended(&mut self, carrier: &Job) -> Result<bool, StoreError> {
        let member = self.carried_by(carrier);
        let Some(seat) = self.sweeps.unseat(carrier.id) else { return Ok(false) };
        self.store.delete(Table::Seats, job_key(carrier.id));
        self.sweeps.untended.insert(seat.sweep);
        member.map_or(Ok(()), |member| self.member_ended(seat.sweep, &member)).map(|()| true)
    }

    fn member_ended(&mut self, id: JobId, member: &Job) -> Result<(), StoreError> {
        self.change_sweep(id, |sweep| sweep.count_end(member))?;
        self.record_end(member)
    }

    fn end_sweep_if_over(&mut self, id: JobId) -> Result<(), StoreError> {
        if !self.sweeps.open.get(&id).is_some_and(OpenSweep::is_over) {
            return Ok(());
        }
        // The sweep is looked at again when its handle has gone.
        if self.engine.job(id).is_some() {
            self.handle(Event::Cancel(id));
            return Ok(());
        }
        self.change_sweep(id, |sweep| {
            sweep.cancelled = sweep.count - sweep.completed - sweep.failed;
            sweep.ended = Some(now());
        })?;
        let Some(OpenSweep { record, .. }) = self.sweeps.open.remove(&id) else { return Ok(()) };
        self.delete_charged(&record.demand.owner, Table::Sources, id)?;
        self.effects.push(Effect::Wake(record.member(record.made)..record.member(record.count)));
        let ended = record.as_job();
        self.mail_end(&ended)?;
        self.close(&ended)
    }
}
