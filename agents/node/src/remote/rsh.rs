//! The `rsh` subcommand.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use topcluster_model::Exit;

use super::caller::{Attachment, call};
use super::files::{Endpoint, read_peers};
use super::handshake::HandshakeError;
use super::server::connect;
use super::session::Session;
use super::wire::Run;
use crate::error::{Cannot, Doing};

/// The status for a failure of the remote start itself, as with `ssh`.
pub(crate) const FAILURE: u8 = 255;
const VALUED_OPTIONS: &[u8] = b"BbcDEeFIiJLlmOoPpQRSWw";

#[derive(clap::Args)]
pub(crate) struct Rsh {
    /// The list of the job's nodes, which the command in $TOPCLUSTER_RSH supplies
    #[arg(long)]
    pub(crate) peers: PathBuf,
    /// [OPTION]... HOST [COMMAND]..., as for ssh. Of the options, only -n and -t have an effect
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub(crate) words: Vec<OsString>,
    /// Whether the command is for the user's own shell, as under ssh.
    #[arg(skip)]
    pub(crate) uses_own_shell: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RshError {
    #[error("usage: $TOPCLUSTER_RSH [OPTION]... HOST [COMMAND]...")]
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
    let Invocation { host, command, reads_input, wants_terminal } =
        Invocation::parse(&rsh.words).ok_or(RshError::Usage)?;
    let (key, peers) =
        read_peers(&rsh.peers).doing(format_args!("read {}", rsh.peers.display()))?;
    if peers.is_empty() {
        return Err(RshError::TooEarly);
    }
    let is_named =
        |peer: &Endpoint| peer.names.contains(&host) || host.parse() == Ok(peer.address.ip());
    let Some((rank, peer)) = (0..).zip(&peers).find(|(_, peer)| is_named(peer)) else {
        let names = Vec::from_iter(peers.iter().filter_map(|peer| Some(&**peer.names.first()?)));
        return Err(RshError::NotAPeer { host, names: names.join(", ") });
    };
    let shell = std::env::var_os("SHELL")
        .filter(|_| rsh.uses_own_shell || command.is_empty())
        .unwrap_or("/bin/sh".into());
    let arguments = if command.is_empty() { vec![] } else { vec!["-c".into(), command] };
    if peer.address.port() == 0 {
        let mut shell = std::process::Command::new(shell);
        if !reads_input {
            shell.stdin(std::process::Stdio::null());
        }
        return Ok(Err(shell.args(arguments).exec()).doing("run the shell")?);
    }
    let connection = connect(peer.address, &key, rank).await.map_err(|cause| {
        RshError::Unreachable { host: host.clone(), address: peer.address, cause }
    })?;
    let passes_terminal = wants_terminal || arguments.is_empty();
    let run = Run { words: [vec![shell], arguments].concat(), ..Run::default() };
    let attachment = Attachment { passes_input: reads_input, passes_terminal, signals: None };
    let exit = call(Session::new(connection), run, attachment).await;
    exit.map(Exit::code).ok_or(RshError::Lost(host))
}

#[derive(Debug, PartialEq)]
struct Invocation {
    host: String,
    /// Empty for a shell.
    command: OsString,
    reads_input: bool,
    wants_terminal: bool,
}

impl Invocation {
    /// As with `ssh`, options may stand on either side of the host.
    fn parse(words: &[OsString]) -> Option<Self> {
        let (mut host, mut flags, mut first) = (None, Vec::<u8>::new(), None);
        let mut words = words.iter();
        while first.is_none()
            && let Some(word) = words.next()
        {
            match word.as_bytes().strip_prefix(b"-") {
                Some(letters) => {
                    let valued = letters.iter().position(|letter| VALUED_OPTIONS.contains(letter));
                    flags.extend(&letters[..valued.unwrap_or(letters.len())]);
                    if valued.is_some_and(|position| position + 1 == letters.len()) {
                        words.next()?;
                    }
                }
                None if host.is_none() => host = word.to_str()?.rsplit('@').next(),
                None => first = Some(word),
            }
        }
        Some(Self {
            host: host?.into(),
            command: Vec::from_iter(first.into_iter().chain(words).cloned()).join(OsStr::new(" ")),
            reads_input: !flags.contains(&b'n'),
            wants_terminal: flags.contains(&b't'),
        })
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
            let (host, command) = ("vm1".into(), "ls -n".into());
            let expected = Invocation { host, command, reads_input, wants_terminal: false };
            assert_eq!(parse(line), Some(expected), "{line}");
        }
    }

    #[test]
    fn a_host_is_required() {
        assert_eq!(parse("-x -l alice"), None);
    }
}
