//! Makes a guest's `srun` wait in the guest while its job has no core for it.
//!
//! Scripts often start hundreds of steps at once and let Slurm queue them. Each would be a process
//! on the host, where the VM leaves only a little of the job's memory.

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use crate::steps::Environment;
use crate::visit;

const SOCKET: &str = "topcluster-turns";
/// These wait at Slurm, so that a core is never idle between two steps.
const SPARE_TURNS: usize = 2;
/// The starts of the options with which a step does not wait for this job's cores.
const WITHOUT_WAITING: [&str; 4] = ["--overl", "--jobid", "--imm", "-I"];

/// Gives out turns in the order of asking, for a job with this many cores.
pub(crate) fn serve(cores: usize) -> io::Result<impl Future<Output = ()>> {
    let (listener, turns) = (visit::listen(SOCKET)?, Arc::new(Semaphore::new(cores + SPARE_TURNS)));
    Ok(async move {
        while let Ok(turn) = turns.clone().acquire_owned().await {
            let mut step = visit::accept(&listener).await;
            tokio::spawn(async move {
                let _ = step.write_u8(0).await.and(step.read_u8().await);
                drop(turn);
            });
        }
    })
}

/// The turn lasts as long as the connection. `options` begin with the command's name.
pub(super) async fn wait(
    options: &[OsString],
    environment: &Environment,
) -> io::Result<Option<UnixStream>> {
    let has =
        |start: &str| options.iter().any(|it| it.as_encoded_bytes().starts_with(start.as_bytes()));
    let overlaps = environment.contains_key(OsStr::new("SLURM_OVERLAP"));
    if options[0] != "srun" || overlaps || WITHOUT_WAITING.into_iter().any(has) {
        return Ok(None);
    }
    let mut turn = visit::connect(SOCKET)?;
    turn.read_u8().await.and(Ok(Some(turn)))
}
