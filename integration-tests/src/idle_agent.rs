//! A host agent that says hello and pings, and has no jobs.

use std::net::Ipv4Addr;

use futures_util::{SinkExt, StreamExt};
use topcluster_protocol::host::{HostReport, HostToMaster, MasterToHost, PING_INTERVAL};
use topcluster_protocol::tls::Credential;
use topcluster_protocol::{VERSION, link};

/// Returns when the master hangs up.
pub async fn idle_agent(name: String, master: &str, credential: &Credential) {
    let Ok(stream) = credential.connect(master).await else { return };
    let (mut sink, mut orders) = link::<_, MasterToHost, HostToMaster>(stream).split();
    let mut message = HostToMaster::Hello(Box::new(HostReport {
        protocol: VERSION,
        name,
        address: Ipv4Addr::LOCALHOST.into(),
        os: "debian-12".into(),
        architecture: "x86_64".into(),
        microarchitecture: "idle".into(),
        preinstalled: Vec::new(),
        installed: None,
        accelerator: None,
        images: Vec::new(),
        lacks_bridge: false,
        own_images: Default::default(),
        stock: None,
        hardware: Default::default(),
        kept_images: Vec::new(),
        saves: Vec::new(),
        vms: Vec::new(),
        keepers: Vec::new(),
    }));
    let speak = async {
        while sink.send(std::mem::replace(&mut message, HostToMaster::Ping)).await.is_ok() {
            tokio::time::sleep(PING_INTERVAL).await;
        }
    };
    tokio::select! {
        () = speak => {}
        () = async { while let Some(Ok(_)) = orders.next().await {} } => {}
    }
}
