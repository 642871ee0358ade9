//! The way of a commit: into the journal at once, and into sled with the rest of its segment.
//!
//! A record that changes often within a segment, or comes and goes, thus costs sled little or nothing.

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, mpsc};
use std::thread::{self, JoinHandle};

use super::changes::{Changes, Recent};
use super::journal::{Journal, SEGMENT_BYTES, frame_bytes};
use super::{StoreError, sync};

/// The mark of the first segment that sled may lack. It belongs to these files, and to no backup.
pub(super) const MARK_KEY: &[u8] = b"meta/journal";

pub(super) struct Writer {
    db: sled::Db,
    /// Absent if the state need not outlive the process.
    durable: Option<(Journal, Arc<sync::Files>)>,
    segment_bytes: u64,
    writing_back: Option<JoinHandle<Result<(), StoreError>>>,
    /// After a failure nobody knows what the disk has, and the journal must stay as it is.
    has_failed: bool,
    /// Returns only if the commit that has just been synced is sure to reach the next master.
    pub(super) confirm: Option<Box<dyn Fn() + Send>>,
    /// The dumps in progress, which must hear of every commit.
    pub(super) dumps: Vec<mpsc::Sender<Changes>>,
}

impl Writer {
    /// Gives sled what the journal has from an earlier run.
    pub(super) fn open(db: sled::Db, path: &Path, is_durable: bool) -> Result<Self, StoreError> {
        let mut durable = None;
        if is_durable {
            let mark = db.get(MARK_KEY)?.map(|mark| serde_json::from_slice(&mark)).transpose()?;
            let recovered = mark.map(|mark| Journal::recover(path, mark)).transpose();
            let recovered = recovered.map_err(StoreError::Journal)?.unwrap_or_default();
            let (mark, files) = (getrandom::u64()?, sync::Files::new(path)?);
            let journal = Journal::open(path, mark).map_err(StoreError::Journal)?;
            write_back(&db, &recovered, Some((mark, &files)))?;
            durable = Some((journal, Arc::new(files)));
        }
        let (segment_bytes, writing_back, has_failed, confirm, dumps) = Default::default();
        Ok(Self { db, durable, segment_bytes, writing_back, has_failed, confirm, dumps })
    }

    /// Readers see the changes once they are durable.
    pub(super) fn commit(
        &mut self,
        changes: Changes,
        recent: &RwLock<Recent>,
    ) -> Result<(), StoreError> {
        self.unless_failed(|writer| {
            if writer.writing_back.as_ref().is_some_and(JoinHandle::is_finished) {
                writer.wait()?;
            }
            let bytes = frame_bytes(&changes);
            if writer.segment_bytes + bytes > SEGMENT_BYTES {
                writer.end_segment(recent)?;
            }
            if let Some((journal, _)) = &mut writer.durable {
                journal.append(&changes).map_err(StoreError::Journal)?;
            }
            writer.confirm.iter().for_each(|confirm| confirm());
            writer.segment_bytes += bytes;
            writer.dumps.retain(|dump| dump.send(changes.clone()).is_ok());
            recent.write().unwrap_or_else(PoisonError::into_inner).latest.extend(changes);
            Ok(())
        })
    }

    /// Returns once sled has all commits.
    pub(super) fn settle(&mut self, recent: &RwLock<Recent>) -> Result<(), StoreError> {
        self.unless_failed(|writer| writer.end_segment(recent).and_then(|()| writer.wait()))
    }

    fn unless_failed(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(StoreError::FailedEarlier);
        }
        work(self).inspect(|()| self.has_failed = false)
    }

    fn end_segment(&mut self, recent: &RwLock<Recent>) -> Result<(), StoreError> {
        self.wait()?;
        let next = match &mut self.durable {
            Some((journal, files)) => {
                Some((journal.turn().map_err(StoreError::Journal)?, files.clone()))
            }
            None => None,
        };
        let mut recent = recent.write().unwrap_or_else(PoisonError::into_inner);
        let (db, changes) = (self.db.clone(), Arc::new(std::mem::take(&mut recent.latest)));
        let written = std::mem::replace(&mut recent.earlier, changes.clone());
        let work = move || {
            drop(written);
            write_back(&db, &changes, next.as_ref().map(|(mark, files)| (*mark, &**files)))
        };
        self.writing_back = Some(thread::Builder::new().name("write-back".into()).spawn(work)?);
        self.segment_bytes = 0;
        Ok(())
    }

    fn wait(&mut self) -> Result<(), StoreError> {
        let Some(thread) = self.writing_back.take() else { return Ok(()) };
        thread.join().map_err(|_| StoreError::CommitterEnded)?
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // If it has failed, the journal still has its changes.
        let _ = self.wait();
    }
}

/// This need not be atomic: until the next mark is synced, a start does all of it again.
fn write_back(
    db: &sled::Db,
    changes: &Changes,
    next: Option<(u64, &sync::Files)>,
) -> Result<(), StoreError> {
    for (key, record) in changes {
        match record {
            Some(record) => db.insert(key, record.clone())?,
            None => db.remove(key)?,
        };
    }
    let Some((mark, files)) = next else { return Ok(()) };
    let sync = || db.flush().map_err(StoreError::from).and_then(|_| Ok(files.sync()?));
    sync()?;
    db.insert(MARK_KEY, serde_json::to_vec(&mark)?)?;
    sync()
}
