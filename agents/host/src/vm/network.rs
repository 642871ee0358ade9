//! A VM's network for the time of one job: a filter on the site's bridge, or a router of its own.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr};

use topcluster_protocol::destination::Destination;
use topcluster_protocol::guest::Network;
use topcluster_protocol::node::{Launch, NodeOrder};
use topcluster_protocol::router::{self, RouterSettings};

use super::error::VmError;
use super::record::{Confinement, Tenancy};
use super::state::Vm;
use crate::addresses::{mac_of, private_mac, private_tap};
use crate::name_service;
use crate::packet_filter::{PacketFilter, Reach};
use crate::router::{Router, RouterError, write_settings};

const DNS: u16 = 53;

impl Vm {
    /// Absent if the VM is on a bridge that the configuration no longer names.
    pub(super) fn network(&self, rank: u32) -> Option<Network> {
        let (config, servers) = (&self.host.config(), self.host.config().name_servers());
        let (network, mac) = match self.record.address {
            Some(address) => (config.bridge.as_ref()?.network(address, servers), mac_of(address)),
            None => (
                router::network(rank, servers.len(), name_service::search_domains()),
                private_mac(self.record.booted_as()),
            ),
        };
        Some(Network { mac: Some(mac), ..network })
    }

    /// Call this while the guest is paused.
    pub(super) async fn connect_network(&mut self, tenancy: &Tenancy) -> Result<(), VmError> {
        if let Some(address) = self.record.address {
            return self.filter_network(address, tenancy).await;
        }
        let settings = self.instance.dir.router_settings();
        self.write_router_settings(tenancy, None)?;
        let (tap, namespace) = (private_tap(self.record.id), self.network_namespace()?);
        let router = Router::start(&self.host.node_agent, &settings, &tap, namespace).await?;
        self.record.confinement.router = Some(router);
        Ok(self.instance.dir.store(&self.record)?)
    }

    fn write_router_settings(
        &self,
        Tenancy { order, owner }: &Tenancy,
        launch: Option<&Launch>,
    ) -> Result<(), RouterError> {
        let files = self.record.confinement.file_server.as_ref();
        let files = files.map(|it| Destination::port(Ipv4Addr::LOCALHOST, it.shares.server.port()));
        let listed = self.host.config().destinations.clone();
        let settings = RouterSettings {
            owner: owner.clone(),
            rank: order.node.rank,
            guest_mac: private_mac(self.record.booted_as()),
            secret: order.secret.clone(),
            name_servers: self.host.config().name_servers(),
            destinations: listed.map(|listed| listed.into_iter().chain(files).collect()),
            peers: launch.iter().flat_map(|it| &it.peers).map(|peer| peer.router).collect(),
        };
        Ok(write_settings(&self.instance.dir.router_settings(), &settings)?)
    }

    async fn filter_network(&self, address: Ipv4Addr, tenancy: &Tenancy) -> Result<(), VmError> {
        let (config, Confinement { peers, file_server, .. }) =
            (&self.host.config(), &self.record.confinement);
        let mut destinations = config.destinations.clone().unwrap_or_default();
        let name_servers = ipv4(config.name_servers());
        destinations.extend(name_servers.map(|server| Destination::port(server, DNS)));
        let files = file_server.as_ref().map(|it| it.shares.server);
        destinations.extend(files.map(|server| Destination::port(*server.ip(), server.port())));
        let reach = Reach {
            peers,
            destinations: &destinations,
            is_open: config.destinations.is_none(),
            may_be_root: !tenancy.order.is_untrusted(),
        };
        let filter = PacketFilter::new(address, &reach);
        filter.install(self.network_namespace()?).await.map_err(VmError::Unfiltered)
    }

    fn network_namespace(&self) -> Result<File, VmError> {
        let qemu = self.record.confinement.qemu;
        qemu.and_then(|qemu| qemu.network_namespace().ok()).ok_or(VmError::Stopped)
    }

    /// Lets the guest reach the machines that an order names, before it has the order.
    pub(super) async fn open_network_for(
        &mut self,
        order: &mut NodeOrder,
        tenancy: &Tenancy,
    ) -> Result<(), VmError> {
        let named: Vec<_> = match (order, self.record.confinement.router) {
            (NodeOrder::Launch(launch), Some(router)) => {
                launch.entrance = Some((Ipv4Addr::LOCALHOST, router.ports.entrance).into());
                return Ok(self.write_router_settings(tenancy, Some(launch))?);
            }
            (NodeOrder::Launch(launch), None) => launch.peers.iter().map(|it| it.address).collect(),
            (NodeOrder::Join(enrolment), _) => enrolment.hosts.iter().map(|(_, it)| *it).collect(),
            _ => return Ok(()),
        };
        let Some(own) = self.record.address else { return Ok(()) };
        let peers = &mut self.record.confinement.peers;
        let known = peers.len();
        peers.extend(ipv4(named).filter(|address| *address != own));
        if peers.len() > known {
            self.filter_network(own, tenancy).await?;
            self.instance.dir.store(&self.record)?;
        }
        Ok(())
    }
}

/// Guests have only IPv4 addresses.
fn ipv4(addresses: Vec<IpAddr>) -> impl Iterator<Item = Ipv4Addr> {
    addresses.into_iter().filter_map(|address| match address.to_canonical() {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    })
}
