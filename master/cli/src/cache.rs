//! `topcluster cache`.

use std::process::ExitCode;
use std::time::Duration;

use reqwest::Method;
use topcluster_api::{Accepted, CacheEntry, CachedApp, Preparation};
use topcluster_model::NodeKind;

use crate::client::{Body, Client, escaped};
use crate::error::Result;
use crate::jobs;
use crate::output::{Format, listed, table, warn, word};

#[derive(clap::Subcommand, Default)]
pub(crate) enum CacheCommand {
    /// List the VMs with their values (the default)
    #[default]
    List,
    /// Add a VM that anyone's next job can use, through a low-priority job
    Warm {
        /// Install this application in it, as NAME or NAME/VERSION
        #[arg(long = "app", value_name = "APPLICATION")]
        application: Option<String>,
        #[command(flatten)]
        node: PreparedNode,
    },
    /// Keep a VM whatever its value and age
    Pin { name: String },
    /// Let a pinned VM be evicted again
    Unpin { name: String },
    /// Destroy an idle VM
    Evict { name: String },
}

/// The node that a preparing job asks for.
#[derive(clap::Args)]
pub(crate) struct PreparedNode {
    /// The operating system, such as debian-13 [default: the host's]
    #[arg(long)]
    os: Option<String>,
    /// The host [default: the scheduler's choice]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Matters only beyond 8 cores, or for an image that cannot be resized
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    #[arg(long, value_name = "MIB")]
    memory: Option<u64>,
    /// Wait until it is done
    #[arg(long)]
    wait: bool,
}

impl PreparedNode {
    pub(crate) async fn prepare(
        self,
        client: &Client,
        application: Option<String>,
        kind: Option<NodeKind>,
        format: Format,
    ) -> Result<ExitCode> {
        let Self { os, host, cores, memory, wait } = self;
        let preparation = Preparation { os, application, kind, host, cores, memory_mib: memory };
        let accepted: Accepted = client.post("/preparations", Body::json(&preparation)?).await?;
        warn(accepted.warnings.iter().map(|it| &it.message));
        jobs::report(client, &accepted, wait, format).await
    }
}

impl CacheCommand {
    pub(crate) async fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
        let (method, name, part, done) = match self {
            Self::List => return list(client, format).await.map(|()| ExitCode::SUCCESS),
            Self::Warm { application, node } => {
                return node.prepare(client, application, Some(NodeKind::Virtual), format).await;
            }
            Self::Pin { name } => (Method::PUT, name, "/pin", "Pinned"),
            Self::Unpin { name } => (Method::DELETE, name, "/pin", "Unpinned"),
            Self::Evict { name } => (Method::DELETE, name, "", "Evicted"),
        };
        client.send(method, &format!("/cache/{}{part}", escaped(&name)), Body::none()).await?;
        format.done(format_args!("{done} {name}"))?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let entries: Vec<CacheEntry> = client.get("/cache").await?;
    let header =
        ["VM", "HOST", "IMAGE", "SIZE", "DISK MiB", "STATE", "OWNER", "IDLE", "VALUE", "PARTS (s)"];
    Ok(format.print(&entries, |entries| table(header, entries.iter().map(row)))?)
}

fn row(entry: &CacheEntry) -> [String; 10] {
    let app = |app: &CachedApp| {
        let CachedApp { application, deploy_seconds, probability, replicas, value } = app;
        format!("{application} {value:.2} = {deploy_seconds:.1} x {probability:.2} / {replicas}")
    };
    let boot = (entry.boot_value > 0.0).then(|| format!("boot {:.2}", entry.boot_value));
    [
        entry.name.clone(),
        entry.host.clone(),
        entry.image.clone(),
        format!("{}c {}MiB", entry.cores, entry.memory_mib),
        entry.disk_mib.to_string(),
        word(entry.state) + if entry.pinned { ", pinned" } else { "" },
        listed(&entry.owner),
        humantime::format_duration(Duration::from_secs(entry.idle_seconds as u64)).to_string(),
        format!("{:.2}", entry.value),
        listed(boot.into_iter().chain(entry.applications.iter().map(app))),
    ]
}
