//! The port on which hosts and the standby call, under the agents' credential.

use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::timeout;
use topcluster_protocol::next_connection;
use topcluster_protocol::tls::{Credential, is_of_standby, key_of};
use tracing::warn;

use crate::keys_in_use::STANDBY;
use crate::master::Master;
use crate::{api, hosts, standby};

const HANDSHAKE_TIME: Duration = Duration::from_secs(15);

pub(crate) async fn accept(master: Master, listener: TcpListener, credential: Credential) {
    let routes = api::routes(master.clone());
    loop {
        let (stream, peer) = next_connection(|| listener.accept()).await;
        let (master, routes, credential) = (master.clone(), routes.clone(), credential.clone());
        tokio::spawn(async move {
            let stream = match timeout(HANDSHAKE_TIME, credential.accept(stream)).await {
                Ok(Ok(stream)) => stream,
                Ok(Err(error)) => return warn!(%peer, "not one of our agents: {error}"),
                Err(_) => return warn!(%peer, "the TLS handshake timed out"),
            };
            let key = key_of(stream.get_ref().1);
            if master.keys_in_use.is_retired(&key) {
                return warn!(%peer, "refused: key {key} of the credential is retired");
            }
            if is_of_standby(stream.get_ref().1) {
                master.keys_in_use.note(STANDBY, &key);
                return tokio::select! {
                    _ = standby::answer(&master, routes, stream) => {}
                    () = credential.outdates(&key) => {}
                };
            }
            hosts::serve(master, stream, Some((credential, key))).await;
        });
    }
}
