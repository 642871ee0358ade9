//! A port for other machines to connect to.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};

use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

/// Listens on all addresses of both versions of IP, or of the one that the kernel has.
pub fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    let listen = |socket: TcpSocket, address| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let both = TcpSocket::new_v6().and_then(|socket| {
        setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
        listen(socket, (Ipv6Addr::UNSPECIFIED, port).into())
    });
    match both {
        Err(error) if error.kind() != ErrorKind::AddrInUse => {
            listen(TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, port).into())
        }
        listener => listener,
    }
}
