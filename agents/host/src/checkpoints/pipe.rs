//! The named pipe that libvirt takes for a VM's memory file.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::stat::Mode;

const CAPACITY: i32 = 1 << 20;
/// From libvirt's `virQEMUSaveHeader`, which it treats as part of its ABI.
const SAVE_MAGIC: &[u8] = b"LibvirtQemudSave";
const SAVE_VERSION: u32 = 2;
const SAVE_HEADER_BYTES: usize = 92;

/// It is held open until libvirt has opened it, which then never waits for the other end.
pub(crate) struct Pipe {
    pub(crate) path: PathBuf,
    held: Option<File>,
    closings: Inotify,
}

impl Pipe {
    /// While a pipe is held for writing, its reader sees no end.
    pub(crate) fn make(path: PathBuf, for_writing: bool) -> io::Result<Self> {
        let _ = fs::remove_file(&path);
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let mut options = File::options();
        let held =
            options.read(true).write(for_writing).custom_flags(libc::O_NONBLOCK).open(&path)?;
        fcntl(&held, FcntlArg::F_SETPIPE_SZ(CAPACITY))?;
        let closings = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        closings.add_watch(&path, AddWatchFlags::IN_CLOSE_NOWRITE)?;
        Ok(Self { path, held: Some(held), closings })
    }

    /// Writes what a saved domain begins with, for one that is paused and not compressed.
    pub(crate) fn describe(&self, xml: &str) -> io::Result<()> {
        let numbers = [SAVE_VERSION, xml.len() as u32 + 1].map(u32::to_ne_bytes);
        let mut header = [SAVE_MAGIC, numbers.as_flattened()].concat();
        header.resize(SAVE_HEADER_BYTES, 0);
        let description = [&header, xml.as_bytes(), b"\0"].concat();
        self.held.iter().try_for_each(|mut pipe| io::Write::write_all(&mut pipe, &description))
    }

    /// From 11.1, libvirt reads the description, closes the file, and opens it to read it again.
    pub(crate) fn was_closed(&self) -> bool {
        self.closings.read_events().is_ok()
    }
    /// Leaves the pipe to QEMU and the worker, so that each notices if the other goes.
    pub(crate) fn hand_over(&mut self) {
        self.held = None;
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
