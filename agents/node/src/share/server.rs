//! The process on the host: admits the guest, and answers its requests on a few threads.

use std::convert::Infallible;
use std::io::{self, BufReader, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use topcluster_protocol::guest::SHARE_TOKEN_VARIABLE;

use super::exports::Exports;
use super::greeting::{Greeting, Purpose, receive, send};
use super::operations::{Answer, Server};
use super::wire::{MESSAGE_BYTES, read_message};
use crate::error::{Cannot, Doing, warn};
use crate::helper;
use crate::sync::lock;

/// Several requests run at once, to hide the latency of a network file system.
const THREADS: usize = 8;
/// A guest has one connection for each directory in use.
const MOST_CONNECTIONS: usize = 256;
/// Behind a router the guest calls from the host's loopback, as any user can. Of those that have not
/// shown the token, the oldest gives way.
const MOST_STRANGERS: usize = 64;
const GREETING_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Share {
    /// The only address that may connect
    #[arg(long)]
    guest: IpAddr,
    #[command(flatten)]
    exports: Exports,
}

impl Share {
    pub(crate) fn serve(self) -> Result<u8, Cannot> {
        let token = std::env::var(SHARE_TOKEN_VARIABLE).map_err(|_| io::ErrorKind::NotFound);
        let token = token.doing(format_args!("read {SHARE_TOKEN_VARIABLE}"))?;
        let listener = TcpListener::from(helper::begin()?);
        let (exports, token) = (&self.exports, &token);
        thread::scope(|scope| {
            let mut connections: Vec<(ScopedJoinHandle<_>, Arc<Caller>)> = Vec::new();
            loop {
                let (connection, peer) = listener.accept().doing("accept a guest")?;
                connections.retain(|(thread, _)| !thread.is_finished());
                let is_stranger = |(_, it): &(_, Arc<Caller>)| !it.has_token.load(Ordering::SeqCst);
                let strangers = connections.iter().filter(|it| is_stranger(it)).count();
                if let Some(oldest) =
                    connections.iter().position(is_stranger).filter(|_| strangers >= MOST_STRANGERS)
                {
                    let _ = connections.remove(oldest).1.connection.shutdown(Shutdown::Both);
                }
                if peer.ip() == self.guest && connections.len() < MOST_CONNECTIONS + MOST_STRANGERS
                {
                    let caller = Arc::new(Caller { connection, has_token: false.into() });
                    let served = caller.clone();
                    let thread = scope.spawn(move || {
                        let _ = serve_connection(&served, token, exports);
                        served.connection.shutdown(Shutdown::Both)
                    });
                    connections.push((thread, caller));
                }
            }
        })
    }
}

struct Caller {
    connection: TcpStream,
    has_token: AtomicBool,
}

fn serve_connection(caller: &Caller, token: &str, exports: &Exports) -> io::Result<()> {
    let guest = &caller.connection;
    guest.set_read_timeout(Some(GREETING_TIME))?;
    let greeting: Greeting = receive(guest)?;
    caller.has_token.store(greeting.token == token, Ordering::SeqCst);
    guest.set_read_timeout(None)?;
    guest.set_nodelay(true)?;
    match greeting.purpose {
        _ if greeting.token != token => {}
        Purpose::Serve(directory) if exports.admit(Path::new(&directory)).is_err() => {}
        Purpose::Serve(directory) => serve_directory(directory.into(), guest),
        Purpose::Find { paths, mounted } => {
            send(guest, &exports.routes(&paths, mounted.into_iter().map(Into::into).collect()))?;
        }
    }
    Ok(())
}

struct Session<'a> {
    server: Server,
    requests: Mutex<BufReader<&'a TcpStream>>,
    replies: Mutex<&'a TcpStream>,
}

fn serve_directory(directory: PathBuf, guest: &TcpStream) {
    let (requests, replies) = (Mutex::new(BufReader::new(guest)), Mutex::new(guest));
    let session = &Session { server: Server::new(directory), requests, replies };
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(move || {
                let Err(error) = session.work(scope);
                if error.kind() == io::ErrorKind::InvalidData {
                    warn("a guest sent a request of an impossible length");
                }
                let _ = guest.shutdown(Shutdown::Both);
                session.server.locks.interrupt_all();
            });
        }
    });
}

impl Session<'_> {
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> io::Result<Infallible> {
        // Each request brings its own umask.
        unshare(CloneFlags::CLONE_FS)?;
        let mut buffer = vec![0; MESSAGE_BYTES];
        loop {
            let request = read_message(&mut *lock(&self.requests), &mut buffer)?;
            match self.server.answer(request) {
                Answer::Now(reply) => lock(&self.replies).write_all(&reply)?,
                // A waiter gets its own thread, since the lock's holder needs the others to release
                // it.
                Answer::Later(waiter) => {
                    thread::Builder::new().spawn_scoped(scope, move || {
                        let reply = self.server.locks.wait(&waiter);
                        lock(&self.replies).write_all(&reply)
                    })?;
                }
            }
        }
    }
}
