//! The process on the host: admits the guest, and answers its requests on a few threads.

use std::convert::Infallible;
use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread::{self, Scope};
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use topcluster_protocol::guest::SHARE_TOKEN_VARIABLE;

use super::operations::{Answer, Server};
use super::wire::{MESSAGE_BYTES, greeting, read_message};
use crate::{Cannot, Doing, lock, warn};

/// Requests in progress at once, which hides the latency of a network file system.
const THREADS: usize = 8;
const GREETING_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Share {
    /// The only address that may connect
    #[arg(long)]
    guest: IpAddr,
    directories: Vec<PathBuf>,
}

impl Share {
    /// Serves each directory once.
    pub(crate) fn serve(self) -> Result<u8, Cannot> {
        let Self { guest, directories } = self;
        let token = std::env::var(SHARE_TOKEN_VARIABLE).map_err(io::Error::other);
        let token = token.doing(format_args!("read {SHARE_TOKEN_VARIABLE}"))?;
        let listener = io::stdin().as_fd().try_clone_to_owned().doing("take standard input")?;
        let listener = TcpListener::from(listener);
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
            .doing("raise the limit on open files")?;
        let mut unserved = Vec::from_iter(directories.into_iter().map(Some));
        thread::scope(|scope| {
            while unserved.iter().any(Option::is_some) {
                let (connection, peer) = listener.accept().doing("accept a guest")?;
                if peer.ip() == guest
                    && let Ok(Some(index)) = wanted(&connection, &token, unserved.len())
                    && let Some(directory) = unserved[index].take()
                {
                    scope.spawn(move || serve_directory(directory, &connection));
                }
            }
            Ok(0)
        })
    }
}

fn wanted(mut guest: &TcpStream, token: &str, count: usize) -> io::Result<Option<usize>> {
    let mut heard = greeting(token, 0);
    guest.set_read_timeout(Some(GREETING_TIME))?;
    guest.read_exact(&mut heard)?;
    guest.set_read_timeout(None)?;
    guest.set_nodelay(true)?;
    Ok((0..count).find(|index| greeting(token, *index) == heard))
}

struct Session<'a> {
    server: Server,
    requests: Mutex<BufReader<&'a TcpStream>>,
    replies: Mutex<&'a TcpStream>,
}

fn serve_directory(directory: PathBuf, guest: &TcpStream) {
    let session = &Session {
        server: Server::new(directory),
        requests: Mutex::new(BufReader::new(guest)),
        replies: Mutex::new(guest),
    };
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
                // The lock's holder may need these threads to give it up.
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
