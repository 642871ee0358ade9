//! One keeper's process, from its start to the end of its process group.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use tokio::process::Command;
use tokio::sync::Notify;
use topcluster_model::JobEnd;
use topcluster_protocol::node::TOKEN_VARIABLE;

use crate::error::{Result, refused};
use crate::owner::{JOB_PATH, Owner};
use crate::scheduler::PlaceholderRequest;

/// The time between SIGTERM and SIGKILL, which is Slurm's default.
const KILL_WAIT: Duration = Duration::from_secs(30);

pub(super) async fn command(request: &PlaceholderRequest) -> Result<Command> {
    let (program, arguments) =
        request.keeper.program.split_first().ok_or_else(|| refused("the keeper has no program"))?;
    // A user whom NSS does not know, as in many containers, goes by number.
    let mut command = if request.owner == geteuid().to_string() {
        Command::new(program)
    } else {
        as_owner(&Owner::look_up(&request.owner).await?, program)?
    };
    command
        .args(arguments)
        .args(["keep", "--socket"])
        .arg(&request.keeper.socket)
        .args(["--attempt", &request.attempt.to_string(), "--position", "0", "--hosts", "1"])
        .args(["--cores", &request.shape.total_cores().to_string()])
        .args([&format!("--kill-wait={}", KILL_WAIT.as_secs()), "--propagate=ALL"])
        .env(TOKEN_VARIABLE, &request.keeper.token)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .process_group(0);
    Ok(command)
}

fn as_owner(owner: &Owner, program: &str) -> Result<Command> {
    let mut command = owner.command(program);
    if owner.uid != geteuid() {
        // Through sudo, the master could start the keeper but not kill it.
        if !geteuid().is_root() {
            let name = &owner.name;
            return Err(refused(format!("only root's local scheduler can run jobs for {name}")));
        }
        command.env_clear().envs(owner.variables()).env("PATH", JOB_PATH).current_dir("/");
    }
    Ok(command)
}

pub(super) async fn run(
    mut command: Command,
    wall_time: Option<Duration>,
    cancelled: &Notify,
) -> JobEnd {
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            tracing::error!("cannot start {}: {error}", command.as_std().get_program().display());
            return JobEnd::Exited;
        }
    };
    let group = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
    // Signalling fails only when the group is empty.
    let signal = |signal| group.map(|group| killpg(group, signal));
    let end = tokio::select! {
        _ = child.wait() => JobEnd::Exited,
        () = cancelled.notified() => JobEnd::Cancelled,
        () = tokio::time::sleep(wall_time.unwrap_or(Duration::MAX)) => JobEnd::TimedOut,
    };
    if end != JobEnd::Exited {
        signal(Signal::SIGTERM);
        let _ = tokio::time::timeout(KILL_WAIT, child.wait()).await;
    }
    signal(Signal::SIGKILL);
    let _ = child.wait().await;
    end
}
