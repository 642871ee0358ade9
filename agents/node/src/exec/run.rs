//! The ways into `exec`, and its end.

use std::convert::Infallible;
use std::io::{IsTerminal, stderr, stdin, stdout};
use std::os::unix::process::CommandExt;
use std::process::Command;

use topcluster_model::Exit;
use topcluster_protocol::adoption::{Answer, Request};

use super::error::ExecError;
use super::job::Job;
use super::options::{Exec, ask_for_nothing};
use super::{command, nodes};
use crate::error::{Cannot, Doing, tell};
use crate::own_command::OwnCommand;
use crate::relayed_signals::end_like;
use crate::visit::Entrance;

pub(crate) async fn exec(options: Exec, agent: OwnCommand) -> Result<u8, Infallible> {
    let Some(mut job) = Job::around(&options.words) else { return Ok(fail(&ExecError::NoJob)) };
    Ok(match run(options, &mut job, &agent).await {
        Ok(exit) => end_like(exit),
        Err(error) => {
            let code = fail(&error);
            if error.is_sites_fault() && job.requeue(matches!(error, ExecError::TimedOut { .. })) {
                tell("the job is requeued");
            }
            code
        }
    })
}

fn fail(error: &ExecError) -> u8 {
    tell(error);
    error.exit_code()
}

async fn run(options: Exec, job: &mut Job, agent: &OwnCommand) -> Result<Exit, ExecError> {
    if job.is_elsewhere() && options.resumable()?.is_none() {
        return Err(go_to_first_host(&options, agent).into());
    }
    let options = options.with_first_line()?.completed()?;
    if options.resumable()?.is_some_and(|asked| !job.make_resumable(asked)) {
        return Err(ExecError::NoScript);
    }
    let (mut stay, entrance) = nodes::obtain(&options, job, agent).await?;
    let exit = match &entrance {
        Entrance::Host(additions) => command::on_host(&options, job, additions, &stay).await?,
        Entrance::Guest(guest) => command::in_guest(&options, job, guest, &mut stay).await?,
    };
    match (stay.end(exit, &options, job).await, entrance) {
        // Releasing a VM ends what runs in it, so the exit is not the script's own.
        (Some(failure), Entrance::Guest(_)) => Err(failure.into()),
        _ => {
            job.forbid_requeue();
            Ok(exit)
        }
    }
}

fn go_to_first_host(options: &Exec, agent: &OwnCommand) -> Cannot {
    let mut srun = Command::new("srun");
    srun.args(["--job-name=exec", "--overlap", "--whole", "--export=ALL", "--mpi=none"]);
    srun.args(["--nodes=1", "--ntasks=1", "--relative=0"]);
    srun.args((stdin().is_terminal() && stdout().is_terminal()).then_some("--pty"));
    ask_for_nothing(&mut srun);
    srun.args(&agent.0).args(["exec", "--host-socket"]).arg(&options.host_socket);
    srun.arg(format!("--wait={}s", options.wait.as_secs())).args(options.repeated());
    let Err(error) =
        Err::<Infallible, _>(srun.arg("--").args(&options.words).exec()).doing("run srun");
    error
}

/// Says whether the site has the software. Only a refusal counts, so that a job is accepted while
/// the master is away.
pub(crate) async fn check(options: Exec) -> Result<u8, Infallible> {
    // Some tools look for the job's id in all that sbatch prints. The job's output has the warnings too.
    let wants_warnings = stderr().is_terminal();
    let request = Request { job: None, software: options.software(), wants_warnings };
    Ok(match nodes::ask_agent(&options.host_socket, request).await {
        Some(Answer::Refused(reason)) => fail(&ExecError::Refused(reason)),
        Some(Answer::Warned(warnings)) => {
            nodes::pass_on(&warnings);
            0
        }
        _ => 0,
    })
}
