//! `topcluster bench`: runs the same jobs on one host's bare metal and in VMs, in turns.

mod peer;
mod report;

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use topcluster_api::{Accepted, HostState, HostStatus, JobState, JobStatus};
use topcluster_model::{NodeKind, Stream};
use topcluster_server::Config;

use self::report::{Report, Sample};
use crate::client::{Body, Client, Destination};
use crate::error::Result;
use crate::follow;
use crate::output::{Format, printable, progress_bar};
use crate::signals::stop_requested;
use crate::submit::Terms;

const MASTER_CONFIG: &str = "/etc/topcluster/master.toml";
/// The node agent starts every payload, on a host and in a guest alike.
const MEASURE: &str = r#"exec "/proc/$PPID/exe" measure "$@""#;
const MEMORY_MIB: u64 = 512;
/// The number of measures, with room to spare.
const TIMES_PER_JOB: u32 = 12;

#[derive(clap::Args)]
pub(crate) struct Bench {
    /// The host [default: the one with the most free cores]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The VMs' system [default: the host's own, or else its first image's]
    #[arg(long)]
    os: Option<String>,
    /// The cores of each job
    #[arg(long, value_name = "N", default_value = "1")]
    cores: NonZeroU32,
    /// How many jobs each side runs
    #[arg(long, value_name = "N", default_value = "3")]
    samples: NonZeroU32,
    /// How long each measure takes in each job
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// A shared directory in which the jobs write up to 1 GiB [default: the user's home]
    #[arg(long)]
    directory: Option<PathBuf>,
    /// The address at which the host reaches this machine [default: the one that faces it]
    #[arg(long)]
    address: Option<IpAddr>,
    /// The partition or queue
    #[arg(long, value_name = "NAME", alias = "partition")]
    queue: Option<String>,
    /// The account that the scheduler bills
    #[arg(long, value_name = "NAME", alias = "account")]
    project: Option<String>,
    /// For root: the user who owns the jobs [default: the master's service_account]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BenchError {
    #[error("a site runs no jobs as root; name an ordinary user with --user")]
    Root,
    #[error(transparent)]
    Account(#[from] topcluster_machine::AccountError),
    #[error("cannot act as {0}: {1}")]
    Switch(String, nix::Error),
    #[error("no host{0} is up and has an image{1}")]
    NoHost(String, String),
    #[error("cannot tell which address of this machine faces {0}, so give it with --address: {1}")]
    NoAddress(String, std::io::Error),
    #[error("job {} did not complete: {}", .0.id, printable(&.0.detail))]
    Failed(Box<JobStatus>),
    #[error("job {0} printed no speeds; is its host's TopCluster older than this command?")]
    NoSpeeds(topcluster_model::JobId),
    #[error("interrupted; its job is cancelled")]
    Interrupted,
}

impl Bench {
    /// Call this before there is a second thread.
    pub(crate) fn execute(self, destination: Destination, format: Format) -> Result<()> {
        self.become_owner()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let report = runtime.block_on(self.compare(&destination.client()?))?;
        Ok(format.print(&report, Report::text)?)
    }

    fn become_owner(&self) -> Result<(), BenchError> {
        let of_master =
            || Some(Config::load(Path::new(MASTER_CONFIG)).ok()?.service_account()?.into());
        let name = match self.user.clone() {
            None if !nix::unistd::geteuid().is_root() => return Ok(()),
            named => named.or_else(of_master).ok_or(BenchError::Root)?,
        };
        let account = topcluster_machine::unprivileged_account(&name)?;
        account.assume().map_err(|errno| BenchError::Switch(name, errno))
    }

    async fn compare(&self, client: &Client) -> Result<Report> {
        let (host, os) = self.choose(client.get("/nodes").await?)?;
        let server = peer::listen(&host.name, self.address)?;
        let (mut stop, bar) = (Box::pin(stop_requested()?), progress_bar("jobs run"));
        let turns = [NodeKind::Virtual, NodeKind::Physical].repeat(self.samples.get() as usize);
        bar.set_length(turns.len() as u64 + 1);
        let mut samples = Vec::new();
        // The first VM may have to boot, which later jobs on its host do not.
        for kind in [NodeKind::Virtual].into_iter().chain(turns) {
            let job = self.job(&host.name, (kind == NodeKind::Virtual).then_some(&os), server)?;
            let id = client.post::<Accepted>(&Terms::default().path(), Body::json(&job)?).await?.id;
            let status = tokio::select! {
                status = follow::wait(client, id) => status?,
                () = &mut stop => return Err(client.cancel(id).await.map(|_| BenchError::Interrupted)?.into()),
            };
            if status.state != JobState::Completed {
                return Err(BenchError::Failed(Box::new(status)).into());
            }
            let mut output = Vec::new();
            follow::copy_log(client, id, Stream::Stdout, false, &mut output).await?;
            let speeds = serde_json::from_slice(&output).map_err(|_| BenchError::NoSpeeds(id))?;
            samples.push(Sample { kind, status, speeds });
            bar.inc(1);
        }
        bar.finish_and_clear();
        Ok(Report::of(host, os, self.cores.get(), &samples))
    }

    fn choose(&self, hosts: Vec<HostStatus>) -> Result<(HostStatus, String), BenchError> {
        let with_system = |host: HostStatus| {
            let images = host.images.iter().map(|image| &image.os);
            let allowed = images.filter(|os| self.os.as_ref().is_none_or(|wanted| wanted == *os));
            let os = allowed.min_by_key(|os| Some(*os) != host.os.as_ref())?.clone();
            let is_named = self.host.as_ref().is_none_or(|name| *name == host.name);
            (is_named && host.state == HostState::Up).then_some((host, os))
        };
        let free = |(host, _): &(HostStatus, _)| host.cores.saturating_sub(host.held_cores);
        hosts.into_iter().rev().filter_map(with_system).max_by_key(free).ok_or_else(|| {
            let named = |word, name: &Option<String>| {
                name.as_ref().map(|it| format!(" {word} {}", printable(it))).unwrap_or_default()
            };
            BenchError::NoHost(named("named", &self.host), named("of", &self.os))
        })
    }

    /// With a system, the job runs in a VM.
    fn job(&self, host: &str, os: Option<&String>, server: SocketAddr) -> Result<Value> {
        let options = [
            format!("--time={}", humantime::format_duration(self.time)),
            format!("--threads={}", self.cores),
            format!("--server={server}"),
        ];
        let arguments = ["-c", MEASURE, "sh"].map(String::from).into_iter().chain(options);
        let directory = self.directory.as_ref().map(std::path::absolute).transpose()?;
        let mut job = json!({
            "name": "topcluster-bench",
            "executable": "/bin/sh",
            "arguments": Vec::from_iter(arguments),
            "working_directory": directory.or_else(home),
            "hosts": [host],
            "os": os,
            "node_kind": if os.is_some() { NodeKind::Virtual } else { NodeKind::Physical },
            "nodes": 1,
            "cores_per_node": self.cores,
            "memory_mib": MEMORY_MIB,
            "wall_time_s": self.time.saturating_mul(TIMES_PER_JOB).as_secs().saturating_add(300),
            "queue": self.queue,
            "project": self.project,
        });
        job.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        Ok(job)
    }
}

/// `HOME` may still be root's.
fn home() -> Option<PathBuf> {
    Some(nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??.dir)
}
