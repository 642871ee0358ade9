//! `topcluster sandbox`: a real site on one machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use topcluster_model::SchedulerKind;
use topcluster_sandbox::{self as sandbox, Change, HostSpec, Options, Override, SandboxError};

use crate::choices::one_of;

#[derive(clap::Subcommand)]
pub(crate) enum SandboxCommand {
    /// Start a sandbox, or resume one that was taken down
    Up {
        /// Where the sandbox keeps its configuration, state and logs
        #[arg(long)]
        dir: PathBuf,
        /// How many hosts it has [default: one per --host-spec, else as before, else 2]
        #[arg(long, value_name = "N")]
        #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(sandbox::MAX_HOSTS)))]
        hosts: Option<u8>,
        /// Describe the next host, as in os=debian-13,cores=4,memory_mib=8192,preinstalled=app/1.0
        #[arg(long = "host-spec", value_name = "SPEC")]
        host_specs: Vec<HostSpec>,
        /// Override a key of the master's configuration, as in pool.max_vms=1
        #[arg(long = "set", value_name = "KEY=VALUE")]
        overrides: Vec<Override>,
        /// Start only the scheduler and libvirt
        #[arg(long)]
        bare: bool,
        /// Add slurmdbd with enforced limits, cgroups and Slurm's default delays [default: as before]
        #[arg(long)]
        realistic: bool,
        /// Give guests no bridge, so that each job has a private network [default: as before]
        #[arg(long)]
        no_bridge: bool,
        /// Add the node `standby`, with a second master [default: as before]
        #[arg(long)]
        standby: bool,
        /// Give each node an images directory of its own, so that hosts copy images [default: as before]
        #[arg(long)]
        no_shared_images: bool,
        /// For pbs, OpenPBS must be in $TOPCLUSTER_OPENPBS or /opt/pbs [default: as before, else slurm]
        #[arg(long, value_parser = one_of(&[SchedulerKind::Slurm, SchedulerKind::Pbs]))]
        scheduler: Option<SchedulerKind>,
    },
    /// Stop every process of a sandbox, and keep its state
    Down {
        /// The sandbox's directory
        #[arg(long)]
        dir: PathBuf,
    },
    /// Run a command in a sandbox
    Exec {
        /// The sandbox's directory
        #[arg(long)]
        dir: PathBuf,
        /// Run it as alice, bob or root
        #[arg(long, value_name = "NAME", default_value = "alice")]
        user: String,
        /// Run it on this host instead of the front node
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    Supervise {
        #[arg(long)]
        dir: PathBuf,
    },
    #[command(hide = true)]
    CleanUpCgroups {
        #[arg(long)]
        dir: PathBuf,
    },
    #[command(hide = true)]
    Proxy,
    #[command(hide = true)]
    SlowLink { delay_ms: u8 },
}

/// Must be called while the process has one thread.
pub(crate) fn execute(command: SandboxCommand) -> Result<ExitCode, SandboxError> {
    match command {
        SandboxCommand::Up {
            dir,
            hosts,
            host_specs,
            overrides,
            bare,
            realistic,
            no_bridge,
            standby,
            no_shared_images,
            scheduler,
        } => {
            let options = Options {
                hosts,
                host_specs,
                overrides,
                bare,
                realistic,
                no_bridge,
                standby,
                no_shared_images,
                scheduler,
            };
            match sandbox::up(&dir, options, &mut |step| eprintln!("{step}"))? {
                Change::Made => report(&dir, "is up"),
                Change::Unneeded => report(&dir, "is already running; nothing was changed"),
            }
        }
        SandboxCommand::Down { dir } => match sandbox::down(&dir)? {
            Change::Made => report(&dir, "is down"),
            Change::Unneeded => report(&dir, "is not running"),
        },
        SandboxCommand::Exec { dir, user, host, command } => {
            let mut words = command.into_iter();
            let program = words.next().unwrap_or_default();
            let code = sandbox::exec(&dir, &user, host.as_deref(), &program, words.as_slice())?;
            return Ok(code.into());
        }
        SandboxCommand::Supervise { dir } => sandbox::supervise(&dir)?,
        SandboxCommand::CleanUpCgroups { dir } => sandbox::clean_up_cgroups(&dir)?,
        SandboxCommand::SlowLink { delay_ms } => sandbox::serve_slow_link(delay_ms)?,
        SandboxCommand::Proxy => sandbox::serve_proxy()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn report(dir: &Path, state: &str) {
    eprintln!("the sandbox in {} {state}", dir.display());
}
