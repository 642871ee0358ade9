//! The part of the host agent that needs no hypervisor.
//!
//! ```text
//! uplink ----\           /---- keepers         a task for each connection
//!             >- state -<----- install_worker  a task for each process
//! roster ----/           \---- machines        a task for each VM, and the hypervisor's
//! ```

mod accounts;
mod cgroups;
mod events;
mod install_worker;
mod keepers;
mod lease;
mod machines;
mod measure;
mod prefix;
mod roster;
mod slurm_release;
mod state;
mod this_machine;
mod uplink;

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet, spawn_blocking};
use tokio::time::timeout;
use topcluster_protocol::host::HostReport;

pub use accounts::{AccountError, unprivileged as account};
pub use cgroups::{CgroupError, JobCgroups};
pub use machines::{Machines, Offer, Standing, VmCommand, VmEvent, VmEvents, VmPort};
pub use slurm_release::{SlurmRelease, SlurmdRefused};
pub use this_machine::{Machine, os_name, this_machine};
pub use uplink::Uplink;

use events::Source;
use prefix::Prefix;
use state::State;

/// How long a restarted agent waits for its keepers, which try to reconnect every 100 ms.
const KEEPERS_RETURN: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Settings {
    /// As the scheduler calls this host.
    pub name: String,
    /// Reported instead of the system's own name.
    pub os: Option<String>,
    /// Where keepers connect.
    pub socket: PathBuf,
    /// The program and its leading arguments.
    pub node_agent: Vec<String>,
    pub state_dir: PathBuf,
    /// Without it, the host installs nothing.
    pub applications: Option<Applications>,
    /// As `name/version`.
    pub preinstalled: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Applications {
    pub prefix: PathBuf,
    /// Without it, applications are built by the agent's own user.
    pub build_account: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RelayError {
    #[error("cannot listen on {}: {cause}", path.display())]
    Listen { path: PathBuf, cause: io::Error },
    #[error("cannot create {}: {cause}", path.display())]
    Directory { path: PathBuf, cause: io::Error },
    #[error("the build account: {0}")]
    BuildAccount(#[from] AccountError),
    #[error("the master refuses this host: {0}")]
    Refused(String),
    #[error("a task of the host agent failed: {0}")]
    Task(#[from] JoinError),
}

/// Serves until an in-process link ends. The socket is bound before the first hello.
///
/// Dropping the future kills the install workers, and leaves keepers and VMs to the next agent.
pub async fn serve(
    settings: Settings,
    uplink: Uplink,
    machines: Option<Machines>,
) -> Result<(), RelayError> {
    let facts = facts(&settings);
    let Settings { socket, node_agent, state_dir, applications, .. } = settings;
    let (events, mut inbox) = Source::first();
    tokio::fs::create_dir_all(&state_dir)
        .await
        .map_err(|cause| RelayError::Directory { path: state_dir.clone(), cause })?;
    let source = events.another();
    let create = move || applications.map(|site| Prefix::create(site, node_agent, source));
    let prefix = spawn_blocking(create).await?.transpose()?;
    let listener =
        keepers::listen(&socket).map_err(|cause| RelayError::Listen { path: socket, cause })?;

    let mut background = JoinSet::new();
    let (roster, roster_changes) = watch::channel(roster::load(&state_dir).await);
    background.spawn(roster::store_changes(state_dir.clone(), roster_changes));
    background.spawn(keepers::accept(listener, events.another()));
    let mut state = State::new(facts, events.another(), prefix.clone(), roster);
    let mut offers = watch::channel(Offer::default()).1;
    if let Some(Machines { offer, survivors, drive }) = machines {
        state.run_vms(drive, survivors);
        offers = offer;
    }

    // A hello without a keeper tells the master that its attempt is over.
    let keepers_return = async {
        while state.awaits_keepers()
            && let Some(event) = inbox.recv().await
        {
            state.handle(event);
        }
    };
    let _ = timeout(KEEPERS_RETURN, keepers_return).await;
    state.give_up_on_keepers();
    state.offer(offers.borrow_and_update().clone());

    let (contact, contacts) = watch::channel(lease::recall(&state_dir).await);
    background.spawn(lease::watch(contacts, state_dir, events.another()));
    let mut link = JoinSet::new();
    link.spawn(uplink.keep(events, prefix, contact));
    loop {
        tokio::select! {
            Some(event) = inbox.recv() => state.handle(event),
            Ok(()) = offers.changed() => state.offer(offers.borrow_and_update().clone()),
            Some(end) = link.join_next() => return end?,
            Some(Err(error)) = background.join_next() => return Err(error.into()),
        }
    }
}

fn facts(settings: &Settings) -> HostReport {
    let machine = this_machine();
    HostReport {
        protocol: topcluster_protocol::VERSION,
        name: settings.name.clone(),
        address: Ipv4Addr::LOCALHOST.into(),
        os: settings.os.clone().unwrap_or(machine.os),
        architecture: machine.architecture,
        microarchitecture: machine.microarchitecture,
        preinstalled: settings.preinstalled.clone(),
        installed: settings.applications.as_ref().map(|_| Vec::new()),
        accelerator: None,
        images: Vec::new(),
        vms: Vec::new(),
        keepers: Vec::new(),
    }
}
