//! A keeper's socket, at which `exec` learns where its command is to run.
//!
//! An adopted job has no payload of ours, so its keeper also decides when it is over: when its
//! script is done, when the scheduler ends the allocation, or when idle nodes have the wrong software.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use topcluster_model::{Exit, Software};
use topcluster_protocol::link;
use topcluster_protocol::node::{Failure, Peer};
use topcluster_protocol::staging::GuestEntrance;

use super::host_commands::HostCommands;
use super::node::{Node, Ready};
use crate::remote::{self, Frame, Key};
use crate::software::covers;
use crate::sync::lock;
use crate::visit::{self, Entrance, Visit, Welcome};

const RECHECK: Duration = Duration::from_millis(20);
const PARTING_TIME: Duration = Duration::from_secs(1);

pub(super) struct Reception {
    shared: Arc<Shared>,
    commands: Arc<HostCommands>,
    /// The tasks that serve each guest's commands, by rank.
    serving: BTreeMap<u32, (GuestEntrance, AbortHandle)>,
    tasks: JoinSet<()>,
    listener: JoinSet<()>,
}

struct Shared {
    node: Arc<Node>,
    is_adopted: bool,
    /// The job's script has started the keepers, so only its end is the job's.
    has_script: bool,
    /// The processes that have come and are not done, with what each asks for.
    visitors: Mutex<BTreeMap<Pid, Software>>,
    latest_exit: Mutex<Option<Exit>>,
    stage: watch::Sender<Stage>,
    script_left: Notify,
}

#[derive(Clone)]
enum Stage {
    Open,
    Concluded,
    Closed(Option<Failure>),
}

impl Reception {
    pub(super) fn open(
        commands: HostCommands,
        is_adopted: bool,
        has_script: bool,
    ) -> std::io::Result<Self> {
        let (socket, node) = (visit::listen(&commands.socket)?, commands.node.clone());
        let (visitors, latest_exit, script_left) = Default::default();
        let stage = watch::Sender::new(Stage::Open);
        let shared = Arc::new(Shared {
            node,
            is_adopted,
            has_script,
            visitors,
            latest_exit,
            stage,
            script_left,
        });
        let mut listener = JoinSet::new();
        listener.spawn(shared.clone().listen(socket));
        let (commands, serving, tasks) = (Arc::new(commands), BTreeMap::new(), JoinSet::new());
        Ok(Self { shared, commands, serving, tasks, listener })
    }

    /// Each member of an array has an entrance of its own.
    pub(super) fn add_guest(&mut self, guest: GuestEntrance) {
        if self.serving.get(&guest.rank).is_some_and(|(known, _)| *known == guest) {
            return;
        }
        while self.tasks.try_join_next().is_some() {}
        let task = self.tasks.spawn(self.commands.clone().serve(guest.clone()));
        let host = guest.peers.get(guest.rank as usize).map(|peer| &peer.host);
        let expected = guest.peers.iter().filter(|peer| Some(&peer.host) == host).count();
        let (software, peers) = (guest.software.clone(), guest.peers.clone());
        self.serving.insert(guest.rank, (guest, task)).inspect(|(_, earlier)| earlier.abort());
        if self.serving.len() >= expected {
            let guests = self
                .serving
                .values()
                .map(|(guest, _)| (guest.rank, Entrance::Guest(guest.clone())));
            self.shared.node.ready.send_replace(Some(Ready {
                entrances: guests.collect(),
                software,
                peers,
            }));
        }
    }

    /// The scheduler is taking the allocation away, and has signalled the commands itself. Returns
    /// false if there are no nodes to give back in good order.
    pub(super) fn wind_up(&mut self) -> bool {
        let Some(ready) = self.shared.node.ready.borrow().clone() else { return false };
        let shared = self.shared.clone();
        if !shared.has_script && ready.entrances.first().is_some_and(|(rank, _)| *rank == 0) {
            self.tasks.spawn(async move {
                while shared.is_in_use(&ready) {
                    sleep(RECHECK).await;
                }
                shared.conclude(&ready).await;
            });
        }
        true
    }

    pub(super) async fn script_left(&self) {
        self.shared.script_left.notified().await;
    }

    pub(super) async fn close(mut self, failure: Option<Failure>) {
        self.shared.stage.send_replace(Stage::Closed(failure));
        let _ = timeout(PARTING_TIME, self.listener.join_next()).await;
    }
}

impl Shared {
    async fn listen(self: Arc<Self>, socket: UnixListener) {
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                connection = visit::accept(&socket) => drop(visits.spawn(self.clone().receive(connection))),
                _ = self.closed() => break,
            }
            while visits.try_join_next().is_some() {}
        }
        visits.join_all().await;
    }

    async fn closed(&self) -> Option<Failure> {
        let mut stage = self.stage.subscribe();
        let closed = stage.wait_for(|stage| matches!(stage, Stage::Closed(_))).await;
        match closed.as_deref() {
            Ok(Stage::Closed(failure)) => failure.clone(),
            _ => None,
        }
    }

    async fn receive(self: Arc<Self>, connection: UnixStream) {
        let pid = connection.peer_cred().ok().and_then(|peer| peer.pid()).map(Pid::from_raw);
        let (mut sink, mut visit) = link::<_, Visit, Welcome>(connection).split();
        let attend = async {
            let Some(Ok(Visit::Arrive { software, task, is_script })) = visit.next().await else {
                return;
            };
            self.forget_the_dead();
            lock(&self.visitors).extend(pid.map(|pid| (pid, software.clone())));
            let (mut changes, mut news) = (self.node.ready.subscribe(), self.node.news.subscribe());
            let ready = loop {
                if let Some(ready) = changes.borrow_and_update().clone() {
                    break ready;
                }
                tokio::select! {
                    _ = changes.changed() => {}
                    _ = news.changed() => {
                        let line = news.borrow().clone();
                        let _ = sink.send(Welcome::Progress(line)).await;
                    }
                }
            };
            let welcome = self.welcome(&ready, &software, task).await;
            let has_entered = matches!(welcome, Welcome::Enter(_));
            let _ = sink.send(welcome).await;
            while let Some(Ok(Visit::Done(exit))) = visit.next().await {
                lock(&self.visitors).retain(|other, _| Some(*other) != pid);
                *lock(&self.latest_exit) = Some(exit);
                if is_script && self.is_adopted {
                    self.conclude(&ready).await;
                }
            }
            if is_script && has_entered && self.is_adopted {
                self.script_left.notify_one();
            }
        };
        let failure = tokio::select! {
            () = attend => None,
            failure = self.closed() => failure,
        };
        if let Some(failure) = failure {
            let _ = sink.send(Welcome::Failed(failure)).await;
        }
    }

    async fn welcome(&self, ready: &Ready, wanted: &Software, task: u32) -> Welcome {
        if !matches!(*self.stage.borrow(), Stage::Open) {
            return Welcome::Leaving;
        }
        if covers(&ready.software, wanted) {
            let cores =
                |rank: u32| ready.peers.get(rank as usize).map_or(1, |it: &Peer| it.cores.max(1));
            let slots =
                ready.entrances.iter().flat_map(|(rank, it)| (0..cores(*rank)).map(move |_| it));
            return slots
                .cycle()
                .nth(task as usize % (1 << 16))
                .cloned()
                .map_or(Welcome::Leaving, Welcome::Enter);
        }
        // This keeper cannot tell whether another host's nodes are in use.
        let is_alone = ready.entrances.len() == ready.peers.len();
        if self.is_adopted && !self.has_script && is_alone && !self.is_in_use(ready) {
            self.conclude(ready).await;
            return Welcome::Leaving;
        }
        Welcome::Refused(ready.software.clone())
    }

    /// On bare metal a visitor turns into its command, and so never says that it is done.
    fn is_in_use(&self, ready: &Ready) -> bool {
        self.forget_the_dead();
        lock(&self.visitors).values().any(|wanted| covers(&ready.software, wanted))
    }

    fn forget_the_dead(&self) {
        lock(&self.visitors).retain(|pid, _| kill(*pid, None).is_ok());
    }

    async fn conclude(&self, ready: &Ready) {
        self.stage.send_replace(Stage::Concluded);
        let exit = lock(&self.latest_exit).unwrap_or(Exit::Code(0));
        match ready.entrances.first() {
            Some((rank, Entrance::Guest(guest))) => {
                // If the guest cannot be reached, its host is about to report it lost.
                if let Ok(mut it) =
                    remote::connect(guest.address, &Key::new(&guest.secret), *rank).await
                {
                    let _ = it.send(Frame::Conclude(exit)).await;
                }
            }
            _ => self.node.conclude(exit),
        }
    }
}
