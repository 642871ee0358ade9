//! The runner's side of remote start.

use std::ffi::OsStr;
use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use topcluster_protocol::{FrameError, link};

use super::handshake::Key;
use super::wire::{FAILURE, Request, Response, read_some};
use crate::error::{Cannot, Doing};
use crate::processes::Processes;
use crate::steps::ExecContext;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// How many connections may be in the handshake. More wait in the kernel's backlog.
const MAX_HANDSHAKES: usize = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Server {
    listener: TcpListener,
    pub(crate) port: u16,
    key: Key,
    rank: u32,
}

impl Server {
    pub(crate) async fn bind(address: IpAddr, key: Key, rank: u32) -> Result<Self, Cannot> {
        let action = format!("listen on {address} for the job's other nodes");
        let listener = TcpListener::bind((address, 0)).await.doing(&action)?;
        let port = listener.local_addr().doing(&action)?.port();
        Ok(Self { listener, port, key, rank })
    }

    pub(crate) async fn serve(self, context: Arc<ExecContext>, processes: Arc<Processes>) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        let mut sessions = JoinSet::new();
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let Ok((mut peer, _)) = self.listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            while sessions.try_join_next().is_some() {}
            let (key, rank) = (self.key.clone(), self.rank);
            let (context, processes) = (context.clone(), processes.clone());
            sessions.spawn(async move {
                if let Ok(Ok(())) = timeout(HANDSHAKE_LIMIT, key.admit(&mut peer, rank)).await {
                    drop(permit);
                    let _ = session(peer, &context, &processes).await;
                }
            });
        }
    }
}

/// If the client goes, the command loses its streams and runs on until the job ends, as under `ssh`.
async fn session(
    peer: TcpStream,
    context: &ExecContext,
    processes: &Processes,
) -> Result<(), FrameError> {
    peer.set_nodelay(true)?;
    let (mut responses, mut requests) = link::<_, Request, Response>(peer).split();
    let Some(Request::Run(text)) = requests.next().await.transpose()? else { return Ok(()) };
    let mut shell = context.command("/bin/sh");
    shell.arg("-c").arg(OsStr::from_bytes(&text));
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let started = processes.spawn(shell).and_then(|(child, exit)| Ok((pipes(child)?, exit)));
    let ((input, output, error), exit) = match started {
        Ok(started) => started,
        Err(error) => {
            let message = format!("topcluster-node: cannot run /bin/sh: {error}\n");
            responses.send(Response::Error(message.into())).await?;
            return responses.send(Response::Exited(FAILURE)).await;
        }
    };
    // This reads until the client closes: closing first, with input unread, would reset the
    // connection and could cost the client the end of the output.
    let mut feed = std::pin::pin!(async {
        let mut input = Some(input);
        while let Some(Ok(request)) = requests.next().await {
            let is_open = match (request, &mut input) {
                (Request::Input(data), Some(pipe)) => pipe.write_all(&data).await.is_ok(),
                _ => false,
            };
            input = input.filter(|_| is_open);
        }
    });
    let answer = async {
        let output = chunks(output).map(Response::Output);
        let both = stream::select(output, chunks(error).map(Response::Error));
        responses.send_all(&mut std::pin::pin!(both.map(Ok))).await?;
        responses.send(Response::Exited(exit.await.code())).await
    };
    tokio::select! {
        () = &mut feed => {}
        _ = answer => feed.await,
    }
    Ok(())
}

fn pipes(child: Child) -> io::Result<(ChildStdin, ChildStdout, ChildStderr)> {
    let Child { stdin: Some(input), stdout: Some(output), stderr: Some(error), .. } = child else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let (output, error) = (ChildStdout::from_std(output)?, ChildStderr::from_std(error)?);
    Ok((ChildStdin::from_std(input)?, output, error))
}

fn chunks(source: impl AsyncRead + Unpin) -> impl Stream<Item = bytes::Bytes> {
    stream::unfold(source, async |mut source| Some((read_some(&mut source).await?, source)))
}
