//! Removes the saves that a job has no more use for. This runs as their owner.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use topcluster_machine::{FileError, OnFile};
use topcluster_model::SaveId;
use topcluster_protocol::checkpoint::{Pruning, SavedOutput};

use super::output::Output;
use super::sealed::Sealed;

pub(super) fn prune(home: &Path, pruning: &Pruning) -> Result<(), FileError> {
    let directory = &home.join(&pruning.directory);
    if let Some(output) = &pruning.last_output {
        let path = &output.save.stem(directory, 0).with_extension("vm");
        match give_back(path, output) {
            // A damaged file will never give more.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
            outcome => unless_gone(outcome).on("put back the output in", path)?,
        }
    }
    let remove_old = || {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let save = entry.file_name().to_str().and_then(|name| name.parse::<SaveId>().ok());
            if save.is_some_and(|save| save < pruning.before && Some(save) != pruning.keep) {
                unless_gone(fs::remove_dir_all(entry.path()))?;
            }
        }
        Ok(())
    };
    unless_gone(remove_old()).on("empty", directory)?;
    // It stays if it has a later save.
    let _ = fs::remove_dir(directory);
    Ok(())
}

fn give_back(path: &Path, saved: &SavedOutput) -> io::Result<()> {
    let mut file = Sealed::open(File::open(path)?, &saved.key)?;
    for path in &saved.outputs.files {
        // The owner may have removed the file, or protected it.
        let mut output = Output::of_ended_job(path.as_ref(), &saved.outputs.scheduler_job).ok();
        while let piece @ [_, ..] = file.read_piece()? {
            output.as_mut().map_or(Ok(()), |output| output.put_back(piece))?;
        }
        output.map_or(Ok(()), Output::finish)?;
    }
    Ok(())
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
