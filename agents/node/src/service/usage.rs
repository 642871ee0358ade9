//! What instances use, from `/proc`. Each instance is a session.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, SysconfVar, sysconf};
use topcluster_model::service::Usage;

use crate::processes::Process;

/// Over a shorter time, the kernel's count of processor time is too coarse.
const LEAST_SPAN: Duration = Duration::from_secs(2);
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Default)]
struct Totals {
    cpu_ticks: u64,
    resident_pages: u64,
}

pub(super) struct Sampler {
    taken: Instant,
    totals: HashMap<Pid, Totals>,
}

/// Covers the sessions that have existed since the previous sample.
pub(super) struct Sample {
    seconds: f64,
    used: HashMap<Pid, Totals>,
}

impl Sampler {
    pub(super) fn new() -> Self {
        Self { taken: Instant::now(), totals: HashMap::new() }
    }

    pub(super) fn sample(&mut self) -> Option<Sample> {
        let span = Some(self.taken.elapsed()).filter(|span| *span >= LEAST_SPAN)?;
        let before = std::mem::replace(self, Self::new()).totals;
        for process in Process::all() {
            let totals = self.totals.entry(process.session).or_default();
            totals.cpu_ticks += process.cpu_ticks;
            totals.resident_pages += process.resident_pages;
        }
        let since = |(session, now): (&Pid, &Totals)| {
            let cpu_ticks = now.cpu_ticks.saturating_sub(before.get(session)?.cpu_ticks);
            Some((*session, Totals { cpu_ticks, ..*now }))
        };
        let used = self.totals.iter().filter_map(since).collect();
        Some(Sample { seconds: span.as_secs_f64(), used })
    }
}

impl Sample {
    pub(super) fn mean(&self, sessions: &[Pid], bytes: u64) -> Option<Usage> {
        let used: Vec<_> = sessions.iter().filter_map(|session| self.used.get(session)).collect();
        let count = Some(used.len() as f64).filter(|count| *count > 0.0)?;
        let mean =
            |of: fn(&Totals) -> u64| used.iter().map(|it| of(it) as f64).sum::<f64>() / count;
        let constant = |name| Some(sysconf(name).ok()?? as f64);
        Some(Usage {
            busy_cores: mean(|it| it.cpu_ticks) / constant(SysconfVar::CLK_TCK)? / self.seconds,
            memory_mib: mean(|it| it.resident_pages) * constant(SysconfVar::PAGE_SIZE)? / MIB,
            network_mbit: bytes as f64 * 8e-6 / self.seconds / sessions.len() as f64,
        })
    }
}
