//! The payload's standard input, output and error.
//!
//! A file that the job names is handed to the payload itself. Any other output goes through a pipe
//! to a spool, so that the usual `> /dev/stderr` truncates nothing.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{AccessFlags, access};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use topcluster_model::{SchedulerKind, Stream};
use topcluster_protocol::node::Launch;

use super::error::JobError;
use super::node::Node;
use crate::error::{Doing, warn};
use crate::log::{Log, Spool};
use crate::overflow::{Destination, Fallback, Overflow};
use crate::share::is_shared;
use crate::steps::ExecContext;
use crate::sync::lock;

/// A pipe's capacity, unless its writer has raised it.
const READ_BYTES: usize = 64 << 10;
/// The largest capacity that an unprivileged writer can give a pipe.
const MAX_PIPE_BYTES: usize = 1 << 20;

pub(super) struct Streams {
    input: File,
    output: OutputStream,
    error: OutputStream,
    /// Our own messages, which go to the error stream.
    pub(super) notices: Vec<String>,
    pub(super) loss: Arc<OnceLock<String>>,
}

struct OutputStream {
    file: File,
    /// Absent for a device, and for an error file that is also the output file.
    log: Option<Log>,
    /// The task that empties the pipe, which stops when the sender is dropped.
    pump: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    spool_file: Option<Arc<File>>,
}

impl Streams {
    pub(super) fn open(
        node: &Node,
        launch: &Launch,
        ExecContext { directory, environment, .. }: &ExecContext,
        spools: &Path,
    ) -> Result<Self, JobError> {
        let (payload, source) = (&launch.payload, &launch.job.to_string());
        let input = directory.join(payload.input.as_deref().unwrap_or(Path::new("/dev/null")));
        let input = open(&input, File::options().read(true))
            .doing(format_args!("open the input file {}", input.display()))
            .map_err(JobError::JobFault)?;
        let (script, rules) = (payload.setup.script.as_ref(), &node.allocation().rules);
        let is_slurms = script.is_some_and(|script| script.dialect == SchedulerKind::Slurm);
        let mode_is_open = is_slurms && !environment.contains_key(OsStr::new("SLURM_OPEN_MODE"));
        let append = script.is_some_and(|script| script.append) || mode_is_open && rules.appends;
        let makes_directories = is_slurms && rules.slurm_release.is_none_or(|it| it >= 2302);
        let is_in_guest = node.is_guest();
        let lasts = |path: &Path| outlasts_job(path, spools, is_in_guest);
        let is_fallback = lasts(directory) && access(directory, AccessFlags::W_OK).is_ok();
        let fallback = Fallback {
            job: launch.job,
            directory: is_fallback.then(|| directory.into()),
            is_in_guest,
            loss: Arc::default(),
        };
        let destination = |stream, file: Option<&Path>| {
            let overflow = match file.filter(|file| lasts(file)) {
                Some(file) => Overflow::InFile(file.into()),
                None => Overflow::Moved(fallback.clone()),
            };
            Destination::new(&node.uplink, stream, source, overflow)
        };
        let mut notice = None;
        let mut open_output = |stream, name: Option<&Path>, other: Option<&File>| {
            // These two paths would lead to the runner's own streams.
            let is_file =
                |name: &&Path| !["/dev/stdout", "/dev/stderr"].map(Path::new).contains(name);
            if let Some(path) = name.filter(is_file).map(|name| directory.join(name)) {
                if let Some(parent) = path.parent().filter(|_| makes_directories) {
                    // If this fails, so does the opening, which names the cause.
                    let _ = DirBuilder::new().recursive(true).mode(0o755).create(parent);
                }
                let opened =
                    OutputStream::named(|| destination(stream, Some(&path)), &path, other, append)
                        .doing(format_args!("open {} for the job's {stream}", path.display()));
                match opened {
                    // PBS runs a job whose output it cannot deliver, and Slurm does not.
                    Err(error) if !is_slurms && script.is_some_and(|it| it.default_output) => {
                        notice =
                            Some(format!("{error}; `topcluster logs {source}` has the output"));
                    }
                    opened => return opened.map_err(JobError::JobFault),
                }
            }
            OutputStream::spooled(node, destination(stream, None), stream, spools)
                .doing(format_args!("make a spool in {}", spools.display()))
                .map_err(JobError::SiteFault)
        };
        let output = open_output(Stream::Stdout, payload.output.as_deref(), None)?;
        let error = open_output(Stream::Stderr, payload.error.as_deref(), Some(&output.file))?;
        Ok(Self { input, output, error, notices: Vec::from_iter(notice), loss: fallback.loss })
    }

    pub(super) fn files(&self) -> [&File; 3] {
        [&self.input, &self.output.file, &self.error.file]
    }

    pub(super) fn attach(&self, command: &mut Command) -> io::Result<()> {
        command.stdin(self.input.try_clone()?);
        command.stdout(self.output.file.try_clone()?).stderr(self.error.file.try_clone()?);
        Ok(())
    }

    pub(super) async fn write_notices(&mut self) {
        let text: String = self.notices.drain(..).map(|it| format!("topcluster: {it}\n")).collect();
        if let (false, Ok(mut error)) = (text.is_empty(), self.error.file.try_clone()) {
            // The pipe may be full, and it is this thread that empties it.
            let _ = tokio::task::spawn_blocking(move || error.write_all(text.as_bytes())).await;
        }
    }

    pub(super) async fn finish(mut self, node: &Node) {
        self.write_notices().await;
        tokio::join!(self.output.finish(node), self.error.finish(node));
    }
}

impl OutputStream {
    fn named(
        destination: impl FnOnce() -> Destination,
        path: &Path,
        other: Option<&File>,
        append: bool,
    ) -> io::Result<Self> {
        let file = open(path, File::options().append(true).create(true))?;
        let metadata = file.metadata()?;
        let is_other = (other.map(File::metadata).transpose()?)
            .is_some_and(|other| (other.dev(), other.ino()) == (metadata.dev(), metadata.ino()));
        let mut log = None;
        if metadata.is_file() && !is_other {
            if !append {
                file.set_len(0)?;
            }
            let mut followed = File::open(path)?;
            followed.seek(SeekFrom::End(0))?;
            log = Some(Log::following(destination(), followed));
        }
        Ok(Self { file, log, pump: None, spool_file: None })
    }

    fn spooled(
        node: &Node,
        destination: Destination,
        stream: Stream,
        directory: &Path,
    ) -> io::Result<Self> {
        let spare = lock(&node.spare_spools).pop();
        let spool_file =
            spare.map_or_else(|| tempfile::tempfile_in(directory).map(Arc::new), Ok)?;
        let (log, spool) = Log::spooled_in(destination, spool_file.clone());
        let (writer, reader) = pipe::pipe()?;
        let (running, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            if let Err(error) = pump(reader, &spool, stopped).await {
                warn(format_args!("cannot keep the job's {stream}: {error}"));
            }
        });
        let file = writer.into_blocking_fd()?.into();
        Ok(Self { file, log: Some(log), pump: Some((running, task)), spool_file: Some(spool_file) })
    }

    async fn finish(self, node: &Node) {
        if let Some((running, task)) = self.pump {
            drop(running);
            let _ = task.await;
        }
        if let Some(log) = self.log {
            log.finish().await;
        }
        let is_unused = |file: &Arc<File>| file.metadata().is_ok_and(|found| found.len() == 0);
        lock(&node.spare_spools).extend(self.spool_file.filter(is_unused));
    }
}

/// The job's directory, which has the spools, is removed. In a guest, only shared paths last.
fn outlasts_job(path: &Path, spools: &Path, is_in_guest: bool) -> bool {
    spools.parent().is_none_or(|own| !path.starts_with(own)) && (!is_in_guest || is_shared(path))
}

async fn pump(
    mut pipe: pipe::Receiver,
    spool: &Spool,
    mut stopped: oneshot::Receiver<()>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(READ_BYTES);
    loop {
        buffer.clear();
        tokio::select! {
            biased;
            _ = &mut stopped => break,
            count = async {
                spool.has_room().await;
                tokio::io::AsyncReadExt::read_buf(&mut pipe, &mut buffer).await
            } => {
                if count? == 0 {
                    return Ok(());
                }
                spool.append(&buffer)?;
            }
        }
    }
    // The end of the pipe is not waited for: a process that could not be killed may hold it open.
    let rest = File::from(pipe.into_nonblocking_fd()?);
    let _ = io::Read::read_to_end(&mut io::Read::take(rest, MAX_PIPE_BYTES as u64), &mut buffer);
    spool.append(&buffer)
}

/// Opens a file for the payload, without waiting for the other end of a FIFO.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    if file.metadata()?.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
    fcntl(&file, FcntlArg::F_SETFL(flags - OFlag::O_NONBLOCK))?;
    Ok(file)
}
