//! The `topcluster` command.

mod sandbox;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version)]
enum Command {
    /// A real site on one machine
    #[command(subcommand)]
    Sandbox(sandbox::SandboxCommand),
}

fn main() -> ExitCode {
    let Command::Sandbox(command) = Command::parse();
    sandbox::execute(command).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        error.exit_code().into()
    })
}
