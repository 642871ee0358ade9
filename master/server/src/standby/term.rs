//! The time in which one master is active. It ends only with the master's process, since that is
//! the one sure way to stop all threads from acting.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;
use topcluster_api::Standby;
use tracing::{error, info};

use super::lease::{Lease, TAKEN_AFTER};
use super::stores;
use crate::room;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// The margin is for what the master has set going, such as a command of the scheduler's.
const VALID_FOR: Duration = TAKEN_AFTER.saturating_sub(Duration::from_secs(4));
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const WEIGHING_INTERVAL: Duration = Duration::from_secs(30);
/// `EX_TEMPFAIL`. A service manager starts the master again, and it then stands by.
const ENDED: i32 = 75;

pub(crate) struct Term {
    pub(crate) number: u64,
    pub(super) store: PathBuf,
    lease: Mutex<Lease>,
    /// When the last renewal began. It has its own lock, since a renewal may hang.
    renewed: Mutex<Instant>,
    pub(crate) standby: watch::Sender<Sighting>,
}

pub(crate) struct Sighting {
    /// When one without a problem was last seen, or else the start of the term.
    pub(crate) last: SystemTime,
    pub(crate) present: Option<Standby>,
}

impl Term {
    /// `asked` is from before the lease was taken. Blocks while the store is copied.
    pub(super) fn begin(store: &Path, lease: Lease, asked: Instant) -> io::Result<Arc<Self>> {
        let term = Arc::new(Self {
            number: lease.term,
            store: store.into(),
            lease: Mutex::new(lease),
            renewed: Mutex::new(asked),
            standby: watch::Sender::new(Sighting { last: SystemTime::now(), present: None }),
        });
        term.repeat("lease", RENEWAL_INTERVAL, Self::renew)?;
        term.repeat("watchdog", CHECK_INTERVAL, Self::check)?;
        if let Err(error) = stores::copy_latest(store, term.number) {
            term.hand_over(Some(&format!("cannot copy the store in {}: {error}", store.display())));
        }
        term.renew();
        stores::remove_earlier(store, term.number)?;
        term.repeat("reserve", WEIGHING_INTERVAL, |term| {
            room::reserve_for_copy(&term.own_store())
        })?;
        Ok(term)
    }

    fn repeat(self: &Arc<Self>, name: &str, pause: Duration, work: fn(&Self)) -> io::Result<()> {
        let term = self.clone();
        let forever = move || {
            loop {
                work(&term);
                thread::sleep(pause);
            }
        };
        thread::Builder::new().name(name.into()).spawn(forever).map(drop)
    }

    pub(crate) fn own_store(&self) -> PathBuf {
        stores::of_term(&self.store, self.number)
    }

    /// Returns only if no other master had taken over when it was called. Blocks.
    pub(crate) fn renew(&self) {
        let mut lease = lock(&self.lease);
        self.check();
        let asked = Instant::now();
        match lease.renew(&self.store) {
            Ok(Some(renewed)) => (*lease, *lock(&self.renewed)) = (renewed, asked),
            Ok(None) => lose("another master has taken over"),
            Err(error) => lose(format_args!("it cannot renew its lease: {error}")),
        }
    }

    /// A master that was frozen must not act before its watchdog has woken.
    pub(crate) fn check(&self) {
        if lock(&self.renewed).elapsed() > VALID_FOR {
            lose(format_args!("it has not renewed its lease for {VALID_FOR:?}"));
        }
    }

    /// Lets the standby take over at once.
    pub(crate) fn hand_over(&self, problem: Option<&impl Display>) -> ! {
        let lease = lock(&self.lease);
        match problem {
            Some(problem) => error!("handing over to the standby: {problem}"),
            None => info!("handing over to the standby"),
        }
        // If this fails, the standby waits for the lease to run out.
        let _ = lease.release(&self.store);
        std::process::exit(if problem.is_some() { ENDED } else { 0 })
    }
}

fn lose(cause: impl Display) -> ! {
    error!("this master is no longer active: {cause}");
    std::process::exit(ENDED)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
