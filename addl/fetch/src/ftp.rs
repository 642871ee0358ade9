//! Retrieves one file by passive FTP.

use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use suppaftp::types::FileType;
use suppaftp::{FtpError, FtpStream, Mode, Status};

pub(crate) fn retrieve(url: &Url, into: &mut dyn Write, limit: Duration) -> io::Result<()> {
    let login = match url.username() {
        "" => ["anonymous", "topcluster@"],
        user => [user, url.password().unwrap_or_default()],
    };
    let [user, password] = login.map(decode);
    let path = decode(url.path().strip_prefix('/').unwrap_or_default())?;
    let control = connect(&url.socket_addrs(|| Some(21))?, limit)?;
    let server = control.peer_addr()?.ip();
    // The address in a reply is often a private one, and must not send us to a third host.
    let open_data = move |offered: SocketAddr| {
        connect(&[(server, offered.port()).into()], limit).map_err(FtpError::ConnectionError)
    };
    let ftp = FtpStream::connect_with_stream(control).map_err(to_io)?;
    let mut ftp = ftp.passive_stream_builder(open_data);
    ftp.login(user?, password?)
        .and_then(|()| ftp.transfer_type(FileType::Binary))
        .map_err(to_io)?;
    ftp.set_mode(Mode::ExtendedPassive);
    let data = match ftp.retr_as_stream(&path) {
        Err(FtpError::UnexpectedResponse(reply)) if reply.status != Status::FileUnavailable => {
            ftp.set_mode(Mode::Passive);
            ftp.retr_as_stream(&path)
        }
        data => data,
    };
    let mut data = data.map_err(to_io)?;
    io::copy(&mut data, into)?;
    data.finish().map_err(to_io)
}

fn decode(part: &str) -> io::Result<String> {
    let text = percent_decode_str(part).decode_utf8_lossy();
    if text.contains(char::is_control) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "the URL has a control character"));
    }
    Ok(text.into())
}

fn connect(addresses: &[SocketAddr], limit: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, limit));
    }
    let stream = outcome?;
    stream.set_read_timeout(Some(limit))?;
    stream.set_write_timeout(Some(limit))?;
    Ok(stream)
}

/// A reply of 5xx is final, and any other failure is worth another try.
fn to_io(error: FtpError) -> io::Error {
    match error {
        FtpError::ConnectionError(cause) => cause,
        FtpError::UnexpectedResponse(reply) => {
            let is_final = reply.body.starts_with(b"5");
            let kind = if is_final { ErrorKind::NotFound } else { ErrorKind::ResourceBusy };
            io::Error::new(kind, String::from_utf8_lossy(&reply.body).trim())
        }
        other => io::Error::new(ErrorKind::ConnectionAborted, other),
    }
}
