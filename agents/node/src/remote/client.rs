//! The `rsh` subcommand.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use topcluster_protocol::link;

use super::files::read_peers;
use super::handshake::HandshakeError;
use super::wire::{Request, Response, read_some};
use crate::error::{Cannot, Doing};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const VALUED_OPTIONS: &[u8] = b"BbcDEeFIiJLlmOoPpQRSWw";

#[derive(clap::Args)]
pub(crate) struct Rsh {
    /// The list of the job's nodes, which the command in $TOPCLUSTER_RSH supplies
    #[arg(long)]
    peers: PathBuf,
    /// [OPTION]... HOST COMMAND..., as for ssh. Of the options, only -n has an effect
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RshError {
    #[error("usage: $TOPCLUSTER_RSH [OPTION]... HOST COMMAND...")]
    Usage,
    #[error("the job's other nodes cannot be reached before the first barrier")]
    TooEarly,
    #[error("`{host}` is not one of this job's nodes, which are {names}")]
    NotAPeer { host: String, names: String },
    #[error("cannot reach {host} at {address}: {cause}")]
    Unreachable { host: String, address: SocketAddr, cause: HandshakeError },
    #[error("the connection to {0} was lost")]
    Lost(String),
    #[error(transparent)]
    System(#[from] Cannot),
}

pub(crate) async fn rsh(rsh: Rsh) -> Result<u8, RshError> {
    let Invocation { host, command, reads_input } =
        Invocation::parse(&rsh.words).ok_or(RshError::Usage)?;
    let (key, peers) =
        read_peers(&rsh.peers).doing(format_args!("read {}", rsh.peers.display()))?;
    if peers.is_empty() {
        return Err(RshError::TooEarly);
    }
    let Some((rank, peer)) = (0..)
        .zip(&peers)
        .find(|(_, peer)| peer.name == host || host.parse() == Ok(peer.address.ip()))
    else {
        let names: Vec<_> = peers.iter().map(|peer| peer.name.as_str()).collect();
        return Err(RshError::NotAPeer { host, names: names.join(", ") });
    };
    if peer.address.port() == 0 {
        let mut shell = std::process::Command::new("/bin/sh");
        if !reads_input {
            shell.stdin(std::process::Stdio::null());
        }
        return Ok(Err(shell.arg("-c").arg(command).exec()).doing("run /bin/sh")?);
    }
    let connect = async {
        let mut connection = TcpStream::connect(peer.address).await?;
        connection.set_nodelay(true)?;
        key.enter(&mut connection, rank).await?;
        Ok(connection)
    };
    let connection = tokio::time::timeout(CONNECT_LIMIT, connect)
        .await
        .unwrap_or_else(|elapsed| Err(HandshakeError::Io(elapsed.into())))
        .map_err(|cause| RshError::Unreachable {
            host: peer.name.clone(),
            address: peer.address,
            cause,
        })?;
    run_command(connection, command, reads_input).await?.ok_or(RshError::Lost(host))
}

async fn run_command(
    connection: TcpStream,
    command: OsString,
    reads_input: bool,
) -> Result<Option<u8>, Cannot> {
    let (mut requests, mut responses) = link::<_, Response, Request>(connection).split();
    let send = async {
        requests.send(Request::Run(command.into_vec().into())).await?;
        let mut input = tokio::io::stdin();
        while reads_input && let Some(data) = read_some(&mut input).await {
            requests.send(Request::Input(data)).await?;
        }
        requests.send(Request::EndOfInput).await
    };
    let mut receive = std::pin::pin!(async {
        while let Some(Ok(response)) = responses.next().await {
            match response {
                Response::Output(data) => pass_on(&data, tokio::io::stdout()).await?,
                Response::Error(data) => pass_on(&data, tokio::io::stderr()).await?,
                Response::Exited(status) => return Ok(Some(status)),
            }
        }
        Ok(None)
    });
    tokio::select! {
        status = &mut receive => status,
        _ = send => receive.await,
    }
}

async fn pass_on(data: &[u8], mut stream: impl AsyncWrite + Unpin) -> Result<(), Cannot> {
    stream.write_all(data).await.and(stream.flush().await).doing("pass on the command's output")
}

#[derive(Debug, PartialEq)]
struct Invocation {
    host: String,
    command: OsString,
    reads_input: bool,
}

impl Invocation {
    /// As with `ssh`, options may stand on either side of the host.
    fn parse(words: &[OsString]) -> Option<Self> {
        let (mut host, mut reads_input) = (None, true);
        let mut words = words.iter();
        let first = loop {
            let word = words.next()?;
            match word.as_bytes().strip_prefix(b"-") {
                Some(letters) => {
                    let valued = letters.iter().position(|letter| VALUED_OPTIONS.contains(letter));
                    reads_input &= !letters[..valued.unwrap_or(letters.len())].contains(&b'n');
                    if valued.is_some_and(|position| position + 1 == letters.len()) {
                        words.next()?;
                    }
                }
                None if host.is_none() => host = word.to_str()?.rsplit('@').next(),
                None => break word,
            }
        };
        let command: Vec<_> = std::iter::once(first).chain(words).cloned().collect();
        Some(Self { host: host?.into(), command: command.join(OsStr::new(" ")), reads_input })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<Invocation> {
        Invocation::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn options_of_ssh_are_passed_over() {
        for (line, reads_input) in [
            ("vm1 ls -n", true),
            ("-x -o BatchMode=yes -oConnectTimeout=5 alice@vm1 ls -n", true),
            ("-qnp 22 vm1 -- ls -n", false),
            ("vm1 -l alice -n ls -n", false),
        ] {
            let expected = Invocation { host: "vm1".into(), command: "ls -n".into(), reads_input };
            assert_eq!(parse(line), Some(expected), "{line}");
        }
    }

    #[test]
    fn a_command_is_required() {
        assert_eq!(parse("-x vm1"), None);
    }
}
