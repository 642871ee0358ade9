//! Keeps a VM within its allocation: in the keeper's cgroups and on its processors, running only
//! while the keeper does, and reaching only its job's nodes. The guest starts only after all that.

use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use nix::sched::CpuSet;
use nix::unistd::Pid;
use tokio::time::{Instant, sleep};
use topcluster_machine::{FileError, OnFile};
use topcluster_model::{VmLoss, VmUsage};
use topcluster_protocol::guest::{HostToGuest, Shares};
use topcluster_relay::{JobCgroups, VmEvents};

use super::error::VmError;
use super::guest::random;
use super::layout::Layout;
use super::pinning::{Pinning, members};
use super::record::{Confinement, Phase, Saves, Tenancy};
use super::state::Vm;
use crate::checkpoints::CheckpointError;
use crate::file_server::FileServer;
use crate::process::{Process, offset_in};

const PID_FILES: &str = "/run/libvirt/qemu";
/// Suspension is polled, since only a process's parent is told that it has been stopped.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const LOAD_INTERVAL: Duration = Duration::from_millis(5);
/// A scheduler that kills a job may reach QEMU this much sooner than the keeper.
const KILL_SKEW: Duration = Duration::from_millis(300);

impl Vm {
    pub(super) async fn begin_tenancy(
        &mut self,
        Tenancy { order, owner }: &Tenancy,
        keeper: Option<Pid>,
    ) -> Result<(), VmError> {
        self.record.confinement.keeper = keeper.and_then(|pid| Process::find(pid.as_raw()));
        self.record.confinement.cgroups = JobCgroups::of(keeper).map_err(VmError::Cgroups)?;
        let (host, address) = (&self.host, self.record.address);
        let token = hex::encode(random::<32>()?);
        let server =
            FileServer::start(&host.config(), &host.node_agent, address, owner, token, order).await;
        self.record.confinement.file_server = server.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => CheckpointError::Storage(error.to_string()).into(),
            _ => VmError::FileServer(error),
        })?;
        Ok(())
    }

    pub(super) fn end_tenancy(&mut self) -> Result<(), VmError> {
        let Confinement { qemu, cgroups, .. } = &self.record.confinement;
        let pid = qemu.and_then(Process::pid).ok_or(VmError::Stopped)?;
        cgroups.release(pid).map_err(VmError::Cgroups)?;
        self.helpers().for_each(Process::kill);
        let _ = fs::remove_file(self.instance.dir.router_settings());
        let qemu = self.record.confinement.qemu;
        qemu.inspect(|qemu| qemu.forget_peak_memory());
        self.record.saves = Saves::default();
        let earlier_cpu_seconds = qemu.and_then(Process::cpu_seconds).unwrap_or(0.0);
        self.record.confinement =
            Confinement { qemu, earlier_cpu_seconds, ..Confinement::default() };
        Ok(())
    }

    /// Tells whether a failed VM was ended by its job's scheduler or limits.
    pub(super) async fn loss_caused_by_allocation(&self) -> Option<VmLoss> {
        let Confinement { keeper, cgroups, .. } = &self.record.confinement;
        if !cgroups.is_empty() {
            sleep(KILL_SKEW).await;
        }
        // If jobs share a cgroup, the kernel may have killed another job's process.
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
        self.record.confinement.qemu.into_iter().chain(self.helpers())
    }

    /// The owner's processes that serve the guest.
    fn helpers(&self) -> impl Iterator<Item = Process> {
        let Confinement { file_server, router, .. } = &self.record.confinement;
        file_server.iter().map(|it| it.process).chain(router.map(|it| it.process))
    }

    pub(super) fn shares(&self) -> Option<Shares> {
        self.record.confinement.file_server.as_ref().map(|server| server.shares.clone())
    }

    fn cpus(&self) -> Option<CpuSet> {
        self.record.confinement.keeper?.cpus()
    }

    /// Makes QEMU start on the keeper's processors, with its memory beside them.
    pub(super) fn pinning(&self) -> Pinning {
        let cpus = self.cpus().as_ref().map(members).unwrap_or_default();
        self.record.layout.as_ref().map(|layout| Pinning::new(layout, cpus)).unwrap_or_default()
    }

    /// Records the QEMU of a domain that has just started, so that the next agent can take it over.
    pub(super) fn find_qemu(&mut self) -> Result<(), VmError> {
        self.record.confinement.qemu = self.qemu()?;
        Ok(self.instance.dir.store(&self.record)?)
    }

    pub(super) fn qemu(&self) -> Result<Option<Process>, FileError> {
        let file = Path::new(PID_FILES).join(format!("{}.pid", self.record.name));
        let pid = fs::read_to_string(&file)
            .and_then(|pid| pid.trim().parse().map_err(|_| io::ErrorKind::InvalidData.into()));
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
        let pinning = self.pinning();
        tokio::select! {
            restored = self.instance.domain.restore(memory.clone(), move |xml| pinning.apply(xml)) => restored?,
            () = admit => {}
        }
        self.find_qemu()
    }

    pub(super) async fn run_confined(&mut self, tenancy: &Tenancy) -> Result<(), VmError> {
        self.confine(tenancy).await?;
        Ok(self.instance.domain.resume().await?)
    }

    pub(super) async fn confine(&mut self, tenancy: &Tenancy) -> Result<(), VmError> {
        self.instance.guest().await?;
        self.connect_network(tenancy).await?;
        let cgroups = &self.record.confinement.cgroups;
        for pid in self.processes().filter_map(Process::pid) {
            cgroups.admit(pid).map_err(VmError::Cgroups)?;
        }
        self.pin()
    }

    /// This bypasses libvirt, whose cgroups QEMU has left.
    fn pin(&self) -> Result<(), VmError> {
        let Some(cpus) = self.cpus() else { return Ok(()) };
        let vcpus = self.record.layout.as_ref().map(Layout::vcpus).unwrap_or_default();
        // QEMU names a vCPU's thread `CPU 3/KVM`.
        let own = |thread: &str| {
            let vcpu: u32 = thread.strip_prefix("CPU ")?.split_once('/')?.0.parse().ok()?;
            vcpus.iter().find(|(it, _)| *it == vcpu)?.1
        };
        let confine = |process: Process| process.confine_threads(&cpus, own);
        self.processes().try_for_each(confine).map_err(VmError::Unconfined)
    }

    /// Pauses the VM while its job is suspended, and returns how long that was.
    pub(super) async fn follow_keeper(&mut self) -> Result<Duration, VmError> {
        let (keeper, began) = (self.record.confinement.keeper, Instant::now());
        let is_suspended = || keeper.is_some_and(Process::is_suspended);
        if is_suspended() {
            self.note_suspension(true)?;
            // A QEMU that is frozen with the keeper would not answer libvirt.
            if !self.record.confinement.qemu.is_some_and(Process::is_suspended) {
                self.instance.domain.pause().await?;
            }
            tracing::info!("{} is paused, because its job is suspended", self.record.name);
            while is_suspended() {
                sleep(CHECK_INTERVAL).await;
            }
        }
        if self.record.confinement.router.is_some_and(|router| router.process.pid().is_none()) {
            return Err(VmError::RouterEnded);
        }
        if !self.record.confinement.is_suspended {
            return Ok(Duration::ZERO);
        }
        self.pin()?;
        self.instance.domain.resume().await?;
        self.note_suspension(false)?;
        // A guest that takes no messages is about to miss its heartbeat.
        let set_clock = HostToGuest::SetClock(SystemTime::now());
        let _ = self.instance.guest().await?.outgoing.try_send(set_clock);
        Ok(began.elapsed())
    }

    fn note_suspension(&mut self, is_suspended: bool) -> Result<(), VmError> {
        self.record.confinement.is_suspended = is_suspended;
        Ok(self.instance.dir.store(&self.record)?)
    }

    /// Reports nothing unless the VM is bound and its QEMU still runs.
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
