//! How busy the site is, and has been. A sample is stored only when it differs from the last.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use topcluster_engine::Time;

use crate::master::Master;
use crate::room;
use crate::state::{State, now};
use crate::store::{StoreError, Table};

const INTERVAL: Duration = Duration::from_secs(5);
const KEPT_FOR: Duration = Duration::from_secs(8 * 24 * 3600);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) at: Time,
    /// A sweep counts once for each placeholder.
    pub(crate) queued: u64,
    pub(crate) active: u64,
    /// Of the hosts that are up.
    pub(crate) cores: u64,
    pub(crate) held_cores: u64,
    pub(crate) running_vms: u64,
    pub(crate) pooled_vms: u64,
}

impl Sample {
    pub(crate) fn of(State { engine, .. }: &State) -> Self {
        let mut sample = Self { at: now(), ..Self::default() };
        let mut active = std::collections::HashSet::new();
        for (_, host) in engine.hosts() {
            let listing = host.listing.as_ref().filter(|_| host.connected);
            sample.cores += u64::from(listing.map_or(0, |listing| listing.cores));
            sample.held_cores += u64::from(host.held_cores);
            active.extend(host.jobs());
        }
        sample.active = active.len() as u64;
        sample.queued = engine.activity().jobs.saturating_sub(active.len()) as u64;
        for vm in engine.vms() {
            *(if vm.node().is_some() {
                &mut sample.running_vms
            } else {
                &mut sample.pooled_vms
            }) += 1;
        }
        sample
    }

    fn key(&self) -> [u8; 8] {
        key(self.at.since_epoch())
    }
}

fn key(since_epoch: Duration) -> [u8; 8] {
    since_epoch.as_secs().to_be_bytes()
}

pub(crate) async fn keep_sampling(master: Master) -> Result<(), StoreError> {
    let mut last = Sample::default();
    while let Ok(sample) = master.state.ask(move |state| record(state, last)).await {
        last = sample?;
        tokio::time::sleep(INTERVAL).await;
    }
    Ok(())
}

fn record(state: &mut State, last: Sample) -> Result<Sample, StoreError> {
    let sample = Sample::of(state);
    if sample == (Sample { at: sample.at, ..last }) || room::check(&state.config.state_dir).is_err()
    {
        return Ok(last);
    }
    // Two for each new one, so that old ones go faster than they come.
    for old in state.store.scan::<Sample>(Table::Samples, b"", b"").take(2) {
        let old = old?;
        if sample.at - old.at > KEPT_FOR {
            state.store.delete(Table::Samples, old.key());
        }
    }
    state.store.put(Table::Samples, sample.key(), &sample).map(|()| sample)
}

/// Begins with the sample that held when the span began.
pub(crate) async fn recent(master: &Master, span: Duration) -> std::io::Result<Vec<Sample>> {
    let start = key(now().since_epoch().saturating_sub(span));
    master
        .read_store(move |store| {
            let before = store.scan_back(Table::Samples, b"", &start).take(1);
            before.chain(store.scan(Table::Samples, b"", &start)).collect()
        })
        .await
}
