//! The link to a guest's agent. Nothing that comes over it is trusted.

use futures_util::stream::SplitStream;
use futures_util::{SinkExt, StreamExt};
use std::time::{Duration, SystemTime};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use topcluster_model::{SaveId, VmUsage};
use topcluster_protocol::guest::{Binding, GuestSize, GuestToHost, HostToGuest, Network, Tenant};
use topcluster_protocol::{Link, from_a_job, serial_link};

use super::console;
use super::error::VmError;

/// A port may lose what is sent just as it is connected.
const REPEAT_BIND: Duration = Duration::from_secs(1);
const REASON_CHARACTERS: usize = 1000;

pub(super) struct Guest {
    incoming: SplitStream<Link<UnixStream, GuestToHost, HostToGuest>>,
    /// Written by a task of its own, so that a guest that does not read is still heard.
    pub(super) outgoing: mpsc::Sender<HostToGuest>,
    /// What the guest reports of memory and disk running out since it was last bound to a job.
    pub(super) shortages: VmUsage,
    _writer: JoinSet<()>,
}

impl Guest {
    pub(super) fn new(port: UnixStream) -> Self {
        let (mut sink, incoming) = from_a_job(serial_link(port)).split();
        let (outgoing, mut queue) = mpsc::channel(4);
        let mut writer = JoinSet::new();
        writer.spawn(async move {
            while let Some(message) = queue.recv().await
                && sink.send(message).await.is_ok()
            {}
        });
        Self { incoming, outgoing, shortages: VmUsage::default(), _writer: writer }
    }

    /// Cancel-safe. QEMU holds the other end, so the link ends only when QEMU does.
    pub(super) async fn next(&mut self) -> Result<GuestToHost, VmError> {
        match self.incoming.next().await {
            Some(Ok(GuestToHost::Failed { reason })) => {
                Err(VmError::Guest(console::printable(&reason, REASON_CHARACTERS)))
            }
            Some(Ok(message)) => {
                match message {
                    GuestToHost::OomKills(count) => self.shortages.oom_kills = count,
                    GuestToHost::DiskFilled => self.shortages.disk_filled = true,
                    _ => {}
                }
                Ok(message)
            }
            Some(Err(_)) | None => Err(VmError::Stopped),
        }
    }

    /// Call this before `bind`: an early `Bind` would wait in the port, and set a stale clock.
    pub(super) async fn booted(&mut self) -> Result<(), VmError> {
        while self.next().await? != GuestToHost::Booted {}
        Ok(())
    }

    pub(super) async fn bind(
        &mut self,
        hostname: &str,
        network: Option<Network>,
        size: Option<GuestSize>,
        tenant: Option<Tenant>,
    ) -> Result<(), VmError> {
        let (nonce, seed, now) = (u64::from_ne_bytes(random()?), random()?, SystemTime::now());
        if tenant.is_some() {
            self.shortages = VmUsage::default();
        }
        let binding =
            Binding { nonce, hostname: hostname.into(), now, seed, network, size, tenant };
        loop {
            let fresh = Binding { now: SystemTime::now(), ..binding.clone() };
            self.send(HostToGuest::Bind(Box::new(fresh))).await?;
            let repeat = Instant::now() + REPEAT_BIND;
            while let Ok(message) = timeout_at(repeat, self.next()).await {
                match message? {
                    GuestToHost::Bound { nonce: echoed } if echoed == nonce => return Ok(()),
                    GuestToHost::Booted => break,
                    _ => {}
                }
            }
        }
    }

    /// The guest's agent starts again, inside the image.
    pub(super) async fn enter_own_image(&mut self) -> Result<(), VmError> {
        loop {
            self.send(HostToGuest::EnterOwnImage).await?;
            if let Ok(booted) = timeout(REPEAT_BIND, self.booted()).await {
                return booted;
            }
        }
    }

    /// Gives how much of each cell's added memory the guest cannot do without.
    pub(super) async fn release(&mut self) -> Result<Vec<u64>, VmError> {
        self.send(HostToGuest::Release).await?;
        loop {
            if let GuestToHost::Released { kept_mib } = self.next().await? {
                return Ok(kept_mib);
            }
        }
    }

    /// Gives the digest of what the file server has saved. The guest repeats the calls that are lost here.
    pub(super) async fn freeze(
        &mut self,
        save: SaveId,
        grace: Duration,
    ) -> Result<Option<String>, VmError> {
        self.send(HostToGuest::Freeze(save)).await?;
        let printable = |text: String| console::printable(&text, REASON_CHARACTERS);
        loop {
            if let GuestToHost::Frozen(files) =
                timeout(grace, self.next()).await.map_err(|_| VmError::HeartbeatLost)??
            {
                return files
                    .map(|it| it.map(printable))
                    .map_err(|it| VmError::NotFrozen(printable(it)));
            }
        }
    }

    pub(super) async fn wipe(&mut self) -> Result<(), VmError> {
        self.send(HostToGuest::Wipe).await?;
        while self.next().await? != GuestToHost::Wiped {}
        Ok(())
    }

    async fn send(&self, message: HostToGuest) -> Result<(), VmError> {
        self.outgoing.send(message).await.map_err(|_| VmError::Stopped)
    }
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], VmError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(VmError::Random).and(Ok(bytes))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    fn pair() -> (Guest, Link<UnixStream, HostToGuest, GuestToHost>) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        (Guest::new(ours), serial_link(theirs))
    }

    #[tokio::test]
    async fn all_before_the_matching_answer_is_ignored() {
        let (mut guest, mut agent) = pair();
        let answer = async {
            let Some(Ok(HostToGuest::Bind(binding))) = agent.next().await else { panic!() };
            agent.get_mut().write_all(b"\x30half a frame").await.unwrap();
            for message in [
                GuestToHost::Bound { nonce: !binding.nonce },
                GuestToHost::Wiped,
                GuestToHost::Booted,
            ] {
                agent.send(message).await.unwrap();
            }
            assert!(matches!(agent.next().await, Some(Ok(HostToGuest::Bind(_)))));
            agent.send(GuestToHost::Bound { nonce: binding.nonce }).await.unwrap();
            agent.send(GuestToHost::Heartbeat).await.unwrap();
        };
        tokio::join!(guest.bind("vm", None, None, None), answer).0.unwrap();
        assert_eq!(guest.next().await.unwrap(), GuestToHost::Heartbeat);
    }

    #[tokio::test]
    async fn the_end_of_qemu_ends_every_wait() {
        let (mut guest, _) = pair();
        assert!(matches!(guest.booted().await, Err(VmError::Stopped)));
    }
}
