//! Sets the VM's clock, randomness, name, network and size at each `Bind`.

use std::fs::{self, File};
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};
use nix::time::{ClockId, clock_settime};
use topcluster_protocol::guest::{Binding, Network, RUNNER_SOCKET};

use super::error::GuestError;
use super::size::Size;
use super::{etc, network};
use crate::error::{Doing, warn};
use crate::own_image;

const RANDOM_UUID: &str = "/proc/sys/kernel/random/uuid";

pub(super) struct Machine {
    /// The name and network in force. A job cannot change them, so a resume need not set them.
    identity: Option<(String, Option<Network>)>,
    pub(super) size: Size,
}

impl Machine {
    pub(super) fn prepare() -> Result<Self, GuestError> {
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
        network::prepare()?;
        // Most jobs begin with these, which a clone then need not read from its disk.
        for shell in ["/bin/sh", "/bin/bash"].into_iter().filter(|_| !own_image::is_in_use()) {
            let _ = Command::new(shell).args(["-c", ":"]).status();
        }
        Ok(Self { identity: None, size: Size::least()? })
    }

    pub(super) fn adopt(&mut self, binding: &Binding) -> Result<(), GuestError> {
        wake(binding)?;

        let identity = Some((binding.hostname.clone(), binding.network.clone()));
        if self.identity != identity {
            let name = &binding.hostname;
            nix::unistd::sethostname(name).doing("set the host name")?;
            etc::write("/etc/hostname", &format!("{name}\n"))?;
            etc::write("/etc/machine-id", &machine_id().doing("choose a machine id")?)?;
            if self.identity.is_none() {
                renew_boot_id().doing("choose a boot id")?;
            }
            binding.network.iter().try_for_each(network::configure)?;
            let address = binding.network.as_ref().map_or(Ipv4Addr::LOCALHOST, |net| net.address);
            etc::name_guest(name, address.into())?;
            self.identity = identity;
        }
        binding.size.iter().try_for_each(|size| self.size.take(size))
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

/// Linux chooses the id when it is first read, which without systemd is after the reseeding. It is
/// covered only if need be, because that keeps unprivileged containers from mounting `/proc`.
fn renew_boot_id() -> io::Result<()> {
    if !Path::new("/run/systemd/system").exists() {
        return Ok(());
    }
    let own = Path::new(RUNNER_SOCKET).with_file_name("boot_id");
    fs::write(&own, fs::read(RANDOM_UUID)?)?;
    let (none, boot_id) = (None::<&str>, "/proc/sys/kernel/random/boot_id");
    Ok(mount(Some(&own), boot_id, none, MsFlags::MS_BIND, none)?)
}

fn machine_id() -> io::Result<String> {
    Ok(fs::read_to_string(RANDOM_UUID)?.replace('-', ""))
}
