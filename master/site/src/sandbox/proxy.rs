//! The master's one way out: an HTTP CONNECT proxy whose socket is on the front node's loopback
//! while its process is on the machine's network. Only the master is given the password.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::config;
use super::error::{Attempt, Result, SandboxError};

const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 3128));
const LOGIN_VARIABLE: &str = "TOPCLUSTER_PROXY_LOGIN";
const MAX_HEAD_BYTES: u64 = 8192;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// The supervisor's end, which outlives restarts of the proxy and of the master.
pub(super) struct Endpoint {
    listener: TcpListener,
    login: String,
}

impl Endpoint {
    pub(super) fn open() -> Result<Self> {
        let listener = TcpListener::bind(ADDRESS).to("open the proxy's port")?;
        Ok(Self { listener, login: format!("master:{}", config::secret()?) })
    }

    pub(super) fn hand_to_server(&self, command: &mut Command) -> Result<()> {
        let listener = self.listener.try_clone().to("share the proxy's port")?;
        command.stdin(OwnedFd::from(listener)).env(LOGIN_VARIABLE, &self.login);
        Ok(())
    }

    pub(super) fn hand_to_client(&self, command: &mut Command) {
        let url = format!("http://{}@{ADDRESS}", self.login);
        command.env("http_proxy", &url).env("https_proxy", &url);
    }
}

/// Serves the listening socket that the supervisor passes as stdin.
pub fn serve_proxy() -> Result<()> {
    let login = std::env::var(LOGIN_VARIABLE).map_err(|_| SandboxError::NotInit)?;
    let socket = io::stdin().as_fd().try_clone_to_owned().to("take over the proxy's port")?;
    for client in TcpListener::from(socket).incoming() {
        let (client, login) = (client.to("accept a connection")?, login.clone());
        thread::spawn(move || {
            if let Err(error) = tunnel(&client, &login) {
                eprintln!("{error}");
            }
        });
    }
    Ok(())
}

fn tunnel(mut client: &TcpStream, login: &str) -> io::Result<()> {
    client.set_read_timeout(Some(HEAD_TIMEOUT))?;
    let mut from_client = BufReader::new(client);
    let lines = from_client.by_ref().take(MAX_HEAD_BYTES).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let server = match connect(&head, login) {
        Ok(server) => server,
        Err(status) => {
            write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n")?;
            return Err(io::Error::other(status));
        }
    };
    client.set_read_timeout(None)?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::scope(|scope| {
        scope.spawn(|| relay(&server, client));
        relay(from_client, &server);
    });
    Ok(())
}

/// The error is an HTTP status.
fn connect(head: &[String], login: &str) -> Result<TcpStream, String> {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(login));
    let mut fields = head.iter().filter_map(|line| line.split_once(':'));
    let is_login = |(name, value): (&str, &str)| {
        name.eq_ignore_ascii_case("proxy-authorization") && value.trim() == expected
    };
    if !fields.any(is_login) {
        return Err("407 Proxy Authentication Required".into());
    }
    let request = head.first().and_then(|line| line.strip_prefix("CONNECT "));
    let (target, _) = request.and_then(|rest| rest.split_once(' ')).ok_or("405 CONNECT Only")?;
    TcpStream::connect(target).map_err(|error| format!("502 Cannot reach {target}: {error}"))
}

/// A failure on either side reaches the other as the end of its stream.
fn relay(mut from: impl Read, mut to: &TcpStream) {
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    to.shutdown(how).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fetches a page from a new loopback server, through a proxy that expects `master:secret`.
    fn fetch_as(login: &str) -> Result<String, ureq::Error> {
        let [server, proxy] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("http://{}/", server.local_addr().unwrap());
        let via = ureq::Proxy::new(&format!("http://{login}@{}", proxy.local_addr().unwrap()))?;
        thread::spawn(move || tunnel(&proxy.accept().unwrap().0, "master:secret"));
        thread::spawn(move || {
            let mut client = server.accept().unwrap().0;
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage").unwrap();
        });
        let agent = ureq::Agent::config_builder().proxy(Some(via)).build().new_agent();
        agent.get(url).call()?.body_mut().read_to_string()
    }

    #[test]
    fn the_master_gets_through() {
        assert_eq!(fetch_as("master:secret").unwrap(), "page");
    }

    #[test]
    fn another_password_is_refused() {
        assert!(fetch_as("master:other").unwrap_err().to_string().contains("407"));
    }
}
