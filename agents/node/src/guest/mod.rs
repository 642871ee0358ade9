//! The guest agent: root in a VM, and the host agent's only way in.
//!
//! ```text
//!            Bind                        Bind for the same node: answered only
//! vacant ------------> bound (Tenancy)   Bind for another node: wiped first
//!    ^                    |
//!    +------- Wipe -------+
//! ```

mod account;
mod disk;
mod enrolment;
mod etc;
mod key_disk;
mod machine;
mod network;
mod oom;
mod port;
mod purge;
mod tenancy;
mod wipe;
mod worker;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use topcluster_protocol::guest::{
    Binding, GuestToHost, HEARTBEAT_INTERVAL, HostToGuest, RUNNER_SOCKET,
};
use topcluster_protocol::node::NodeReport;
use topcluster_protocol::{FrameError, serial_link};

use self::machine::Machine;
use self::oom::OomKills;
use self::port::Port;
use self::tenancy::Tenancy;
use crate::{Cannot, Doing, OwnCommand};

/// How many messages may wait for the host. A link may lose messages, so more are dropped.
const BACKLOG: usize = 256;
/// Calls are large and are repeated anyway, so fewer of them wait.
const CALL_BACKLOG: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum GuestError {
    #[error("no virtio-serial port is named {0}, so this is not one of TopCluster's VMs")]
    NoPort(&'static str),
    #[error("the port to the host failed: {0}")]
    Port(#[from] FrameError),
    #[error("`{0}` cannot be written to the account files")]
    BadAccount(String),
    #[error("there is no Ethernet interface")]
    NoInterface,
    #[error("process {0} cannot be killed")]
    Unkillable(nix::unistd::Pid),
    #[error("an installation was cut short, and may have left the system half changed")]
    InstallCutShort,
    #[error("an admin had a shell in it, and may have changed it")]
    Visited,
    #[error("the enrolment script failed ({status}): {output}")]
    Enrolment { status: std::process::ExitStatus, output: String },
    #[error(transparent)]
    System(#[from] Cannot),
}

pub(crate) async fn serve(agent: OwnCommand) -> Result<u8, GuestError> {
    let port = Port::open().await?;
    let machine = Machine::prepare()?;
    let _ = fs::remove_file(RUNNER_SOCKET);
    let runners = UnixListener::bind(RUNNER_SOCKET)
        .and_then(|socket| {
            fs::set_permissions(RUNNER_SOCKET, Permissions::from_mode(0o666)).and(Ok(socket))
        })
        .doing(format_args!("listen on {RUNNER_SOCKET}"))?;
    let (sender, mut outgoing) = mpsc::channel(BACKLOG);
    let host = Host(sender);
    host.send(GuestToHost::Booted);

    let (mut sink, mut incoming) = serial_link::<_, HostToGuest, GuestToHost>(port).split();
    let write = async {
        let mut beats = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let message = tokio::select! {
                Some(message) = outgoing.recv() => message,
                _ = beats.tick() => GuestToHost::Heartbeat,
            };
            sink.send(message).await?;
        }
    };
    let mut guest = Guest { agent, host, machine, oom_kills: OomKills::new(), tenancy: None };
    let obey = async {
        loop {
            tokio::select! {
                Some(message) = incoming.next() => guest.obey(message?).await,
                Ok((runner, _)) = runners.accept() => {
                    if let Some(tenancy) = &mut guest.tenancy {
                        tenancy.admit(runner);
                    }
                }
                () = guest.oom_kills.watch(&guest.host) => {}
                () = Tenancy::handle_next_event(guest.tenancy.as_mut()) => {}
            }
        }
    };
    tokio::select! {
        failure = obey => failure,
        failure = write => failure,
    }
}

/// Queues messages for the host, and never waits.
#[derive(Clone)]
struct Host(mpsc::Sender<GuestToHost>);

impl Host {
    fn send(&self, message: GuestToHost) {
        let _ = self.0.try_send(message);
    }

    fn report(&self, report: NodeReport) {
        let waiting = BACKLOG - self.0.capacity();
        if waiting < CALL_BACKLOG || !matches!(report, NodeReport::Call { .. }) {
            self.send(GuestToHost::Report(report));
        }
    }
}

struct Guest {
    agent: OwnCommand,
    host: Host,
    machine: Machine,
    oom_kills: OomKills,
    tenancy: Option<Tenancy>,
}

impl Guest {
    async fn obey(&mut self, message: HostToGuest) {
        let answer = match message {
            HostToGuest::Order(order) => {
                if let Some(tenancy) = &mut self.tenancy {
                    tenancy.carry_out(order);
                }
                return;
            }
            HostToGuest::SetClock(now) => machine::set_clock(now).map(|()| GuestToHost::Heartbeat),
            HostToGuest::Bind(binding) => {
                let nonce = binding.nonce;
                self.bind(*binding).await.map(|()| GuestToHost::Bound { nonce })
            }
            HostToGuest::Wipe => self.wipe().await.map(|()| GuestToHost::Wiped),
        };
        self.host
            .send(answer.unwrap_or_else(|error| GuestToHost::Failed { reason: error.to_string() }));
    }

    async fn bind(&mut self, binding: Binding) -> Result<(), GuestError> {
        if let Some(tenancy) = &self.tenancy {
            if binding.tenant.as_ref().is_some_and(|tenant| tenant.node == tenancy.node) {
                return Ok(());
            }
            self.wipe().await?;
        }
        self.machine.adopt(&binding)?;
        if let Some(tenant) = binding.tenant {
            self.tenancy = Some(Tenancy::begin(tenant, self.host.clone(), self.agent.clone())?);
        }
        Ok(())
    }

    /// After a failure the tenancy stays, so that a repeat cannot pass for a clean VM.
    async fn wipe(&mut self) -> Result<(), GuestError> {
        if let Some(tenancy) = &mut self.tenancy {
            tenancy.end().await?;
        }
        self.tenancy = None;
        self.oom_kills.settle(&self.host);
        Ok(())
    }
}
