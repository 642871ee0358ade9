//! Runs a command and passes on what it prints.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

/// How often to check whether the command has ended, since a daemon that it started may keep the
/// pipe open.
const CHECK_EVERY_MS: u8 = 50;
/// The capacity of a pipe, which bounds the output that an ended command can leave unread.
const PIPE_BYTES: usize = 1 << 20;

pub(crate) fn run(mut command: Command, output: &mut dyn FnMut(&[u8])) -> io::Result<ExitStatus> {
    let (mut pipe, writer) = io::pipe()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // `command` keeps our copies of the pipe's writing end open.
    drop(command);
    let mut buffer = vec![0; 64 << 10];
    let status = loop {
        if is_readable(&pipe, CHECK_EVERY_MS)? {
            match pipe.read(&mut buffer)? {
                0 => return child.wait(),
                read => output(&buffer[..read]),
            }
        }
        if let Some(status) = child.try_wait()? {
            break status;
        }
    };
    let mut drained = 0;
    while drained < PIPE_BYTES && is_readable(&pipe, 0)? {
        let read = pipe.read(&mut buffer)?;
        if read == 0 {
            return Ok(status);
        }
        output(&buffer[..read]);
        drained += read;
    }
    // Closing the pipe would kill the daemon at its next write.
    thread::Builder::new().spawn(move || io::copy(&mut pipe, &mut io::sink()))?;
    Ok(status)
}

fn is_readable(pipe: &PipeReader, wait_ms: u8) -> io::Result<bool> {
    loop {
        match poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], wait_ms) {
            Err(Errno::EINTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}
