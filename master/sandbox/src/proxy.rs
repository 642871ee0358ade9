//! The master's one way out: an HTTP proxy whose socket is on the front node's loopback while its
//! process is on the machine's network. Only the master is given the password.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::config;
use super::error::{Context, Result, SandboxError};

const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 3128));
const LOGIN_VARIABLE: &str = "TOPCLUSTER_PROXY_LOGIN";
const MAX_HEAD_BYTES: u64 = 8192;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// The proxy's socket and password. The supervisor keeps them across restarts of the proxy and of
/// the master.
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
            if let Err(error) = serve(&client, &login) {
                eprintln!("{error}");
            }
        });
    }
    Ok(())
}

/// Each message is an HTTP status.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("407 Proxy Authentication Required")]
    WrongLogin,
    #[error("405 CONNECT and GET Only")]
    Method,
    #[error("502 Cannot reach {target}: {cause}")]
    Unreachable { target: String, cause: io::Error },
}

fn serve(mut client: &TcpStream, login: &str) -> io::Result<()> {
    client.set_read_timeout(Some(HEAD_TIMEOUT))?;
    let mut from_client = BufReader::new(client);
    let lines = from_client.by_ref().take(MAX_HEAD_BYTES).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let (mut server, request) = match connect(&head, login) {
        Ok(connected) => connected,
        Err(refusal) => {
            eprintln!("{refusal}");
            return write!(client, "HTTP/1.1 {refusal}\r\nContent-Length: 0\r\n\r\n");
        }
    };
    client.set_read_timeout(None)?;
    match request {
        Some(request) => server.write_all(request.as_bytes())?,
        None => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?,
    }
    thread::scope(|scope| {
        scope.spawn(|| relay(&server, client));
        relay(from_client, &server);
    });
    Ok(())
}

/// Connects to the server that `head` names. For a `GET`, it also returns the request to pass on,
/// without the proxy's password.
fn connect(head: &[String], login: &str) -> Result<(TcpStream, Option<String>), Refusal> {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(login));
    let fields = head.iter().skip(1).filter_map(|line| line.split_once(':'));
    let (logins, fields): (Vec<_>, Vec<_>) =
        fields.partition(|(name, _)| name.eq_ignore_ascii_case("proxy-authorization"));
    if !logins.iter().any(|(_, value)| value.trim() == expected) {
        return Err(Refusal::WrongLogin);
    }
    let (target, request) = match head.first().and_then(|line| line.split_once(' ')) {
        Some(("CONNECT", rest)) => (rest.split(' ').next().unwrap_or_default().to_owned(), None),
        Some(("GET", rest)) => {
            let url = rest.strip_prefix("http://").and_then(|url| url.split_once('/'));
            let (host, rest) = url.ok_or(Refusal::Method)?;
            let has_port = host.contains(':') && !host.ends_with(']');
            let fields: String =
                fields.iter().map(|(name, value)| format!("{name}:{value}\r\n")).collect();
            let request = format!("GET /{rest}\r\n{fields}Connection: close\r\n\r\n");
            (format!("{host}{}", if has_port { "" } else { ":80" }), Some(request))
        }
        _ => return Err(Refusal::Method),
    };
    let server =
        TcpStream::connect(&target).map_err(|cause| Refusal::Unreachable { target, cause })?;
    Ok((server, request))
}

/// A failure on either side reaches the other as the end of its stream.
fn relay(mut from: impl Read, mut to: &TcpStream) {
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    to.shutdown(how).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends `request` to a proxy that expects `master:secret`, and returns all that comes back.
    /// `SERVER` stands for a new loopback server, which answers with the head that it receives.
    fn ask(request: &str, login: &str, then: &str) -> String {
        let [server, proxy] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let request = request.replace("SERVER", &server.local_addr().unwrap().to_string());
        let mut client = TcpStream::connect(proxy.local_addr().unwrap()).unwrap();
        thread::spawn(move || serve(&proxy.accept().unwrap().0, "master:secret"));
        thread::spawn(move || {
            let peer = server.accept().unwrap().0;
            let lines = BufReader::new(&peer).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            write!(&peer, "{}", head.join("|")).unwrap();
        });
        let login = BASE64_STANDARD.encode(login);
        write!(
            client,
            "{request} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\nA: b\r\n\r\n{then}"
        )
        .unwrap();
        io::read_to_string(client).unwrap()
    }

    #[test]
    fn the_master_gets_a_tunnel() {
        let answer = ask("CONNECT SERVER", "master:secret", "hello\r\n\r\n");
        assert_eq!(answer, "HTTP/1.1 200 OK\r\n\r\nhello");
    }

    #[test]
    fn a_get_is_passed_on_without_the_password() {
        let answer = ask("GET http://SERVER/page?q", "master:secret", "");
        assert_eq!(answer, "GET /page?q HTTP/1.1|A: b|Connection: close");
    }

    #[test]
    fn another_password_is_refused() {
        assert!(ask("CONNECT SERVER", "master:other", "").starts_with("HTTP/1.1 407"));
    }
}
