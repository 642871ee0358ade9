//! The guest agent: root in a VM, and the host agent's only way in.
//!
//! ```text
//!            Bind                        Bind for the same node: answered only
//! vacant ------------> bound (Tenancy)   Bind for another node: wiped first
//!    ^                    |
//!    +------- Wipe -------+
//! ```
//!
//! `Freeze` readies a bound guest for being saved. The next `Bind` thaws it, for whichever node.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixListener;
use topcluster_protocol::guest::{
    Binding, GuestToHost, HEARTBEAT_INTERVAL, HostToGuest, RUNNER_SOCKET,
};
use topcluster_protocol::{serial_link, ticks};

use super::error::GuestError;
use super::host::Host;
use super::machine::{self, Machine};
use super::port::Port;
use super::spare::Spare;
use super::tenancy::Tenancy;
use super::{overlay, size};
use crate::error::Doing;
use crate::own_command::OwnCommand;
use crate::own_image;
use crate::processes::oom_kills;

const OOM_CHECK_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn serve(agent: OwnCommand) -> Result<u8, GuestError> {
    size::load_drivers();
    let unusable = overlay::enter().err().map(|error| error.to_string());
    let port = Port::open().await?;
    let machine = Machine::prepare()?;
    let _ = fs::remove_file(RUNNER_SOCKET);
    let runners = UnixListener::bind(RUNNER_SOCKET)
        .and_then(|socket| {
            fs::set_permissions(RUNNER_SOCKET, Permissions::from_mode(0o666)).and(Ok(socket))
        })
        .doing(format_args!("listen on {RUNNER_SOCKET}"))?;
    let spare = Spare::start(&agent).await.ok();
    let (host, mut outgoing) = Host::new();
    host.send(unusable.map_or(GuestToHost::Booted, |reason| GuestToHost::Failed { reason }));

    let (mut sink, mut incoming) = serial_link::<_, HostToGuest, GuestToHost>(port).split();
    let write = async {
        let mut beats = ticks(HEARTBEAT_INTERVAL);
        loop {
            let message = tokio::select! {
                Some(message) = outgoing.recv() => message,
                _ = beats.tick() => GuestToHost::Heartbeat,
            };
            sink.send(message).await?;
        }
    };
    let mut guest =
        Guest { agent, host, machine, earlier_oom_kills: 0, nonce: None, spare, tenancy: None };
    let obey = async {
        let mut oom_checks = ticks(OOM_CHECK_INTERVAL);
        loop {
            tokio::select! {
                Some(message) = incoming.next() => guest.obey(message?).await,
                Ok((runner, _)) = runners.accept() => {
                    if let Some(tenancy) = &mut guest.tenancy {
                        tenancy.admit(runner);
                    }
                }
                _ = oom_checks.tick() => { guest.report_oom_kills(); }
                () = Tenancy::handle_next_event(guest.tenancy.as_mut()) => {}
            }
        }
    };
    tokio::select! {
        failure = obey => failure,
        failure = write => failure,
    }
}

struct Guest {
    agent: OwnCommand,
    host: Host,
    machine: Machine,
    earlier_oom_kills: u64,
    /// Of the latest `Bind`, which the host repeats while it waits.
    nonce: Option<u64>,
    spare: Option<Spare>,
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
            HostToGuest::Bind(binding) if self.nonce == Some(binding.nonce) => {
                Ok(GuestToHost::Bound { nonce: binding.nonce })
            }
            HostToGuest::Bind(binding) => {
                let nonce = *self.nonce.insert(binding.nonce);
                self.bind(*binding).await.map(|()| GuestToHost::Bound { nonce })
            }
            HostToGuest::Freeze(save) => Ok(GuestToHost::Frozen(match &mut self.tenancy {
                Some(tenancy) => tenancy.freeze(save).await.map_err(|error| error.to_string()),
                None => Err(GuestError::JobEnding.to_string()),
            })),
            HostToGuest::Wipe => self.wipe().await.map(|()| GuestToHost::Wiped),
            HostToGuest::Release => {
                Ok(GuestToHost::Released { kept_mib: self.machine.size.release() })
            }
            HostToGuest::EnterOwnImage if own_image::is_in_use() => return,
            HostToGuest::EnterOwnImage => Err(overlay::restart_inside(&self.agent).into()),
        };
        self.host
            .send(answer.unwrap_or_else(|error| GuestToHost::Failed { reason: error.to_string() }));
    }

    async fn bind(&mut self, binding: Binding) -> Result<(), GuestError> {
        if let Some(tenancy) = &mut self.tenancy {
            if let Some(tenant) = binding.tenant.as_ref().filter(|_| tenancy.is_frozen) {
                machine::wake(&binding)?;
                return tenancy.thaw(tenant);
            }
            if binding.tenant.as_ref().is_some_and(|tenant| tenant.node == tenancy.node) {
                return Ok(());
            }
            self.wipe().await?;
        }
        self.machine.adopt(&binding)?;
        if let Some(tenant) = binding.tenant {
            self.tenancy = Some(Tenancy::begin(
                tenant,
                self.host.clone(),
                self.agent.clone(),
                self.spare.take(),
            )?);
        }
        Ok(())
    }

    /// After a failure the tenancy stays, so that a repeated wipe cannot report a clean VM.
    async fn wipe(&mut self) -> Result<(), GuestError> {
        if let Some(tenancy) = &mut self.tenancy {
            tenancy.end().await?;
        }
        self.tenancy = None;
        self.spare = Spare::start(&self.agent).await.ok();
        self.earlier_oom_kills = self.report_oom_kills();
        Ok(())
    }

    /// Reports the kills since the last wipe, and returns those since the boot.
    fn report_oom_kills(&self) -> u64 {
        let all = oom_kills();
        if all > self.earlier_oom_kills {
            self.host.send(GuestToHost::OomKills(all - self.earlier_oom_kills));
        }
        all
    }
}
