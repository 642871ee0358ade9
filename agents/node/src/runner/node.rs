//! What the runner shares with the job that it runs.

use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;
use topcluster_model::{Exit, Software};
use topcluster_protocol::allocation::{Allocation, EndCause};
use topcluster_protocol::node::{Launch, NodeReport, Peer};

use crate::error::Cannot;
use crate::own_command::OwnCommand;
use crate::processes::Processes;
use crate::sync::lock;
use crate::uplink::{CallError, Uplink};
use crate::visit::Entrance;

/// The time to clean up before the scheduler's SIGKILL reaches the keeper too.
const CLEANUP_MARGIN: Duration = Duration::from_millis(500);
const STEP_SIGNALS: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Place {
    Host,
    Guest { earlier_oom_kills: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Finish,
    /// The scheduler is taking the allocation away, so the payload's exit is not reported.
    Signalled(TermTargets, EndCause),
}

/// The processes that we must send SIGTERM to, because the scheduler has not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TermTargets {
    Nobody,
    Script,
    ScriptAndSteps,
    All,
}

pub(super) struct Node {
    pub(super) place: Place,
    pub(super) agent: OwnCommand,
    pub(super) uplink: Uplink,
    pub(super) processes: Arc<Processes>,
    /// A guest learns its allocation from its first `Launch`.
    pub(super) allocation: OnceLock<Allocation>,
    pub(super) payload: Mutex<Option<Pid>>,
    pub(super) step_signals: broadcast::Sender<u8>,
    /// The last barrier passed, and the nodes' remote-start ports.
    pub(super) passed: watch::Sender<(u32, Vec<u16>)>,
    pub(super) ending: watch::Sender<Option<Ending>>,
    /// Until this time, a recent SIGTERM may turn out to be the end of the allocation.
    pub(super) may_end_until: watch::Sender<Instant>,
    /// The answer to a repeated `Launch`.
    pub(super) progress: Mutex<Option<NodeReport>>,
    /// Set in a keeper once commands may enter its host's nodes.
    pub(super) ready: watch::Sender<Option<Ready>>,
    /// The latest word on the preparation of the job's image.
    pub(super) news: watch::Sender<String>,
    /// The launch of the latest allocation, in a guest that has come from a checkpoint.
    pub(super) moved: watch::Sender<Option<Box<Launch>>>,
    /// The spools into which an earlier member wrote nothing.
    pub(super) spare_spools: Mutex<Vec<Arc<File>>>,
    /// Set when an adopted job is over.
    pub(super) concluded: watch::Sender<Option<Exit>>,
}

#[derive(Clone)]
pub(super) struct Ready {
    /// This host's nodes, with their ranks.
    pub(super) entrances: Vec<(u32, Entrance)>,
    pub(super) software: Software,
    pub(super) peers: Vec<Peer>,
}

impl Node {
    pub(super) fn new(place: Place, uplink: Uplink, agent: OwnCommand) -> Result<Self, Cannot> {
        Ok(Self {
            place,
            agent,
            uplink,
            processes: Processes::adopt()?,
            allocation: OnceLock::new(),
            payload: Mutex::default(),
            step_signals: broadcast::Sender::new(STEP_SIGNALS),
            may_end_until: watch::Sender::new(Instant::now()),
            passed: watch::Sender::default(),
            ending: watch::Sender::default(),
            progress: Mutex::default(),
            ready: watch::Sender::default(),
            news: watch::Sender::default(),
            moved: watch::Sender::default(),
            spare_spools: Mutex::default(),
            concluded: watch::Sender::default(),
        })
    }

    /// How many of the job's processes a guest's kernel has killed for want of memory.
    pub(super) fn oom_kills(&self) -> u64 {
        let Place::Guest { earlier_oom_kills } = self.place else { return 0 };
        crate::processes::oom_kills().saturating_sub(earlier_oom_kills)
    }

    pub(super) fn is_guest(&self) -> bool {
        matches!(self.place, Place::Guest { .. })
    }

    pub(super) async fn unless_ended<T>(
        &self,
        work: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        tokio::select! {
            biased;
            () = self.ended() => Err(CallError::JobEnded),
            result = work => result,
        }
    }

    /// Records and reports progress, unless the job is being ended.
    pub(super) fn advance(&self, report: NodeReport) {
        if self.ending.borrow().is_some() {
            return;
        }
        let earlier = lock(&self.progress).replace(report.clone());
        // The master takes a member to have started when it hands the allocation over.
        if !matches!((earlier, &report), (Some(NodeReport::Started), NodeReport::Started)) {
            self.uplink.report(report);
        }
    }

    pub(super) fn conclude(&self, exit: Exit) {
        self.concluded.send_modify(|concluded| _ = concluded.get_or_insert(exit));
    }

    pub(super) fn allocation(&self) -> &Allocation {
        self.allocation.get_or_init(Allocation::default)
    }

    pub(super) fn kill_wait(&self) -> Duration {
        let margin = if self.is_signalled() { CLEANUP_MARGIN } else { Duration::ZERO };
        self.allocation().rules.kill_wait.saturating_sub(margin)
    }

    pub(super) fn is_signalled(&self) -> bool {
        matches!(*self.ending.borrow(), Some(Ending::Signalled(..)))
    }

    pub(super) async fn ended(&self) {
        let _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    pub(super) async fn signalled(&self) {
        let is_signalled = |now: &Option<Ending>| matches!(now, Some(Ending::Signalled(..)));
        let _ = self.ending.subscribe().wait_for(is_signalled).await;
    }

    pub(super) async fn settled(&self) {
        let mut may_end_until = self.may_end_until.subscribe();
        loop {
            let left = may_end_until.borrow_and_update().saturating_duration_since(Instant::now());
            if left.is_zero() {
                return;
            }
            let _ = timeout(left, may_end_until.changed()).await;
        }
    }

    /// Defers the payload's exit until the scheduler's SIGKILL would have come, in case a signal
    /// was the allocation's end. Returns the previous deadline.
    pub(super) fn expect_end(&self) -> Instant {
        self.may_end_until.send_replace(Instant::now() + self.kill_wait())
    }
}
