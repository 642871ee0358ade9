//! Keeps a VM within its hold: in the keeper's cgroups and on its processors, running only while
//! the keeper does, and reaching only its job's nodes. No guest instruction runs before all of that
//! is in force.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::{Duration, SystemTime};

use nix::sched::CpuSet;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use topcluster_model::VmUsage;
use topcluster_protocol::guest::{Account, HostToGuest, Shares};
use topcluster_protocol::host::VmLoss;
use topcluster_protocol::node::NodeOrder;
use topcluster_relay::{JobCgroups, VmEvents};

use super::dir::Phase;
use super::{Vm, VmError};
use crate::destination::Destination;
use crate::file_server::FileServer;
use crate::files::{FileError, OnFile};
use crate::packet_filter::PacketFilter;
use crate::process::{Process, offset_in};

const PID_FILES: &str = "/run/libvirt/qemu";
/// Only a process's parent is told that it has been stopped.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const LOAD_INTERVAL: Duration = Duration::from_millis(5);
const USAGE_INTERVAL: Duration = Duration::from_secs(30);
/// A scheduler that kills a job may reach QEMU this much sooner than the keeper.
const KILL_SKEW: Duration = Duration::from_millis(300);
const DNS: u16 = 53;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Confinement {
    qemu: Option<Process>,
    /// QEMU's CPU time that earlier jobs account for.
    earlier_cpu_seconds: f64,
    keeper: Option<Process>,
    #[serde(default)]
    cgroups: JobCgroups,
    is_suspended: bool,
    file_server: Option<FileServer>,
    /// The job's nodes, and the scheduler's servers if the guest has joined it.
    peers: BTreeSet<Ipv4Addr>,
}

/// When a bound VM is next looked after.
pub(super) struct Watch {
    pub(super) next_look: Instant,
    next_report: Instant,
}

impl Watch {
    pub(super) fn begin() -> Self {
        let now = Instant::now();
        Self { next_look: now + LOOK_INTERVAL, next_report: now + USAGE_INTERVAL }
    }
}

impl Vm {
    /// Begins a tenancy.
    pub(super) fn take_in(&mut self, owner: &Account, keeper: Option<Pid>) -> Result<(), VmError> {
        self.record.confinement.keeper = keeper.and_then(|pid| Process::find(pid.as_raw()));
        self.record.confinement.cgroups =
            keeper.map(JobCgroups::of).transpose()?.unwrap_or_default();
        let (host, address) = (&self.host, self.record.address);
        let server = FileServer::start(&host.config, &host.node_agent, address, owner);
        self.record.confinement.file_server = server.map_err(VmError::FileServer)?;
        Ok(())
    }

    /// Ends a tenancy, once the VM is paused.
    pub(super) fn see_off(&mut self) -> Result<(), VmError> {
        let Confinement { qemu, cgroups, .. } = &self.record.confinement;
        cgroups.release(qemu.and_then(Process::pid).ok_or(VmError::Stopped)?)?;
        let Confinement { qemu, file_server, .. } = std::mem::take(&mut self.record.confinement);
        file_server.inspect(|server| server.process.kill());
        qemu.inspect(|qemu| qemu.forget_peak_memory());
        let earlier_cpu_seconds = qemu.and_then(Process::cpu_seconds).unwrap_or(0.0);
        self.record.confinement =
            Confinement { qemu, earlier_cpu_seconds, ..Confinement::default() };
        Ok(())
    }

    /// For a VM that has failed: whether that was the doing of its job's scheduler or limits.
    pub(super) async fn loss_by_its_hold(&self) -> Option<VmLoss> {
        let Confinement { keeper, cgroups, .. } = &self.record.confinement;
        if !cgroups.is_empty() {
            sleep(KILL_SKEW).await;
        }
        // Where the scheduler makes no cgroup for each job, the kill may have been in another.
        if cgroups.ran_out_of_memory() && self.processes().any(|it| it.pid().is_none()) {
            return Some(VmLoss::OutOfMemory);
        }
        keeper.is_some_and(|keeper| keeper.pid().is_none()).then_some(VmLoss::KeeperLeft)
    }

    /// Frees the cores at once, even while libvirtd is away.
    pub(super) fn kill(&self) {
        self.processes().for_each(Process::kill);
    }

    fn processes(&self) -> impl Iterator<Item = Process> {
        let Confinement { qemu, file_server, .. } = &self.record.confinement;
        qemu.iter().copied().chain(file_server.iter().map(|server| server.process))
    }

    pub(super) fn shares(&self) -> Option<Shares> {
        self.record.confinement.file_server.as_ref().map(|server| server.shares.clone())
    }

    fn cpus(&self) -> Option<CpuSet> {
        self.record.confinement.keeper?.cpus()
    }

    /// Edits a domain's description, so that QEMU starts on the held processors.
    pub(super) fn pinning(&self) -> impl FnOnce(&str) -> String + Clone + Send + use<> {
        let (cores, cpus) = (self.record.cores, self.cpus());
        move |xml| pinned(xml, cores, cpus.as_ref())
    }

    /// For a domain that has just started. Until now, a successor could not know whether it would.
    pub(super) fn find_qemu(&mut self) -> Result<(), VmError> {
        self.record.confinement.qemu = self.qemu()?;
        Ok(self.instance.dir.store(&self.record)?)
    }

    fn qemu(&self) -> Result<Option<Process>, FileError> {
        let file = Path::new(PID_FILES).join(format!("{}.pid", self.record.name));
        let pid =
            fs::read_to_string(&file).and_then(|pid| pid.trim().parse().map_err(io::Error::other));
        Ok(Process::find(pid.on("read", &file)?))
    }

    /// Memory is charged to the cgroup in which it is first touched, so QEMU enters the job's as
    /// it begins to read the saved state. Any sooner, and libvirt could not place its threads.
    pub(super) async fn restore_confined(&mut self) -> Result<(), VmError> {
        let (memory, cgroups) = (self.instance.dir.memory(), &self.record.confinement.cgroups);
        let admit = async {
            let mut start = None;
            while !cgroups.is_empty() {
                sleep(LOAD_INTERVAL).await;
                let pid = self.qemu().ok().flatten().and_then(Process::pid);
                if let Some((pid, offset)) = pid.and_then(|it| Some((it, offset_in(it, &memory)?)))
                    && offset > *start.get_or_insert(offset)
                {
                    // If this fails, so does `run_confined`.
                    let _ = cgroups.admit(pid);
                    break;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            restored = self.instance.domain.restore(memory.clone(), self.pinning()) => restored?,
            () = admit => {}
        }
        self.find_qemu()
    }

    /// Lets a paused domain run.
    pub(super) async fn run_confined(&mut self) -> Result<(), VmError> {
        self.instance.guest().await?;
        let cgroups = &self.record.confinement.cgroups;
        self.processes().filter_map(Process::pid).try_for_each(|pid| cgroups.admit(pid))?;
        self.pin()?;
        self.filter_network().await?;
        Ok(self.instance.domain.resume().await?)
    }

    /// Not through libvirt, whose cgroups QEMU has left.
    fn pin(&self) -> Result<(), VmError> {
        let Some(cpus) = self.cpus() else { return Ok(()) };
        self.processes().try_for_each(|it| it.confine_threads(&cpus)).map_err(VmError::Unconfined)
    }

    async fn filter_network(&self) -> Result<(), VmError> {
        let (config, Confinement { qemu, peers, file_server, .. }) =
            (&self.host.config, &self.record.confinement);
        let mut open = config.destinations.clone();
        open.extend(
            ipv4(config.name_servers.iter().copied()).map(|server| Destination::port(server, DNS)),
        );
        open.extend(
            file_server
                .iter()
                .map(|it| Destination::port(*it.shares.server.ip(), it.shares.server.port())),
        );
        let namespace =
            qemu.and_then(|qemu| qemu.network_namespace().ok()).ok_or(VmError::Stopped)?;
        let filter = PacketFilter::new(self.record.address, peers, &open);
        filter.install(namespace).await.map_err(VmError::Unfiltered)
    }

    /// Lets the guest reach the machines that an order names, before it has the order.
    pub(super) async fn open_network_for(&mut self, order: &NodeOrder) -> Result<(), VmError> {
        let named: Vec<_> = match order {
            NodeOrder::Join(enrolment) => enrolment.hosts.iter().map(|(_, it)| *it).collect(),
            NodeOrder::Launch(launch) => launch.members.iter().map(|it| it.address).collect(),
            _ => return Ok(()),
        };
        let (own, peers) = (self.record.address, &mut self.record.confinement.peers);
        let known = peers.len();
        peers.extend(ipv4(named).filter(|address| *address != own));
        if peers.len() > known {
            self.filter_network().await?;
            self.instance.dir.store(&self.record)?;
        }
        Ok(())
    }

    /// Returns how long the VM stood still meanwhile.
    pub(super) async fn look(
        &mut self,
        watch: &mut Watch,
        events: &VmEvents,
    ) -> Result<Duration, VmError> {
        let standstill = self.follow_keeper().await?;
        let now = Instant::now();
        watch.next_look = now + LOOK_INTERVAL;
        if now >= watch.next_report {
            watch.next_report = now + USAGE_INTERVAL;
            self.report_usage(events);
        }
        Ok(standstill)
    }

    /// Pauses the VM for as long as its hold is suspended, and returns how long that was.
    pub(super) async fn follow_keeper(&mut self) -> Result<Duration, VmError> {
        let (keeper, began) = (self.record.confinement.keeper, Instant::now());
        let is_suspended = || keeper.is_some_and(Process::is_suspended);
        if is_suspended() {
            self.note_suspension(true)?;
            // A QEMU that is frozen with the keeper would not answer libvirt.
            if !self.record.confinement.qemu.is_some_and(Process::is_suspended) {
                self.instance.domain.pause().await?;
            }
            tracing::info!("{} is paused, because its hold is suspended", self.record.name);
            while is_suspended() {
                sleep(LOOK_INTERVAL).await;
            }
        }
        if !self.record.confinement.is_suspended {
            return Ok(Duration::ZERO);
        }
        self.pin()?;
        self.instance.domain.resume().await?;
        self.note_suspension(false)?;
        // A guest that takes no messages is about to miss its heartbeat.
        let _ = self
            .instance
            .guest()
            .await?
            .outgoing
            .try_send(HostToGuest::SetClock(SystemTime::now()));
        Ok(began.elapsed())
    }

    fn note_suspension(&mut self, is_suspended: bool) -> Result<(), VmError> {
        self.record.confinement.is_suspended = is_suspended;
        Ok(self.instance.dir.store(&self.record)?)
    }

    /// Says nothing unless the VM is bound and its QEMU is there to be measured.
    pub(super) fn report_usage(&self, events: &VmEvents) {
        let Confinement { qemu, earlier_cpu_seconds, .. } = self.record.confinement;
        if matches!(self.record.phase, Phase::Bound(_))
            && let Some(cpu_seconds) = qemu.and_then(Process::cpu_seconds)
            && let Some(peak_memory_mib) = qemu.and_then(Process::peak_memory_mib)
        {
            let cpu_seconds = ((cpu_seconds - earlier_cpu_seconds) * 100.0).round() / 100.0;
            events.used(VmUsage { cpu_seconds, peak_memory_mib, ..self.instance.shortages() });
        }
    }
}

/// Guests have no other kind of address.
fn ipv4(addresses: impl IntoIterator<Item = IpAddr>) -> impl Iterator<Item = Ipv4Addr> {
    addresses.into_iter().filter_map(|address| match address.to_canonical() {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    })
}

/// A saved domain names the processors of its last job, which may be another's by now.
fn pinned(xml: &str, cores: u32, cpus: Option<&CpuSet>) -> String {
    let (before, after) = match xml.split_once("<cputune>") {
        Some((before, rest)) => (before, rest.split_once("</cputune>").map_or(rest, |it| it.1)),
        None => xml.split_at(xml.rfind("</domain>").unwrap_or(0)),
    };
    let Some(cpus) = cpus else { return [before, after].concat() };
    let held = (0..CpuSet::count()).filter(|cpu| cpus.is_set(*cpu) == Ok(true));
    let held = Vec::from_iter(held.map(|cpu| cpu.to_string())).join(",");
    let pins = (0..cores).map(|core| format!("<vcpupin vcpu='{core}' cpuset='{held}'/>"));
    format!(
        "{before}<cputune>{}<emulatorpin cpuset='{held}'/></cputune>{after}",
        pins.collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_names_only_the_latest_processors() {
        let (mut first, mut second) = (CpuSet::new(), CpuSet::new());
        first.set(0).and(second.set(2)).and(second.set(17)).unwrap();
        let saved = pinned("<domain><vcpu>1</vcpu></domain>", 1, Some(&first));
        assert_eq!(
            pinned(&saved, 1, Some(&second)),
            "<domain><vcpu>1</vcpu><cputune><vcpupin vcpu='0' cpuset='2,17'/>\
             <emulatorpin cpuset='2,17'/></cputune></domain>"
        );
        assert_eq!(pinned(&saved, 1, None), "<domain><vcpu>1</vcpu></domain>");
    }
}
