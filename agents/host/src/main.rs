//! The host agent: the relay, with VMs through libvirt.

mod accelerator;
mod addresses;
mod agent_disk;
mod bridge;
mod checkpoints;
mod clean_states;
mod config;
mod doctor;
mod durable;
mod file_server;
mod files;
mod hardware;
mod huge_pages;
mod hypervisor;
mod images;
mod kept_images;
mod libvirt;
mod name_service;
mod own_images;
mod packet_filter;
mod probe_command;
mod process;
mod reload;
mod router;
mod shared_directories;
mod site_images;
mod startup;
mod tc;
mod topology;
mod vm;
mod worker;

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use topcluster_machine::{FileError, OnFile};
use topcluster_protocol::tls::{Credential, CredentialError};
use topcluster_relay::{RelayError, Settings, Uplink};

use config::{Config, ConfigError};
use reload::Reloader;

/// Runs TopCluster's jobs on this host, on bare metal and in VMs.
#[derive(Parser)]
#[command(name = "topcluster-host", version)]
struct Arguments {
    /// The host's configuration, in TOML
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Only boot the image in this directory until its agent answers
    #[arg(long, value_name = "DIR")]
    probe: Option<PathBuf>,
    /// Check this host and say how to fix what is wrong, instead of serving
    #[arg(long)]
    doctor: bool,
}

#[derive(Debug, thiserror::Error)]
enum AgentError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error("another host agent is using {}", .0.display())]
    AlreadyRunning(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Relay(#[from] RelayError),
    #[error(transparent)]
    Probe(#[from] probe_command::ProbeError),
    #[error("cannot start: {0}")]
    Runtime(#[from] io::Error),
}

fn main() -> ExitCode {
    match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
        Some(own_images::WORKER_COMMAND) => return worker::run(own_images::work),
        Some(checkpoints::WORKER_COMMAND) => return worker::run(checkpoints::work),
        _ => {}
    }
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    dispatch(&arguments).unwrap_or_else(|error| {
        eprintln!("topcluster-host: {error}");
        let is_bad_input = matches!(error, AgentError::Config(_) | AgentError::Credential(_));
        ExitCode::from(if is_bad_input { 2 } else { 1 })
    })
}

fn dispatch(arguments: &Arguments) -> Result<ExitCode, AgentError> {
    let config = Config::load(&arguments.config)?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    if let Some(image) = &arguments.probe {
        println!("{}", runtime.block_on(probe_command::run(config, &std::path::absolute(image)?))?);
    } else if arguments.doctor {
        let report = runtime.block_on(doctor::examine(&config));
        io::Write::write_all(&mut io::stdout(), format!("{report}\n").as_bytes())?;
        return Ok(report.exit_code());
    } else {
        run(config, &arguments.config, runtime)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn run(config: Config, path: &Path, runtime: tokio::runtime::Runtime) -> Result<(), AgentError> {
    let credential = Credential::load(&config.credential)?;
    let _lock = claim(&config.state_dir)?;
    let result = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = serve(config, path, credential) => result,
            _ = terminate.recv() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
        }
    });
    // A call into libvirt may hang, and the next agent finishes what it began.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

async fn serve(config: Config, path: &Path, credential: Credential) -> Result<(), AgentError> {
    let hang_ups = signal(SignalKind::hangup())?;
    let preinstalled = watch::Sender::new(config.preinstalled());
    let settings = Settings { preinstalled: preinstalled.subscribe(), ..config.relay_settings() };
    let (machines, hypervisor) = match config.vms {
        Some(vms) => Some(startup::start(vms, &settings, config.node_agent, &credential).await?),
        None => None,
    }
    .unzip();
    let masters = watch::Sender::new(config.masters);
    let uplink = Uplink::Tls { masters: masters.subscribe(), credential };
    let (path, given) = (path.into(), config.given);
    tokio::spawn(Reloader { path, given, masters, preinstalled, hypervisor }.follow(hang_ups));
    Ok(topcluster_relay::serve(settings, uplink, machines).await?)
}

/// Two agents with one state directory would collect each other's VMs.
fn claim(state_dir: &Path) -> Result<File, AgentError> {
    if !state_dir.exists() {
        files::make_passable_dir(state_dir)?;
    }
    let path = state_dir.join("lock");
    let lock = files::private_file().open(&path).on("create", &path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Err(AgentError::AlreadyRunning(state_dir.into())),
        result => Ok(result.on("lock", &path).and(Ok(lock))?),
    }
}
