//! Where a placeholder may start. PBS cannot exclude a host, so a placeholder either asks for a
//! label that only the allowed hosts have, or names some of them and is moved when others free up.
//!
//! ```text
//! named --a poll finds room on other allowed hosts, and none on these--> qalter --> named anew
//! ```

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::Mutex;
use topcluster_model::{HostChoice, Inventory, SchedulerJobId};

use super::chunks::{Chunks, Layout, When};
use super::host_sets::HostSets;
use super::inventory::{Host, PbsInventory};
use super::records::Record;
use super::settings::PbsSettings;
use super::{client, jobs};
use crate::commands::Client;
use crate::error::{Result, refused};
use crate::narrowing::{Confine, Confinement};

/// A burst of submissions shares one reading of the nodes.
const FRESH_FOR: Duration = Duration::from_secs(1);
const TOO_LATE: [&str; 4] =
    ["while job running", "invalid for state", "Job has finished", "Unknown Job Id"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Hosts {
    names: BTreeSet<String>,
    /// A preference is worth asking for only while it can be met at once.
    when: When,
}

pub(super) struct Placer {
    client: Arc<Client>,
    queues: Vec<String>,
    state: Mutex<State>,
}

struct State {
    hosts: Vec<Host>,
    read: Option<Instant>,
    sets: Option<HostSets>,
    /// The placeholders that name their hosts, with the hosts that each may use.
    steered: HashMap<SchedulerJobId, BTreeSet<String>>,
    /// Spreads the placeholders that must wait over the allowed hosts.
    rotation: usize,
}

pub(super) struct Selection {
    pub select: String,
    names_hosts: bool,
}

impl Placer {
    pub(super) fn new(client: Arc<Client>, settings: &PbsSettings) -> Self {
        let sets = settings.host_set_resource.clone();
        let sets = sets.map(|resource| HostSets::new(resource, Arc::clone(&client)));
        let state = State { hosts: vec![], read: None, sets, steered: HashMap::new(), rotation: 0 };
        Self { client, queues: settings.queues.clone(), state: state.into() }
    }

    pub(super) fn confinement(choice: &HostChoice) -> Confinement<Hosts> {
        let Confinement { narrow, wide } =
            Confinement::of(choice, |names| names.iter().cloned().collect());
        let narrow = narrow.map(|names| Hosts { names, when: When::Now });
        Confinement { narrow, wide: Hosts { names: wide, when: When::Ever } }
    }

    pub(super) async fn describe(&self) -> Result<Inventory> {
        let inventory = PbsInventory::read(&self.client, &self.queues).await?;
        let listing = inventory.listing();
        self.state.lock().await.hosts = inventory.hosts;
        Ok(listing)
    }

    async fn refresh(&self, state: &mut State, fresh_for: Duration) -> Result<()> {
        if state.read.is_none_or(|read| read.elapsed() >= fresh_for) {
            state.hosts = PbsInventory::read(&self.client, &self.queues).await?.hosts;
            state.read = Some(Instant::now());
        }
        Ok(())
    }

    pub(super) async fn select(
        &self,
        chunks: &Chunks,
        queue: &str,
        hosts: &Hosts,
    ) -> Result<Selection> {
        let mut state = self.state.lock().await;
        self.refresh(&mut state, FRESH_FOR).await?;
        state.select(chunks, queue, hosts, &Layout::new()).await
    }

    pub(super) async fn submitted(&self, id: &str, selection: &Selection, hosts: Hosts) {
        self.state.lock().await.remember(id, selection, hosts.names);
    }

    /// `live` is all of our jobs that have not ended, oldest first.
    pub(super) async fn steer(&self, live: &[Record]) -> Result<()> {
        let state = &mut *self.state.lock().await;
        let waiting = live.iter().filter(|job| jobs::is_waiting(job));
        let waiting: BTreeSet<_> = waiting.map(|job| &job.name).collect();
        state.steered.retain(|id, _| waiting.contains(id));
        if let Some(sets) = &mut state.sets {
            sets.tidy(&mut state.hosts, live).await?;
        }
        if state.steered.is_empty() {
            return Ok(());
        }
        self.refresh(state, Duration::ZERO).await?;
        let mut moved = false;
        for job in live.iter().filter(|job| job.is("job_state", "Q")) {
            let Some(allowed) = state.steered.get(&job.name) else { continue };
            let Some((chunks, named)) = state.chunks_of(job) else { continue };
            let members = members(&state.hosts, job.get("queue"), allowed);
            let Some(layout) = stay_or_move(&chunks, &members, &named, When::Now) else { continue };
            chunks.book(&layout, &mut state.hosts);
            if layout != named {
                self.alter(&job.name, &chunks.select_on(&layout)).await?;
                moved = true;
            }
        }
        // The booked placeholders may wait for other reasons than room, so the nodes are read anew.
        state.read = None;
        if moved { client::start_cycle(&self.client).await } else { Ok(()) }
    }

    async fn alter(&self, id: &str, select: &str) -> Result<()> {
        let alter = self.client.call("qalter").args(["-l", &format!("select={select}"), id]);
        alter.answer().await?.ignoring(&TOO_LATE).map(drop)
    }
}

#[async_trait]
impl Confine for Placer {
    type Hosts = Hosts;

    /// A submission starts a scheduling cycle at once.
    const PREFER_FOR: Duration = Duration::from_secs(4);

    async fn confine(&self, id: &str, hosts: &Hosts) -> Result<()> {
        let state = &mut *self.state.lock().await;
        let job = jobs::stat(&self.client, &[id.into()], false).await?.pop();
        let Some(job) = job.filter(jobs::is_waiting) else { return Ok(()) };
        let unequal = || refused(format!("the chunks of job {id} are no longer all alike"));
        let (chunks, named) = state.chunks_of(&job).ok_or_else(unequal)?;
        self.refresh(state, FRESH_FOR).await?;
        let selection = state.select(&chunks, job.get("queue"), hosts, &named).await?;
        state.remember(id, &selection, hosts.names.clone());
        if job.is("Resource_List.select", &selection.select) {
            return Ok(());
        }
        self.alter(id, &selection.select).await?;
        client::start_cycle(&self.client).await
    }
}

impl State {
    fn chunks_of(&self, job: &Record) -> Option<(Chunks, Layout)> {
        Chunks::of_job(job, self.sets.as_ref().map(|sets| sets.resource.as_str()))
    }

    fn remember(&mut self, id: &str, selection: &Selection, allowed: BTreeSet<String>) {
        match selection.names_hosts {
            true => self.steered.insert(id.into(), allowed),
            false => self.steered.remove(id),
        };
    }

    /// Refuses chunks that can never run, which PBS would accept and leave queued.
    async fn select(
        &mut self,
        chunks: &Chunks,
        queue: &str,
        Hosts { names, when }: &Hosts,
        named: &Layout,
    ) -> Result<Selection> {
        let mut members = members(&self.hosts, queue, names);
        let is_all =
            members.len() == self.hosts.iter().filter(|it| it.queues.contains(queue)).count();
        let mut layout = stay_or_move(chunks, &members, named, When::Now).or_else(|| {
            self.rotation += 1;
            let start = self.rotation.checked_rem(members.len())?;
            members.rotate_left(start);
            stay_or_move(chunks, &members, named, *when)
        });
        if layout.is_none() && *when == When::Ever {
            layout = stay_or_move(&chunks.standard(), &members, named, *when);
        }
        let layout = layout.ok_or_else(|| {
            let select = chunks.select(None);
            refused(format!("the hosts of `{queue}` that it may use cannot hold select={select}"))
        })?;
        let select = match &mut self.sets {
            _ if is_all => chunks.select(None),
            Some(sets) if *when == When::Ever => {
                let members = self.hosts.iter_mut().filter(|host| names.contains(&host.name));
                let label = sets.label(members.collect()).await?;
                chunks.select(Some((&sets.resource, &label)))
            }
            _ => {
                chunks.book(&layout, &mut self.hosts);
                return Ok(Selection { select: chunks.select_on(&layout), names_hosts: true });
            }
        };
        Ok(Selection { select, names_hosts: false })
    }
}

fn members<'a>(hosts: &'a [Host], queue: &str, names: &BTreeSet<String>) -> Vec<&'a Host> {
    hosts.iter().filter(|host| host.queues.contains(queue) && names.contains(&host.name)).collect()
}

/// PBS may be keeping the `named` hosts free, so a placeholder stays on them if they suffice.
fn stay_or_move(chunks: &Chunks, members: &[&Host], named: &Layout, when: When) -> Option<Layout> {
    let suffices =
        |host: &&&Host| named.get(&host.name).is_some_and(|n| chunks.room(host, when) >= *n);
    if !named.is_empty() && members.iter().filter(suffices).count() == named.len() {
        return Some(named.clone());
    }
    chunks.lay_out(members.iter().copied(), when)
}
