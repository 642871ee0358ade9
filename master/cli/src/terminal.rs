//! This terminal, joined to a process on a node.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nix::pty::Winsize;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use reqwest::{Method, Response};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;
use topcluster_model::setup::{TerminalInput, WindowSize};

use crate::client::{Body, Client, ClientError, RECONNECT_PAUSE, retry};
use crate::error::Result;

/// This is as long as the node keeps the session for us.
const RECONNECT_LIMIT: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 64 << 10;

nix::ioctl_read_bad!(get_window_size, nix::libc::TIOCGWINSZ, Winsize);

/// Returns `None` unless both standard input and standard output are terminals.
pub(crate) fn window_size() -> Option<WindowSize> {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: `size` outlives the call.
    unsafe { get_window_size(1, &raw mut size) }.ok().filter(|_| io::stdin().is_terminal())?;
    Some(WindowSize { rows: size.ws_row, columns: size.ws_col })
}

pub(crate) struct Attachment<'a> {
    client: &'a Client,
    path: String,
    keys: mpsc::Sender<TerminalInput>,
    /// Input that is not sent yet. After a reconnection, the new request takes over this queue.
    unsent: Arc<Mutex<mpsc::Receiver<TerminalInput>>>,
}

impl<'a> Attachment<'a> {
    /// `path` is a route that answers as `/jobs/{id}/terminal` does.
    pub(crate) fn new(client: &'a Client, path: String) -> Self {
        let (keys, unsent) = mpsc::channel(1);
        Self { client, path, keys, unsent: Arc::new(unsent.into()) }
    }

    pub(crate) async fn connect(&self) -> Result<Response, ClientError> {
        let lines = futures_util::stream::unfold(self.unsent.clone(), async |unsent| {
            let input = unsent.lock().await.recv().await?;
            let line = serde_json::to_string(&input).map(|json| Bytes::from(json + "\n"));
            Some((line.map_err(io::Error::from), unsent))
        });
        self.client
            .send(Method::POST, &self.path, Body::stream("application/x-ndjson", lines))
            .await
    }

    /// Passes keys and output until the node closes the session, riding out a master's restart.
    pub(crate) async fn relay(&self, mut output: Response) -> Result<()> {
        let _raw = window_size().map(|_| RawMode::enter()).transpose()?;
        let keys = self.keys.clone();
        // Nothing can interrupt this read, so it has a thread that is never waited for.
        std::thread::Builder::new().spawn(move || read_keys(&keys))?;
        let mut resizes = signal(SignalKind::window_change())?;
        let follow_size = async {
            while let Some(size) = window_size() {
                let _ = self.keys.send(TerminalInput::Resized(size)).await;
                resizes.recv().await;
            }
            std::future::pending().await
        };
        let print = async {
            loop {
                match output.chunk().await {
                    Ok(None) => return Ok(()),
                    Ok(Some(piece)) => {
                        io::stdout().write_all(&piece).and_then(|()| io::stdout().flush())?
                    }
                    Err(_) => {
                        sleep(RECONNECT_PAUSE).await;
                        output = retry(RECONNECT_LIMIT, async || self.connect().await).await?;
                    }
                }
            }
        };
        tokio::select! {
            end = print => end,
            never = follow_size => never,
        }
    }
}

fn read_keys(keys: &mpsc::Sender<TerminalInput>) -> Option<()> {
    let mut buffer = vec![0; READ_BYTES];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
        keys.blocking_send(TerminalInput::Typed(buffer[..count].into())).ok()?;
    }
    keys.blocking_send(TerminalInput::Ended).ok()
}

/// Every key goes to the node, Ctrl-C too, until this is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
