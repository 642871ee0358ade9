//! `topcluster nodes`.

use topcluster_server::views::HostStatus;

use crate::client::Client;
use crate::error::CliError;
use crate::output::{Format, listed, table, word};

pub(crate) async fn list(client: &Client, format: Format) -> Result<(), CliError> {
    let hosts: Vec<HostStatus> = client.get("/nodes").await?;
    let row = |host: &HostStatus| {
        [
            host.name.clone(),
            word(host.state),
            listed(&host.os),
            format!("{}/{}", host.held_cores, host.cores),
            host.memory_mib.to_string(),
            format!("{}/{}", host.running_vms, host.pooled_vms),
            listed(&host.accelerator),
            listed(host.images.iter().map(|image| format!("{} ({})", image.name, image.mode))),
            listed(&host.applications),
        ]
    };
    let header = [
        "HOST",
        "STATE",
        "SYSTEM",
        "HELD/CORES",
        "MiB",
        "VMS BUSY/POOLED",
        "ACCEL",
        "IMAGES",
        "APPLICATIONS",
    ];
    Ok(format.print(&hosts, |hosts| table(header, hosts.iter().map(row)))?)
}
