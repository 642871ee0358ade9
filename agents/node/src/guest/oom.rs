//! Tells the host of the processes that the guest's kernel kills for want of memory.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use topcluster_protocol::guest::GuestToHost;

use super::Host;
use crate::processes::oom_kills;

const INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct OomKills {
    of_earlier_jobs: u64,
    next_look: Instant,
}

impl OomKills {
    pub(super) fn new() -> Self {
        Self { of_earlier_jobs: 0, next_look: Instant::now() + INTERVAL }
    }

    /// Safe to cancel.
    pub(super) async fn watch(&mut self, host: &Host) {
        sleep_until(self.next_look).await;
        self.look(host);
    }

    /// Gives the job's final count, and starts the next job's.
    pub(super) fn settle(&mut self, host: &Host) {
        self.of_earlier_jobs = self.look(host);
    }

    fn look(&mut self, host: &Host) -> u64 {
        self.next_look = Instant::now() + INTERVAL;
        let all = oom_kills();
        if all > self.of_earlier_jobs {
            host.send(GuestToHost::OomKills(all - self.of_earlier_jobs));
        }
        all
    }
}
