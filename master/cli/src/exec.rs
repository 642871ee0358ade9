//! `topcluster exec`.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use std::time::Duration;

use topcluster_api::SoftwareCheck;
use topcluster_model::{ImageSource, Software};
use topcluster_node::Exec;

use crate::client::{ClientError, Destination, query};
use crate::error::Result;
use crate::output::note;
use crate::own_image;
use crate::run::node_agent;

/// A submission must not hang on a master that is cut off.
const CHECK_TIME: Duration = Duration::from_secs(5);

pub(crate) fn execute(options: Exec, destination: Destination) -> Result<ExitCode> {
    let (software, is_check) = (options.software(), options.check);
    // A host reaches the master through its agent, and a login node through the API.
    let code = match !is_check || options.host_socket.exists() {
        true => topcluster_node::run_exec(options, node_agent()?.map(Into::into).into()),
        false => check_with_master(&software, destination)?,
    };
    let image = software.image.filter(|_| is_check && code == ExitCode::SUCCESS);
    image.map_or(Ok(code), |image| check_image(&image))
}

/// Prints the image with its tag fixed, for the plug-in to give to the job.
fn check_image(image: &ImageSource) -> Result<ExitCode> {
    own_image::warning(image).into_iter().for_each(remark);
    match own_image::fixed(image) {
        Ok(fixed) => fixed.iter().try_for_each(|fixed| writeln!(stdout(), "{fixed}"))?,
        Err(error) => {
            note(format_args!("topcluster: {error}"));
            return Ok(2.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Some tools look for the job's id in all that sbatch prints.
fn remark(text: impl Display) {
    if stderr().is_terminal() {
        note(format_args!("topcluster: {text}"));
    }
}

fn check_with_master(software: &Software, destination: Destination) -> Result<ExitCode> {
    let [os, app, image, _] = software.values().map(|it| Some(it).filter(|it| !it.is_empty()));
    let root = software.root.then(|| "true".into());
    let path = format!(
        "/software?warnings=true&{}",
        query(&[("os", os), ("app", app), ("image", image), ("root", root)])
    );
    let ask = async { destination.client()?.get(&path).await };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Only a refusal counts, so that a job is accepted while the master is away.
    let cause = match runtime.block_on(async { tokio::time::timeout(CHECK_TIME, ask).await }) {
        Ok(Ok(SoftwareCheck { warnings })) => {
            warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));
            return Ok(ExitCode::SUCCESS);
        }
        Ok(Err(ClientError::BadInput(problem))) => {
            note(format_args!("topcluster: {}", problem.message));
            return Ok(2.into());
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the master does not answer".into(),
    };
    remark(format_args!("--os and --app will be checked when the job starts: {cause}"));
    Ok(ExitCode::SUCCESS)
}
