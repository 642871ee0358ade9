//! Retrieval of one file by passive FTP (RFC 959, RFC 2428).

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::Uri;

const LONGEST_REPLY: u64 = 64 << 10;

pub(crate) fn retrieve(url: &str, into: &mut dyn Write, patience: Duration) -> io::Result<()> {
    let uri: Uri = url.parse().map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let account = uri.authority().and_then(|authority| authority.as_str().rsplit_once('@'));
    let account = account.map_or("anonymous:topcluster@", |(account, _)| account);
    let (user, password) = account.split_once(':').unwrap_or((account, ""));

    let addresses = (host, uri.port_u16().unwrap_or(21)).to_socket_addrs()?;
    let mut control = Control(BufReader::new(connect(addresses, patience)?));
    control.reply(b"2")?;
    if control.command("USER", user, b"23")?.starts_with('3') {
        control.command("PASS", password, b"2")?;
    }
    control.command("TYPE", "I", b"2")?;
    // The address in a reply is often a private one, and must not send us to a third host.
    let address = SocketAddr::new(control.0.get_ref().peer_addr()?.ip(), control.passive_port()?);
    let mut data = connect([address], patience)?;
    control.command("RETR", uri.path().strip_prefix('/').unwrap_or_default(), b"1")?;
    io::copy(&mut data, into)?;
    drop(data);
    control.reply(b"2").map(drop)
}

fn connect(
    addresses: impl IntoIterator<Item = SocketAddr>,
    patience: Duration,
) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for address in addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, patience));
    }
    let stream = outcome?;
    stream.set_read_timeout(Some(patience))?;
    stream.set_write_timeout(Some(patience))?;
    Ok(stream)
}

struct Control(BufReader<TcpStream>);

impl Control {
    /// `argument` is percent-encoded.
    fn command(&mut self, verb: &str, argument: &str, classes: &[u8]) -> io::Result<String> {
        let argument = percent_decode_str(argument).decode_utf8_lossy();
        if argument.contains(char::is_control) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the URL has a control character"));
        }
        let gap = if argument.is_empty() { "" } else { " " };
        self.0.get_mut().write_all(format!("{verb}{gap}{argument}\r\n").as_bytes())?;
        self.reply(classes)
    }

    /// The last line of the next reply, if its code starts with one of `classes`.
    fn reply(&mut self, classes: &[u8]) -> io::Result<String> {
        let mut code: Option<Vec<u8>> = None;
        for line in (&mut self.0).take(LONGEST_REPLY).split(b'\n') {
            let line = line?;
            let code = code.get_or_insert_with(|| line.iter().copied().take(3).collect());
            if !line.starts_with(code) || line.get(3) == Some(&b'-') {
                continue;
            }
            let text = String::from_utf8_lossy(&line).trim().to_owned();
            return match code.first() {
                Some(class) if classes.contains(class) => Ok(text),
                Some(b'5') => Err(io::Error::new(ErrorKind::NotFound, text)),
                _ => Err(io::Error::other(text)),
            };
        }
        Err(io::Error::other("the server's reply did not end"))
    }

    fn passive_port(&mut self) -> io::Result<u16> {
        let reply = self.command("EPSV", "", b"2").or_else(|_| self.command("PASV", "", b"2"))?;
        let numbers = reply.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok());
        match numbers.collect::<Vec<u16>>()[..] {
            [229, .., port] => Ok(port),
            [227, .., high @ 0..=255, low @ 0..=255] => Ok(high << 8 | low),
            _ => Err(io::Error::other(format!("no port in the reply `{reply}`"))),
        }
    }
}
