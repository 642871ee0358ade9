//! What the front node and each host see of the machine's files and of the sandbox's own.
//!
//! The sandbox's directory is reached only through mounts at ordinary paths, so its own path may
//! be long, odd or closed to the sandbox's users.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use super::accounts::{self, Account, BUILDER};
use super::error::{Context, Result};
use super::layout::{
    self, CACHE, HOST_STATE, MASTER_STATE, PREFIX, PROGRAMS, SLURM_STATE, SandboxDir,
};
use super::mounts::{self, Pinned};
use super::programs::Program;
use super::settings::{Host, Settings};
use super::{cgroups, images, pbs};

const PRIVATE: &str = "/run/sandbox/private";

/// The machine's directories that get entries of ours, with the entries that ours replace.
const MIRRORED: [(&str, &[&str]); 5] = [
    ("/opt", &["topcluster", "pbs"]),
    ("/usr/libexec", &["topcluster"]),
    ("/usr/local/bin", &["topcluster"]),
    ("/var/cache", &["topcluster", "libvirt", "ldconfig"]),
    (
        "/var/lib",
        &[
            "topcluster",
            "topcluster-host",
            "topcluster-images",
            "libvirt",
            "slurm",
            "slurmdbd",
            "pbs",
        ],
    ),
];

/// Returns the sandbox's directory as it is reached from inside.
pub(super) fn set_up_front(
    dir: &SandboxDir,
    settings: &Settings,
    programs: &[Program],
) -> Result<SandboxDir> {
    let installation = settings.pbs.as_deref().map(Pinned::new).transpose()?;
    let outer_dir = Pinned::new(dir.path())?;
    let cache = Pinned::new(&layout::cache()?)?;
    let sources =
        programs.iter().map(|each| Pinned::new(&each.path)).collect::<Result<Vec<_>>>()?;

    mounts::new("proc", Path::new("/proc"), None)?;
    sysfs(settings)?;
    mounts::tmpfs("/dev/shm", 0o1777)?;
    mounts::tmpfs("/run", 0o755)?;
    for path in [PRIVATE, "/run/lock", "/run/munge", "/run/topcluster"] {
        layout::make_dir(path)?;
    }
    set_mode(PRIVATE, 0o700)?;
    let dir = SandboxDir::new(&Path::new(PRIVATE).join("dir"))?;
    mounts::bind(outer_dir.path(), dir.path())?;

    mounts::overlay("/etc", &format!("{PRIVATE}/etc"))?;
    for name in ["libvirt", "munge", "slurm", "topcluster"] {
        mounts::bind(dir.etc(name), Path::new("/etc").join(name))?;
    }
    for (directory, hidden) in MIRRORED {
        mounts::mirror(directory, hidden)?;
    }
    mounts::bind(dir.logs(), "/var/log")?;
    mounts::bind(dir.state("master"), MASTER_STATE)?;
    mounts::bind(dir.state("agents"), HOST_STATE)?;
    mounts::bind(dir.state("slurm"), SLURM_STATE)?;
    mounts::bind(dir.state("slurmdbd"), "/var/lib/slurmdbd")?;
    mounts::bind(dir.state("libvirt"), "/var/lib/libvirt")?;
    mounts::bind(cache.path(), CACHE)?;
    // libvirt takes seconds to find out what QEMU can do, and checks that this is still current.
    mounts::bind(format!("{CACHE}/qemu"), "/var/cache/libvirt/qemu/capabilities")?;
    images::set_up_front(&dir, settings)?;
    layout::make_dir(PREFIX)?;

    hide_unusable_kvm()?;
    add_homes(&dir)?;
    install(programs, &sources)?;
    installation.iter().try_for_each(|it| pbs::set_up_front(&dir, it))?;
    Ok(dir)
}

pub(super) fn set_up_host(dir: &SandboxDir, settings: &Settings, host: &Host) -> Result<()> {
    let own = dir.state(&host.name);
    sysfs(settings)?;
    mounts::tmpfs("/run/topcluster", 0o755)?;
    mounts::tmpfs("/var/spool", 0o755)?;
    layout::make_dir("/var/spool/slurmd")?;
    mounts::tmpfs("/dev/shm", 0o1777)?;
    for (name, target) in [("tmp", "/tmp"), ("var-tmp", "/var/tmp")] {
        mounts::bind(own.join(name), target)?;
        set_mode(target, 0o1777)?;
    }
    layout::make_dir(Path::new(HOST_STATE).join(&host.name))?;
    images::set_up_host(host, settings)?;
    pbs::set_up_host(dir, host)?;
    mounts::bind(own.join("applications"), PREFIX)?;
    set_owner(PREFIX, &BUILDER)
}

/// It shares the master's state directory, as a file server would have it.
pub(super) fn set_up_standby(settings: &Settings) -> Result<()> {
    sysfs(settings)?;
    layout::make_dir(Path::new(MASTER_STATE).join("store"))?;
    mounts::tmpfs("/run/topcluster", 0o755)
}

fn sysfs(settings: &Settings) -> Result<()> {
    mounts::sysfs()?;
    if settings.realistic { cgroups::mount() } else { Ok(()) }
}

/// If QEMU's user cannot open a `/dev/kvm` that root can, libvirt examines QEMU anew for every VM.
fn hide_unusable_kvm() -> Result<()> {
    const KVM: &str = "/dev/kvm";
    let is_for_root_only = |kvm: fs::Metadata| kvm.gid() == 0 && kvm.mode() & 0o006 != 0o006;
    if !fs::metadata(KVM).is_ok_and(is_for_root_only) {
        return Ok(());
    }
    let nothing = Path::new(PRIVATE).join("kvm");
    layout::write(&nothing, 0o000, "")?;
    mounts::attach(&nothing, Path::new(KVM))
}

fn add_homes(dir: &SandboxDir) -> Result<()> {
    accounts::add()?;
    mounts::mirror("/home", &[])?;
    accounts::ALL.iter().try_for_each(|account| {
        let home = account.free_home();
        mounts::bind(dir.home(account.name), &home)?;
        set_owner(home, account)
    })
}

/// Copies the programs, so that any user can run them and a rebuild does not disturb a running
/// sandbox.
fn install(programs: &[Program], sources: &[Pinned]) -> Result<()> {
    layout::make_dir(PROGRAMS)?;
    for (program, source) in programs.iter().zip(sources) {
        let copy = Path::new(PROGRAMS).join(program.name);
        fs::copy(source.path(), &copy).on("copy", &program.path)?;
        set_mode(copy, 0o755)?;
    }
    let link = "/usr/local/bin/topcluster";
    symlink(Path::new(PROGRAMS).join("topcluster"), link).on("create", link)
}

fn set_mode(path: impl AsRef<Path>, mode: u32) -> Result<()> {
    fs::set_permissions(&path, Permissions::from_mode(mode)).on("set the mode of", path)
}

fn set_owner(path: impl AsRef<Path>, owner: &Account) -> Result<()> {
    chown(&path, Some(owner.id), Some(owner.id)).on("set the owner of", path)
}
