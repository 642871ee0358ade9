//! Sets the VM's clock, randomness, name and network at each `Bind`.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};
use nix::time::{ClockId, clock_settime};
use topcluster_protocol::guest::{Binding, Network, RUNNER_SOCKET};

use super::error::GuestError;
use super::{etc, network};
use crate::error::{Cannot, Doing, warn};

#[derive(Default)]
pub(super) struct Machine {
    /// The name and network in force. A job cannot change them, so a resume need not set them.
    identity: Option<(String, Option<Network>)>,
}

impl Machine {
    pub(super) fn prepare() -> Result<Self, Cannot> {
        umask(Mode::from_bits_truncate(0o022));
        fs::write("/proc/self/oom_score_adj", "-1000")
            .doing("shield the agent from the OOM killer")?;
        fs::create_dir_all(Path::new(RUNNER_SOCKET).with_file_name(""))
            .doing("make the directory of the runner's socket")?;
        // The wipe can find a job's message queues only through this mount.
        let (path, kind) = ("/dev/mqueue", Some("mqueue"));
        if fs::create_dir(path).is_ok()
            && let Err(error) = mount(kind, path, kind, MsFlags::MS_NOSUID, None::<&str>)
        {
            warn(format_args!("cannot mount {path}: {error}"));
        }
        // A job may keep all of its memory in /dev/shm, as it could on a larger host.
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        if let Err(error) = mount(None::<&str>, "/dev/shm", None::<&str>, flags, Some("size=100%"))
        {
            warn(format_args!("cannot enlarge /dev/shm: {error}"));
        }
        Ok(Self::default())
    }

    pub(super) fn adopt(&mut self, binding: &Binding) -> Result<(), GuestError> {
        wake(binding)?;

        let identity = Some((binding.hostname.clone(), binding.network.clone()));
        if self.identity != identity {
            let name = &binding.hostname;
            nix::unistd::sethostname(name).doing("set the host name")?;
            etc::write("/etc/hostname", &format!("{name}\n"))?;
            etc::write("/etc/machine-id", &machine_id().doing("choose a machine id")?)?;
            network::configure(binding.network.as_ref())?;
            let address = binding.network.as_ref().map_or(Ipv4Addr::LOCALHOST, |net| net.address);
            etc::name_guest(name, address.into())?;
            self.identity = identity;
        }
        Ok(())
    }
}

/// What a guest needs after any time in which it stood still.
pub(super) fn wake(binding: &Binding) -> Result<(), GuestError> {
    set_clock(binding.now)?;
    Ok(reseed(binding.seed).doing("reseed the random number generator")?)
}

pub(super) fn set_clock(now: SystemTime) -> Result<(), GuestError> {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(clock_settime(ClockId::CLOCK_REALTIME, now.into()).doing("set the clock")?)
}

/// `struct rand_pool_info` of random(4).
#[repr(C)]
struct Entropy {
    bits: libc::c_int,
    bytes: libc::c_int,
    data: [u8; 32],
}

nix::ioctl_write_ptr_bad!(add_entropy, nix::request_code_write!(b'R', 3, 8), Entropy);
nix::ioctl_none!(reseed_generator, b'R', 7);

/// Crediting the seed also spares a fresh guest the wait for entropy of its own.
fn reseed(seed: [u8; 32]) -> io::Result<()> {
    let device = File::open("/dev/urandom")?;
    // SAFETY: `Entropy` has the kernel's layout, and `bytes` is the length of its data.
    unsafe {
        add_entropy(device.as_raw_fd(), &Entropy { bits: 256, bytes: 32, data: seed })?;
        reseed_generator(device.as_raw_fd())?;
    }
    Ok(())
}

fn machine_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', ""))
}
