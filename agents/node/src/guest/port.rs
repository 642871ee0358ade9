//! The virtio-serial port, as a stream that waits while the host is away instead of ending.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use topcluster_protocol::guest::PORT_NAME;

use super::error::GuestError;
use crate::error::Doing;

/// The driver learns of its ports a moment after it is loaded, and there is no udev to say when.
const DISCOVERY_LIMIT: Duration = Duration::from_secs(30);
const DISCOVERY_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Port {
    device: File,
    readable: Edges,
    writable: Edges,
}

impl Port {
    pub(super) async fn open() -> Result<Self, GuestError> {
        let began = Instant::now();
        loop {
            if let Some(path) = find() {
                return Ok(Self::at(&path).doing(format_args!("open {}", path.display()))?);
            }
            if began.elapsed() > DISCOVERY_LIMIT {
                return Err(GuestError::NoPort(PORT_NAME));
            }
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
        }
    }

    fn at(path: &Path) -> io::Result<Self> {
        let device =
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let readable = Edges::of(&device, libc::EPOLLIN)?;
        let writable = Edges::of(&device, libc::EPOLLOUT)?;
        Ok(Self { device, readable, writable })
    }
}

fn find() -> Option<PathBuf> {
    let port = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten().find(|port| {
        fs::read_to_string(port.path().join("name")).is_ok_and(|name| name.trim_end() == PORT_NAME)
    })?;
    Some(Path::new("/dev").join(port.file_name()))
}

/// Changes in the port's state, through an epoll instance of their own. Given the port itself,
/// tokio would take its first hang-up as final, and report it ready from then on.
struct Edges(AsyncFd<OwnedFd>);

impl Edges {
    fn of(device: &File, event: i32) -> io::Result<Self> {
        let mut wanted = libc::epoll_event { events: (event | libc::EPOLLET) as u32, u64: 0 };
        // SAFETY: the new descriptor has no other owner, and `wanted` outlives the call.
        let epoll = unsafe {
            let epoll = Errno::result(libc::epoll_create1(libc::EPOLL_CLOEXEC))?;
            let owned = OwnedFd::from_raw_fd(epoll);
            let add = libc::EPOLL_CTL_ADD;
            Errno::result(libc::epoll_ctl(epoll, add, device.as_raw_fd(), &raw mut wanted))?;
            owned
        };
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        Ok(Self(unsafe { AsyncFd::register_with_interest(epoll, Interest::READABLE) }?))
    }

    fn poll_transfer(
        &self,
        context: &mut Context<'_>,
        mut transfer: impl FnMut() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match transfer() {
                // A read gives 0 while the host is not connected.
                Ok(0) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
            ready!(self.0.poll_read_ready(context))?.clear_ready();
            let mut event = libc::epoll_event { events: 0, u64: 0 };
            // SAFETY: there is room for the one event that is asked for.
            unsafe { libc::epoll_wait(self.0.as_raw_fd(), &raw mut event, 1, 0) };
        }
    }
}

impl AsyncRead for Port {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // The driver gives a page at a time, and clearing all of a large buffer for that is slow.
        let room = buffer.remaining().min(4096);
        let read = || (&self.device).read(buffer.initialize_unfilled_to(room));
        self.readable.poll_transfer(context, read).map_ok(|count| buffer.advance(count))
    }
}

impl AsyncWrite for Port {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writable.poll_transfer(context, || (&self.device).write(data))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
