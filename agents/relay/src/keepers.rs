//! The socket on which keepers arrive. Every local user can connect, so nothing is taken on trust.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use nix::sched::sched_getaffinity;
use nix::unistd::{Pid, SysconfVar, sysconf};
use tokio::io::AsyncReadExt;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use topcluster_protocol::link;
use topcluster_protocol::node::{AgentToWorker, CHUNK_BYTES, WorkerToAgent};

use crate::events::{Arrival, Event, EventSender, KeeperKey, ORDER_QUEUE};

const INTRODUCTION_TIME: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(15);
const REPORT_BYTES: u64 = 2 * CHUNK_BYTES as u64;
/// A user may have this many connections more than the host has processors.
const SPARE_CONNECTIONS: usize = 256;

pub(crate) fn listen(socket: &Path) -> io::Result<UnixListener> {
    if let Some(directory) = socket.parent() {
        fs::create_dir_all(directory)?;
    }
    let is_socket = socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(socket).is_err() {
        fs::remove_file(socket)?;
    }
    let listener = UnixListener::bind(socket)?;
    fs::set_permissions(socket, Permissions::from_mode(0o666))?;
    Ok(listener)
}

pub(crate) async fn accept(listener: UnixListener, events: EventSender) {
    let processors = sysconf(SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(0);
    let most_per_user = SPARE_CONNECTIONS + usize::try_from(processors).unwrap_or(0);
    // Each connection holds a reference to its user's sender, so the references count them.
    let mut users: HashMap<u32, Arc<EventSender>> = HashMap::new();
    let mut connections = JoinSet::new();
    for connection in 0.. {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        users.retain(|_, source| Arc::strong_count(source) > 1);
        match accepted.and_then(|(stream, _)| Ok((stream.peer_cred()?, stream))) {
            Ok((peer, stream)) => {
                let user = users.entry(peer.uid()).or_insert_with(|| Arc::new(events.another()));
                if Arc::strong_count(user) <= most_per_user {
                    connections.spawn(serve_connection(stream, peer, connection, user.clone()));
                }
            }
            Err(error) => {
                tracing::warn!("a keeper cannot be accepted: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_connection(
    stream: UnixStream,
    peer: UCred,
    connection: u64,
    arrivals: Arc<EventSender>,
) {
    let (reader, writer) = stream.into_split();
    let reader = tokio::io::join(reader.take(REPORT_BYTES), tokio::io::sink());
    let mut reports = topcluster_protocol::from_a_job(link::<_, WorkerToAgent, ()>(reader));
    let mut sink = link::<_, (), AgentToWorker>(tokio::io::join(tokio::io::empty(), writer));

    let introduction = timeout(INTRODUCTION_TIME, reports.next()).await;
    let Ok(Some(Ok(introduction))) = introduction else { return };
    let Ok(Ok(user)) = spawn_blocking(move || topcluster_machine::account_name(peer.uid())).await
    else {
        tracing::warn!("the name of uid {} cannot be looked up", peer.uid());
        return;
    };
    let (keeper, allocation) = match introduction {
        WorkerToAgent::Keeping(keeper, allocation) => (keeper, *allocation),
        WorkerToAgent::Leaving(attempt) => {
            let (key, (stopped, stop)) = (KeeperKey { attempt, user }, oneshot::channel());
            // This takes no credit, which a stuck master could withhold. Connections are limited.
            arrivals.send_now(Event::KeeperLeaving { key, stopped });
            return drop(stop.await);
        }
        WorkerToAgent::Adopt(request) => {
            let (reply, answer) = oneshot::channel();
            arrivals.send(Event::Adopt { user, request, reply }).await;
            // The command asks again if it is not answered.
            if let Ok(Ok(answer)) = timeout(ANSWER_TIME, answer).await {
                let _ = sink.send(AgentToWorker::Adopted(answer)).await;
            }
            return;
        }
        WorkerToAgent::Report(_) => return,
    };
    let key = KeeperKey { attempt: keeper.attempt, user };
    // The kernel gives 0 for a peer outside our PID namespace.
    let pid = peer.pid().filter(|pid| *pid > 0).map(Pid::from_raw);
    let cpus = pid.and_then(|pid| sched_getaffinity(pid).ok());
    let (orders, mut queue) = mpsc::channel(ORDER_QUEUE);
    let arrival = Box::new(Arrival { connection, keeper, allocation, pid, cpus });
    arrivals.send(Event::KeeperArrived { key: key.clone(), arrival, orders }).await;

    let events = arrivals.another();
    let read = async {
        loop {
            reports.get_mut().reader_mut().set_limit(REPORT_BYTES);
            let Some(Ok(WorkerToAgent::Report(report))) = reports.next().await else { return };
            events.send(Event::KeeperReport { key: key.clone(), connection, report }).await;
        }
    };
    let write = async {
        while let Some(order) = queue.recv().await {
            // A keeper that has gone may have left reports, so only the reader ends the connection.
            if sink.send(order).await.is_err() {
                while queue.recv().await.is_some() {}
            }
        }
    };
    tokio::select! {
        () = read => {}
        () = write => {}
    }
    events.send_now(Event::KeeperHungUp { key, connection });
}
