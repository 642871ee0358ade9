//! What the standby tells the active master, through `store/standby`.
//!
//! A master that has lost its network may still reach the state directory, and so keep its lease.
//! Only the standby can tell, by the hosts that keep calling it.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use topcluster_api::Standby;

use super::term::Term;
use crate::master::Master;

const FILE_NAME: &str = "standby";
const READ_INTERVAL: Duration = Duration::from_secs(1);
/// A note that has not changed for this long is of a standby that is gone.
const FRESH_FOR: Duration = Duration::from_secs(3);
/// In this time after a start, hosts that were calling both masters find the active one.
const SETTLING_TIME: Duration = Duration::from_secs(10);
/// A host that only makes its link anew has stopped calling by then.
const OUTNUMBERED_FOR: Duration = Duration::from_secs(4);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) standby: Standby,
    /// How many hosts are calling it under each key of the credential.
    pub(super) callers: BTreeMap<String, usize>,
    /// It only makes each note differ from the last, so the two clocks need not agree.
    pub(super) written: SystemTime,
}

impl Note {
    /// Blocks.
    pub(super) fn write(&self, store: &Path) -> io::Result<()> {
        let draft = store.join(format!("{FILE_NAME}.{}", self.standby.name));
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, store.join(FILE_NAME))
    }
}

/// The active master's reading of the notes.
struct Reading {
    began: Instant,
    last: Option<Note>,
    changed: Option<Instant>,
    outnumbered_since: Option<Instant>,
}

impl Reading {
    /// The first note may be this master's own, from when it stood by.
    fn new(first: Option<Note>, now: Instant) -> Self {
        Self { began: now, last: first, changed: None, outnumbered_since: None }
    }

    fn fresh(&mut self, note: Option<Note>, now: Instant) -> Option<Note> {
        if note.is_some() && note != self.last {
            (self.last, self.changed) = (note, Some(now));
        }
        self.last.clone().filter(|_| self.changed.is_some_and(|at| now - at < FRESH_FOR))
    }

    fn must_yield(&mut self, callers: usize, links: usize, now: Instant) -> bool {
        let is_outnumbered = callers > links && now - self.began >= SETTLING_TIME;
        self.outnumbered_since = self.outnumbered_since.or(Some(now)).filter(|_| is_outnumbered);
        self.outnumbered_since.is_some_and(|since| now - since >= OUTNUMBERED_FOR)
    }
}

pub(crate) async fn follow(term: Arc<Term>, master: Master) {
    let path = term.store.join(FILE_NAME);
    let read = async || serde_json::from_slice(&tokio::fs::read(&path).await.ok()?).ok();
    let mut reading = Reading::new(read().await, Instant::now());
    loop {
        sleep(READ_INTERVAL).await;
        let note = reading.fresh(read().await, Instant::now());
        // Hosts that were shut out on purpose have no say.
        let callers = note.iter().flat_map(|note| &note.callers);
        let callers = callers.filter(|(key, _)| !master.keys_in_use.is_retired(key));
        let (callers, links) = (callers.map(|(_, count)| count).sum(), master.links.count());
        if reading.must_yield(callers, links, Instant::now()) {
            term.hand_over(Some(&format!(
                "{callers} hosts are calling it, and {links} reach this master"
            )));
        }
        term.standby.send_modify(|sighting| {
            let is_able = note.as_ref().is_some_and(|note| note.standby.problem.is_none());
            sighting.last = if is_able { SystemTime::now() } else { sighting.last };
            sighting.present = note.map(|note| note.standby);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(second: u64) -> Option<Note> {
        let standby = Standby { name: "spare".into(), problem: None };
        let written = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        Some(Note { standby, callers: BTreeMap::new(), written })
    }

    #[test]
    fn only_a_note_that_changes_shows_a_standby() {
        let start = Instant::now();
        let mut reading = Reading::new(note(0), start);
        let seen = [(1, 0), (2, 1), (3, 1), (6, 1)].map(|(second, written)| {
            reading.fresh(note(written), start + Duration::from_secs(second)).is_some()
        });
        assert_eq!(seen, [false, true, true, false]);
    }

    /// The second in which a master with two links yields, if it does.
    fn yields(callers: impl Fn(u64) -> usize) -> Option<u64> {
        let start = Instant::now();
        let mut reading = Reading::new(None, start);
        (0..100).find(|&at| reading.must_yield(callers(at), 2, start + Duration::from_secs(at)))
    }

    #[test]
    fn a_master_yields_only_to_a_lasting_majority() {
        assert_eq!(yields(|second| if second >= 20 { 3 } else { 0 }), Some(24));
        assert_eq!(yields(|_| 2), None);
        assert_eq!(yields(|second| if second < 12 { 3 } else { 0 }), None);
        assert_eq!(yields(|second| if second % 4 > 0 { 3 } else { 0 }), None);
    }
}
