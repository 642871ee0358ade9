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
    /// The host's half has been reset. The guest's is too, once it has all that came before.
    is_broken: bool,
    is_read_out: bool,
    is_reset: bool,
}

impl Splice {
    pub(super) fn new(host: TcpStream) -> Self {
        // The guest has already gathered what it sends.
        let _ = host.set_nodelay(true);
        let [has_shut_down, is_broken, is_read_out, is_reset] = [false; 4];
        Self { host, tail: None, has_shut_down, is_broken, is_read_out, is_reset }
    }

    /// Moves what can be moved. A reset of either half reaches the other as a reset.
    pub(super) fn pump(&mut self, guest: &mut Socket, context: &mut Context) {
        self.is_broken = self.is_broken || self.outward(guest, context).is_err();
        self.inward(guest, context);
        let has_guest_reset = self.tail.is_none() && !guest.is_active();
        let is_owed_nothing = !guest.is_active() || self.is_read_out && guest.send_queue() == 0;
        if has_guest_reset || self.is_broken && is_owed_nothing {
            let at_once = libc::linger { l_onoff: 1, l_linger: 0 };
            let _ = setsockopt(&self.host, sockopt::Linger, &at_once);
            self.is_reset = true;
            guest.abort();
        }
    }

    pub(super) fn is_over(&self, guest: &Socket) -> bool {
        self.is_reset || self.has_shut_down && !guest.is_active()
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
        let has_closed = matches!(
            guest.state(),
            State::CloseWait | State::LastAck | State::Closing | State::TimeWait
        );
        if has_closed && self.tail.is_none() {
            let mut tail = vec![0; guest.recv_queue()];
            let _ = guest.recv_slice(&mut tail);
            self.tail = Some(tail);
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

    fn inward(&mut self, guest: &mut Socket, context: &mut Context) {
        while !self.is_read_out && guest.can_send() {
            let step = guest.send(|room| {
                let mut room = ReadBuf::new(room);
                let read = Pin::new(&mut self.host).poll_read(context, &mut room);
                (room.filled().len(), read.map_ok(|()| room.filled().len()))
            });
            match step {
                Ok(Poll::Ready(Ok(1..))) => {}
                // A write may have taken the error, and then a reset reads like an end.
                Ok(Poll::Ready(Ok(0))) if !self.is_broken => {
                    self.is_read_out = true;
                    guest.close();
                }
                Ok(Poll::Ready(_)) => (self.is_read_out, self.is_broken) = (true, true),
                Ok(Poll::Pending) | Err(_) => break,
            }
        }
    }
}
