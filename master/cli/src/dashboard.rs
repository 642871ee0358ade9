//! `topcluster dashboard`.

use serde::Serialize;
use topcluster_api::Tunnel;

use crate::client::{Body, Client};
use crate::error::Result;
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Dashboard {
    /// The tunnel's port on the machine with the browser
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

#[derive(Serialize)]
struct Instructions {
    url: String,
    #[serde(flatten)]
    tunnel: Tunnel,
}

impl Dashboard {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let (tunnel, port): (Tunnel, _) = (client.post("/tunnel", Body::none()).await?, self.port);
        // A browser sends a name's cookies to all its ports, so the name is one that nobody guesses.
        let url = format!("http://{}.localhost:{port}/", tunnel.token.token.id);
        Ok(format.print(&Instructions { url, tunnel }, |Instructions { url, tunnel }| {
            let Tunnel { host, socket, token } = tunnel;
            let (user, until) =
                (&token.token.user, humantime::format_rfc3339_seconds(token.token.expires));
            format!(
                "On the machine with your browser, run\n  ssh -N -L {port}:{socket} {user}@{host}\n\
                 Open\n  {url}\nand sign in, until {until}, with\n  {}",
                token.secret
            )
        })?)
    }
}
