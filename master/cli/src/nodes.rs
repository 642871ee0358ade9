//! `topcluster nodes`.

use topcluster_api::{Drain, HostStatus};

use crate::client::{Body, Client, escaped};
use crate::error::Result;
use crate::output::{Format, listed, printable, table, word};

#[derive(clap::Subcommand, Default)]
pub(crate) enum NodesCommand {
    /// List the hosts and what they offer
    #[default]
    List,
    /// Give a host no new jobs
    Drain {
        host: String,
        /// Shown by `nodes`
        #[arg(long, default_value = "drained by an admin")]
        reason: String,
        /// Save its resumable jobs, so that they go on elsewhere
        #[arg(long = "move")]
        moves_jobs: bool,
    },
    /// Use a host again, with whatever was set aside there for failing
    Resume { host: String },
    /// Start no job anywhere; those that run carry on
    Pause,
    /// Start jobs again
    Unpause,
}

impl NodesCommand {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let of = |host: &str| format!("/nodes/{}/drain", escaped(host));
        let result = match self {
            Self::List => return list(client, format).await,
            Self::Drain { host, reason, moves_jobs } => {
                client.put(&of(&host), Body::json(&Drain { reason, moves_jobs })?).await?;
                let moving =
                    if moves_jobs { ", and its resumable jobs are being moved" } else { "" };
                format!("{host} gets no new jobs{moving}")
            }
            Self::Resume { host } => {
                client.delete(&of(&host)).await?;
                let hosts: Vec<HostStatus> = client.get("/nodes").await?;
                match hosts
                    .into_iter()
                    .find(|it| it.name == host)
                    .and_then(|it| it.scheduler_reason)
                {
                    Some(reason) => format!(
                        "{host} is resumed here, but the scheduler has it as {}",
                        printable(&reason)
                    ),
                    None => format!("{host} is in use"),
                }
            }
            Self::Pause => {
                client.put("/pause", Body::none()).await?;
                "No job will start".into()
            }
            Self::Unpause => {
                client.delete("/pause").await?;
                "Jobs start again".into()
            }
        };
        Ok(format.done(result)?)
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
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
    let remark =
        |host: &HostStatus| Some(format!("\n{}: {}", host.name, printable(host.reason.as_ref()?)));
    let remarks: String = hosts.iter().filter_map(remark).collect();
    Ok(format.print(&hosts, |hosts| table(header, hosts.iter().map(row)) + &remarks)?)
}
