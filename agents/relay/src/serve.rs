//! Starts the relay's tasks, and feeds their events to the state.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;
use topcluster_machine::{OnFile, this_machine};
use topcluster_protocol::host::HostReport;

use crate::error::RelayError;
use crate::events::EventSender;
use crate::machines::{Machines, Offer};
use crate::prefix::{Applications, Prefix};
use crate::state::State;
use crate::uplink::{Session, Uplink};
use crate::{keeper_file, keepers, lease};

/// How long a restarted agent waits for its keepers, which try to reconnect every 100 ms.
const KEEPER_RECONNECT_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Settings {
    /// This host's name in the scheduler.
    pub name: String,
    /// Reported instead of the system's own name.
    pub os: Option<String>,
    pub socket: PathBuf,
    /// The program and its leading arguments.
    pub node_agent: Vec<String>,
    pub state_dir: PathBuf,
    /// If this is absent, the host installs nothing.
    pub applications: Option<Applications>,
    /// Each is `name/version`.
    pub preinstalled: watch::Receiver<Vec<String>>,
}

/// Serves until an in-process link ends. The socket is bound before the first hello.
///
/// Dropping the future kills the install workers, and leaves keepers and VMs to the next agent.
pub async fn serve(
    settings: Settings,
    uplink: Uplink,
    machines: Option<Machines>,
) -> Result<(), RelayError> {
    let hello = hello(&settings);
    let Settings { socket, node_agent, state_dir, applications, mut preinstalled, .. } = settings;
    let (events, mut inbox) = EventSender::first();
    tokio::fs::create_dir_all(&state_dir).await.on("create", &state_dir)?;
    let source = events.another();
    let create = move || applications.map(|config| Prefix::create(config, node_agent, source));
    let prefix = spawn_blocking(create).await?.transpose()?;
    let listener = keepers::listen(&socket).on("listen on", &socket)?;

    let mut background = JoinSet::new();
    let (keeper_list, list_changes) = watch::channel(keeper_file::load(&state_dir).await);
    background.spawn(keeper_file::store_changes(state_dir.clone(), list_changes));
    background.spawn(keepers::accept(listener, events.another()));
    let mut state = State::new(hello, events.another(), prefix.clone(), keeper_list);
    let mut offers = watch::channel(Offer::default()).1;
    if let Some(machines) = machines {
        let Machines { offer, survivors, drive, lacks_bridge, own_images, checkpoints, .. } =
            machines;
        state.pass_plans_to(machines.image_plans);
        state.keep_checkpoints(checkpoints);
        state.describe_vms(lacks_bridge, own_images);
        state.run_vms(drive, survivors);
        offers = offer;
    }

    // A hello that lacks a keeper tells the master that the keeper's attempt is over.
    let keepers_return = async {
        while state.awaits_keepers()
            && let Some(event) = inbox.recv().await
        {
            state.handle(event);
        }
    };
    let _ = timeout(KEEPER_RECONNECT_TIME, keepers_return).await;
    state.give_up_on_keepers();
    state.offer(offers.borrow_and_update().clone());

    let (contact, contacts) = watch::channel(lease::load(&state_dir).await);
    background.spawn(lease::watch(contacts, state_dir, events.another()));
    let mut link = JoinSet::new();
    link.spawn(uplink.keep(Session { events, prefix, contact }));
    loop {
        tokio::select! {
            Some(event) = inbox.recv() => state.handle(event),
            Ok(()) = offers.changed() => state.offer(offers.borrow_and_update().clone()),
            Ok(()) = preinstalled.changed() => {
                state.list_preinstalled(preinstalled.borrow_and_update().clone());
            }
            Some(end) = link.join_next() => return end?,
            Some(Err(error)) = background.join_next() => return Err(error.into()),
        }
    }
}

fn hello(settings: &Settings) -> HostReport {
    let machine = this_machine();
    HostReport {
        protocol: topcluster_protocol::VERSION,
        name: settings.name.clone(),
        address: Ipv4Addr::LOCALHOST.into(),
        os: settings.os.clone().unwrap_or(machine.os),
        architecture: machine.architecture,
        microarchitecture: machine.microarchitecture,
        preinstalled: settings.preinstalled.borrow().clone(),
        installed: settings.applications.as_ref().map(|_| Vec::new()),
        accelerator: None,
        images: Vec::new(),
        kept_images: Vec::new(),
        hardware: Default::default(),
        saves: Vec::new(),
        lacks_bridge: false,
        own_images: Default::default(),
        stock: None,
        vms: Vec::new(),
        keepers: Vec::new(),
    }
}
