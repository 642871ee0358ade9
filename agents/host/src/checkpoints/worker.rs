//! The worker that moves one VM to or from its file, or removes old saves.
//!
//! ```text
//! Save: Ready, (the guest is paused) Copied, (libvirt dumps its memory) Done
//! Load: Copied, (QEMU has started) Flowing, Done
//! ```
//!
//! The file's sections are the job's outputs, a fingerprint of the images, the VM's own files and
//! the memory.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use topcluster_machine::{FileError, OnFile};
use topcluster_model::Outputs;
use topcluster_protocol::checkpoint::Pruning;
use topcluster_protocol::guest::Account;

use super::output::Output;
use super::pruning::prune;
use super::sealed::Sealed;
use crate::worker::{self, Agent, Worker};

pub(crate) const WORKER_COMMAND: &str = "checkpoint";
/// More than a pipe holds, so QEMU has begun to read once this much is written.
const FIRST_BYTES: usize = (1 << 20) + 1;
const SAMPLE_BYTES: u64 = 256 << 10;
const QEMU_MAGIC: &[u8] = b"QEVM";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Save(Parts),
    Load(Parts),
    Prune(Pruning),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Parts {
    /// These three are the owner's, and are opened as the owner.
    pub(crate) file: PathBuf,
    pub(crate) key: String,
    pub(crate) outputs: Outputs,
    /// The read-only disks on which the VM rests.
    pub(crate) images: Vec<PathBuf>,
    pub(crate) own_files: Vec<PathBuf>,
    pub(crate) pipe: PathBuf,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Progress {
    Ready,
    Copied,
    Flowing,
    Done { bytes: u64 },
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum CheckpointError {
    /// Any host would find the same.
    #[error("{0}")]
    Storage(String),
    #[error("{0}")]
    Host(String),
    #[error("this host's copy of its image is not the one that it was saved on")]
    OtherImage,
}

impl From<io::Error> for CheckpointError {
    fn from(error: io::Error) -> Self {
        Self::Host(error.to_string())
    }
}

/// Only the owner's files are named in errors.
impl From<FileError> for CheckpointError {
    fn from(error: FileError) -> Self {
        Self::Storage(error.to_string())
    }
}

/// The agent's side of a task.
pub(crate) struct Transfer(Worker);

impl Transfer {
    pub(crate) async fn begin(owner: &Account, task: &Task) -> Result<Self, CheckpointError> {
        let mut worker = Worker::start(WORKER_COMMAND, Stdio::null())?;
        worker.tell(&(owner, task)).await?;
        Ok(Self(worker))
    }

    pub(crate) async fn next(&mut self) -> Result<Progress, CheckpointError> {
        let ended = |status: ExitStatus| {
            CheckpointError::Host(format!("the process that moves its file has ended ({status})"))
        };
        self.0.hear().await?.map_err(ended)?
    }

    pub(crate) async fn go_on(&mut self) -> Result<(), CheckpointError> {
        Ok(self.0.tell(&()).await?)
    }
}

pub(crate) fn work(mut agent: Agent) -> io::Result<()> {
    let (owner, task): (Account, Task) = agent.hear()?;
    let outcome = match task {
        Task::Save(parts) => save(&parts, &owner, &mut agent),
        Task::Load(parts) => load(&parts, &owner, &mut agent),
        Task::Prune(pruning) => {
            worker::turn_into(&owner)?;
            prune(&owner.home, &pruning).map(|()| 0).map_err(Into::into)
        }
    };
    agent.tell(&outcome.map(|bytes| Progress::Done { bytes }))
}

fn report(agent: &mut Agent, progress: Progress) -> io::Result<()> {
    agent.tell(&Ok::<_, CheckpointError>(progress))
}

/// Opens the pipe without waiting for its other end. Reading and writing then wait as usual.
fn open_pipe(path: &Path, for_writing: bool) -> io::Result<File> {
    let mut options = File::options();
    let pipe =
        options.read(!for_writing).write(for_writing).custom_flags(libc::O_NONBLOCK).open(path)?;
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(pipe)
}

/// Both ends of a disk have its tables, so this tells two builds apart without reading them whole.
fn fingerprint(images: &[PathBuf]) -> io::Result<Vec<u8>> {
    let mut digest = Sha256::new();
    for image in images {
        let image = File::open(image)?;
        let length = image.metadata()?.len();
        let mut sample = vec![0; length.min(SAMPLE_BYTES) as usize];
        for offset in [0, length - sample.len() as u64] {
            image.read_exact_at(&mut sample, offset)?;
            digest.update(&sample);
        }
        digest.update(length.to_le_bytes());
    }
    Ok(digest.finalize().to_vec())
}

fn save(parts: &Parts, owner: &Account, agent: &mut Agent) -> Result<u64, CheckpointError> {
    let Parts { file: path, .. } = parts;
    let own_files = parts.own_files.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
    let (pipe, images) = (open_pipe(&parts.pipe, false)?, fingerprint(&parts.images)?);
    worker::turn_into(owner)?;

    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory).on("create", directory)?;
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    let mut file = file.and_then(|file| Sealed::create(file, &parts.key)).on("create", path)?;
    let write = || {
        report(agent, Progress::Ready)?;
        agent.hear::<()>()?;
        for output in &parts.outputs.files {
            match File::open(output) {
                Ok(output) => file.write_section(output)?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    file.write_section(io::empty())?
                }
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "cannot read {}: {error}",
                        output.display()
                    )));
                }
            }
        }
        file.write_section(&images[..])?;
        own_files.iter().try_for_each(|own| file.write_section(own))?;
        report(agent, Progress::Copied)?;
        // libvirt lets the next agent do nothing with the VM until the dump has ended.
        agent.exit_when_gone()?;
        // A pipe that nobody has opened for writing reads as empty.
        poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)?;
        let mut magic = Vec::new();
        (&pipe).take(QEMU_MAGIC.len() as u64).read_to_end(&mut magic)?;
        if !QEMU_MAGIC.starts_with(&magic) {
            return Err(io::Error::other("`dump_image_format` in libvirt's qemu.conf must be raw"));
        }
        file.write_section(magic.chain(&pipe))?;
        let length = file.finish()?;
        // The directories may be new as well, up to the one that has all of the owner's jobs.
        path.ancestors().skip(1).take(3).try_for_each(|it| File::open(it)?.sync_all())?;
        Ok::<_, io::Error>(length)
    };
    Ok(write().inspect_err(|_| drop(fs::remove_file(path))).on("write", path)?)
}

fn load(parts: &Parts, owner: &Account, agent: &mut Agent) -> Result<u64, CheckpointError> {
    let Parts { file: path, .. } = parts;
    let create = |path| crate::files::private_file().truncate(true).open(path);
    let own_files = parts.own_files.iter().map(create).collect::<io::Result<Vec<_>>>()?;
    let (mut pipe, images) = (open_pipe(&parts.pipe, true)?, fingerprint(&parts.images)?);
    worker::turn_into(owner)?;

    let mut file = File::open(path).and_then(|it| Sealed::open(it, &parts.key)).on("read", path)?;
    let mut read_section = |take: &mut dyn FnMut(&[u8]) -> Result<(), CheckpointError>| {
        while let piece @ [_, ..] = file.read_piece().on("read", path)? {
            take(piece)?;
        }
        Ok::<_, CheckpointError>(())
    };
    for path in parts.outputs.files.iter().map(Path::new) {
        let mut output = Output::at(path, &parts.outputs.scheduler_job).on("open", path)?;
        read_section(&mut |piece| Ok(output.put_back(piece).on("write", path)?))?;
        output.finish().on("write", path)?;
    }
    read_section(&mut |saved| {
        if saved == images { Ok(()) } else { Err(CheckpointError::OtherImage) }
    })?;
    for mut own in own_files {
        read_section(&mut |piece| Ok(own.write_all(piece)?))?;
    }
    report(agent, Progress::Copied)?;
    agent.hear::<()>()?;
    let mut written = 0;
    read_section(&mut |piece| {
        pipe.write_all(piece)?;
        if (written..written + piece.len()).contains(&FIRST_BYTES) {
            report(agent, Progress::Flowing)?;
        }
        written += piece.len();
        Ok(())
    })?;
    Ok(written as u64)
}
