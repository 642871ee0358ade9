//! One TCP connection: its half towards the guest, joined to its half on the host.

use std::io;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use nix::sys::socket::{Shutdown, setsockopt, shutdown, sockopt};
use smoltcp::socket::tcp::{Socket, State};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub(super) struct Splice {
    host: TcpStream,
    /// The last of what the guest sent, once it has closed. The guest's half forgets it when it ends.
    tail: Option<Vec<u8>>,
    has_shut_down: bool,
    has_failed: bool,
}

impl Splice {
    pub(super) fn new(host: TcpStream) -> Self {
        // The guest has already gathered what it sends.
        let _ = host.set_nodelay(true);
        Self { host, tail: None, has_shut_down: false, has_failed: false }
    }

    /// Moves what can be moved. A failure of either half resets the other.
    pub(super) fn pump(&mut self, guest: &mut Socket, context: &mut Context) {
        let moved = self.outward(guest, context).and_then(|()| self.inward(guest, context));
        if moved.is_err() {
            let _ =
                setsockopt(&self.host, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 });
            self.has_failed = true;
            guest.abort();
        }
    }

    pub(super) fn is_over(&self, guest: &Socket) -> bool {
        self.has_failed || self.has_shut_down && !guest.is_active()
    }

    fn outward(&mut self, guest: &mut Socket, context: &mut Context) -> io::Result<()> {
        let mut write = |data: &[u8]| match Pin::new(&mut self.host).poll_write(context, data) {
            Poll::Ready(written) => written,
            Poll::Pending => Ok(0),
        };
        while guest.can_recv() && self.tail.is_none() {
            let step = guest.recv(|data| {
                let written = write(data);
                (*written.as_ref().unwrap_or(&0), written)
            });
            if step.map_err(io::Error::other)?? == 0 {
                break;
            }
        }
        match guest.state() {
            _ if self.tail.is_some() => {}
            State::CloseWait | State::LastAck | State::Closing | State::TimeWait => {
                let mut tail = vec![0; guest.recv_queue()];
                let _ = guest.recv_slice(&mut tail);
                self.tail = Some(tail);
            }
            State::Closed | State::Listen => return Err(io::ErrorKind::ConnectionReset.into()),
            _ => {}
        }
        let Some(tail) = self.tail.as_mut().filter(|_| !self.has_shut_down) else { return Ok(()) };
        while !tail.is_empty() {
            match write(tail)? {
                0 => return Ok(()),
                written => drop(tail.drain(..written)),
            }
        }
        self.has_shut_down = true;
        // If the other end has gone, reading says so.
        let _ = shutdown(self.host.as_raw_fd(), Shutdown::Write);
        Ok(())
    }

    fn inward(&mut self, guest: &mut Socket, context: &mut Context) -> io::Result<()> {
        while guest.can_send() {
            let step = guest.send(|room| {
                let mut room = ReadBuf::new(room);
                let read = Pin::new(&mut self.host).poll_read(context, &mut room);
                (room.filled().len(), read.map_ok(|()| room.filled().len()))
            });
            match step.map_err(io::Error::other)? {
                Poll::Pending => break,
                Poll::Ready(Ok(0)) => guest.close(),
                // A server may answer and then reset, and the guest is owed the answer.
                Poll::Ready(Err(_)) if guest.send_queue() > 0 => guest.close(),
                Poll::Ready(read) => drop(read?),
            }
        }
        Ok(())
    }
}
