//! The `topcluster` command: argument parsing and printing.

mod addl;
mod apps;
mod audit;
mod backup;
mod bench;
mod cache;
mod cancel;
mod check;
mod checkpoint;
mod choices;
mod client;
mod command_line;
mod credential;
mod dashboard;
mod doctor;
mod error;
mod exec;
mod files;
mod follow;
mod groups;
mod image;
mod input;
mod job_file;
mod jobs;
mod list;
mod manual;
mod masters;
mod nodes;
mod output;
mod own_image;
mod pages;
mod place;
mod predict;
mod remote;
mod replay;
mod rerun;
mod run;
mod sandbox;
mod service;
mod shell;
mod signals;
mod site_images;
mod submit;
mod terminal;
mod token;
mod usage;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use topcluster_api::JobRef;
use topcluster_server::Config;

use client::{Client, Destination};
use error::Result;
use output::Format;

/// The C library's allocator would take a quarter of a busy master's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs jobs that need an operating system or an application that a cluster's nodes lack
#[derive(Parser)]
#[command(name = "topcluster", version)]
struct Arguments {
    /// Print one JSON value on standard output
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    destination: Destination,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job on this machine, with no daemon or root
    Run(run::Run),
    /// Read a job without running it
    Check(check::Check),
    /// Inside a Slurm or PBS job, run a command on the node that has this system and these applications
    Exec(topcluster_node::Exec),
    #[command(flatten)]
    Site(SiteCommand),
    /// Try an application template without a cluster
    #[command(subcommand)]
    Addl(addl::AddlCommand),
    /// Replay a workload log on a simulated site, or on the real one
    Replay(Box<replay::Replay>),
    /// Group nodes by the latencies between them
    Groups(groups::Groups),
    /// Choose nodes that lie close together
    Place(place::Place),
    /// Size a parallel job by simulating its model
    Predict(predict::Predict),
    /// Plan and run services that stay up while nodes fail
    #[command(subcommand)]
    Service(service::ServiceCommand),
    /// Run the master; with --json, its log is a line of JSON for each event
    Serve {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Check the master's machine, its scheduler and its hosts, and say how to fix what is wrong
    Doctor(doctor::Doctor),
    /// Compare a VM with bare metal on one of the site's hosts: start, CPU, memory, files and network
    Bench(bench::Bench),
    /// Fill a stopped master's state directory from a backup
    Restore(backup::Restore),
    /// Build, import, list, roll back or remove guest images
    #[command(subcommand)]
    Image(image::ImageCommand),
    /// A real site on one machine
    #[command(subcommand)]
    Sandbox(sandbox::SandboxCommand),
    /// Write man pages and shell completions under a directory like /usr/share
    #[command(hide = true)]
    Manual { share: PathBuf },
    /// The node agent, for `run`
    #[command(hide = true, disable_help_flag = true)]
    Node {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

/// The commands that talk to a master.
#[derive(Subcommand)]
enum SiteCommand {
    /// Submit a job to the site
    Submit(submit::Submit),
    /// Open a shell on the nodes that a job would get
    Shell(shell::Shell),
    /// Show a job's state, nodes and times
    Status { id: JobRef },
    /// List your jobs, or as an admin everybody's
    Jobs(list::List),
    /// Print a job's output
    Logs(jobs::Logs),
    /// Get the files that the master keeps of a job
    Fetch(files::Fetch),
    /// Cancel jobs, and wait until their nodes are released
    Cancel(cancel::Cancel),
    /// Wait until jobs have ended, and exit with the first exit code that is not 0
    Wait {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<JobRef>,
    },
    /// Keep a queued job from starting
    Hold { id: JobRef },
    /// Let a held job start
    Release { id: JobRef },
    /// Save a resumable job and give back its nodes, until it is resumed
    Checkpoint { id: JobRef },
    /// Let a checkpointed job go on
    Resume(checkpoint::Resume),
    /// Run a failed job again, or the failed members of a sweep, and then the jobs that waited for it
    Rerun(rerun::Rerun),
    /// Say why a job waits, and why it ran where it did
    Explain(jobs::Explain),
    /// List the site's hosts, or keep jobs off them
    Nodes {
        #[command(subcommand)]
        command: Option<nodes::NodesCommand>,
    },
    /// List or manage the pool of warm VMs
    Cache {
        #[command(subcommand)]
        command: Option<cache::CacheCommand>,
    },
    /// As an admin, open root's shell in a VM that serves a job
    Enter { vm: String },
    /// Print the way to the dashboard through ssh, with a token for it
    Dashboard(dashboard::Dashboard),
    /// Report what ran on bare metal and in VMs, and what the pool saved
    Usage(usage::Report),
    /// Save the running master's state to a file
    Backup(backup::Backup),
    /// Show the active master and its standby
    Masters,
    /// Have the master read its configuration again
    Reload,
    /// Show or replace the credential that the master and its hosts share
    Credential {
        #[command(subcommand)]
        command: Option<credential::CredentialCommand>,
    },
    /// List what admins have done
    Audit(audit::Audit),
    /// Manage the tokens with which users reach the master over the network
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// List or manage the site's applications
    Apps {
        #[command(subcommand)]
        command: Option<apps::AppsCommand>,
    },
}

fn main() -> ExitCode {
    execute(command_line::parse()).unwrap_or_else(|error| {
        if !error.is_closed_pipe() {
            output::note(format_args!("error: {error}"));
        }
        error.exit_code().into()
    })
}

fn execute(Arguments { json, destination, command }: Arguments) -> Result<ExitCode> {
    let format = if json { Format::Json } else { Format::Text };
    let threads = || tokio::runtime::Builder::new_multi_thread().enable_all().build();
    match command {
        Command::Run(run) => return threads()?.block_on(run.execute(format)),
        Command::Check(check) => check::execute(&check, format)?,
        Command::Exec(options) => return exec::execute(options, destination),
        Command::Site(command) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            return runtime.block_on(command.execute(&destination.client()?, format));
        }
        Command::Addl(command) => command.execute(format)?,
        Command::Groups(groups) => groups.execute(&destination.client()?, format)?,
        Command::Replay(replay) => replay.execute(&destination.client()?, format)?,
        Command::Place(place) => place.execute(format)?,
        Command::Predict(predict) => return predict.execute(format),
        Command::Service(command) => return command.execute(&destination.client()?, format),
        Command::Serve { config } => {
            let config = Config::load(&config)?;
            let log = tracing_subscriber::fmt()
                .with_writer(|| topcluster_server::LogWriter)
                .with_target(false);
            if json {
                log.json().flatten_event(true).init()
            } else {
                log.init()
            }
            let runtime = threads()?;
            let end = runtime.block_on(topcluster_server::serve(config));
            // A download in progress must not hold up the exit.
            runtime.shutdown_background();
            end?;
        }
        Command::Doctor(doctor) => return threads()?.block_on(doctor.execute(format)),
        Command::Bench(bench) => bench.execute(destination, format)?,
        Command::Restore(restore) => restore.execute(format)?,
        Command::Image(command) => image::execute(command, destination, format)?,
        Command::Sandbox(command) => return Ok(sandbox::execute(command)?),
        Command::Manual { share } => manual::write(Arguments::command(), &share)?,
        Command::Node { arguments } => {
            return Ok(topcluster_node::main(arguments, run::node_agent()?.map(Into::into).into()));
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl SiteCommand {
    async fn execute(self, client: &Client, format: Format) -> Result<ExitCode> {
        match self {
            Self::Submit(submit) => return submit.execute(client, format).await,
            Self::Shell(shell) => return shell.execute(client).await,
            Self::Fetch(fetch) => fetch.execute(client, format).await?,
            Self::Status { id } => jobs::status(client, &id, format).await?,
            Self::Jobs(list) => list.execute(client, format).await?,
            Self::Logs(logs) => logs.execute(client, format).await?,
            Self::Cancel(cancel) => cancel.execute(client, format).await?,
            Self::Explain(explain) => explain.execute(client, format).await?,
            Self::Wait { ids } => return jobs::wait(client, &ids, format).await,
            Self::Hold { id } => jobs::set_held(client, &id, true, format).await?,
            Self::Release { id } => jobs::set_held(client, &id, false, format).await?,
            Self::Checkpoint { id } => return checkpoint::save(client, &id, format).await,
            Self::Resume(resume) => resume.execute(client, format).await?,
            Self::Rerun(rerun) => return rerun.execute(client, format).await,
            Self::Nodes { command } => command.unwrap_or_default().execute(client, format).await?,
            Self::Backup(backup) => backup.execute(client, format).await?,
            Self::Dashboard(dashboard) => dashboard.execute(client, format).await?,
            Self::Usage(report) => report.execute(client, format).await?,
            Self::Enter { vm } => shell::enter(client, &vm).await?,
            Self::Masters => masters::show(client, format).await?,
            Self::Reload => masters::reload(client, format).await?,
            Self::Credential { command } => {
                command.unwrap_or_default().execute(client, format).await?
            }
            Self::Audit(audit) => audit.execute(client, format).await?,
            Self::Token(command) => command.execute(client, format).await?,
            Self::Cache { command } => {
                return command.unwrap_or_default().execute(client, format).await;
            }
            Self::Apps { command } => {
                return command.unwrap_or_default().execute(client, format).await;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
