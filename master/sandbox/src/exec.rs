//! Runs a command on one of the sandbox's nodes.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};

use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, User, getgrouplist, setgid, setgroups, setuid};

use super::error::{Context, Result, SandboxError};
use super::instance::Instance;
use super::layout::{self, SandboxDir};
use super::lifecycle::require_root;
use super::mounts;
use super::namespaces::Node;

const WATCHED: [Signal; 8] = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// Prefixes of the variables that would point the command at the machine's own site or session.
const FOREIGN: [&str; 7] =
    ["SLURM_", "LIBVIRT_", "VIRSH_", "TOPCLUSTER_SOCKET", "XDG_", "TMPDIR", "SUDO_"];

/// Returns the command's exit code, or 128 plus the signal that ended it.
pub fn exec(
    dir: &Path,
    user: &str,
    host: Option<&str>,
    program: &OsStr,
    arguments: &[OsString],
) -> Result<u8> {
    require_root()?;
    let callers_directory = std::env::current_dir().ok();
    enter(&SandboxDir::new(dir)?, host)?;
    let account = User::from_name(user).to("read the sandbox's users")?;
    let user = account.ok_or_else(|| SandboxError::UnknownUser { name: user.into() })?;
    let directory = callers_directory.filter(|path| path.is_dir()).unwrap_or(user.dir.clone());
    make_reachable(&directory, &user)?;
    std::env::set_current_dir(&directory).on("change to", &directory)?;

    let mut command = Command::new(program);
    command.args(arguments).env("PWD", &directory);
    become_user(&mut command, &user)?;
    let mask = SigSet::from_iter(WATCHED);
    mask.thread_block().to("block signals")?;
    let signals = SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC).to("watch signals")?;
    let failed = |cause| SandboxError::Command { program: program.display().to_string(), cause };
    wait_and_forward_signals(command.spawn().map_err(failed)?, &signals)
}

fn enter(dir: &SandboxDir, host: Option<&str>) -> Result<()> {
    let instance = Instance::find(dir)?.ok_or(SandboxError::NotRunning(dir.path().into()))?;
    let front = Node::open(&instance.namespaces())?;
    instance.adopt_children()?;
    front.enter().to("enter the front node")?;
    let Some(name) = host else { return Ok(()) };
    let nodes = std::fs::read_dir(Node::directory()).to("list the sandbox's nodes")?;
    let mut known: Vec<_> =
        nodes.flatten().map(|node| node.file_name().display().to_string()).collect();
    if !known.iter().any(|node| node == name) {
        known.sort_by_key(|node| (node.len(), node.clone()));
        return Err(SandboxError::UnknownNode { name: name.into(), known });
    }
    Node::open(&Node::directory().join(name))?.enter().to("enter the host")
}

/// Lets this one command through the closed directories, such as /root, that lead to the caller's.
/// What is in them keeps its own permissions.
fn make_reachable(directory: &Path, user: &User) -> Result<()> {
    let is_closed = |path: &&Path| {
        path.metadata().is_ok_and(|it| it.uid() != user.uid.as_raw() && it.mode() & 0o001 == 0)
    };
    let closed: Vec<_> = directory.ancestors().filter(is_closed).collect();
    if user.uid.is_root() || closed.is_empty() {
        return Ok(());
    }
    unshare(CloneFlags::CLONE_NEWNS).to("make a mount namespace")?;
    closed.into_iter().rev().try_for_each(|path| mounts::mirror(path, &[]))
}

fn become_user(command: &mut Command, user: &User) -> Result<()> {
    for (name, _) in std::env::vars_os() {
        if FOREIGN.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    command.env("PATH", layout::PATH).env("HOME", &user.dir).env("SHELL", &user.shell);
    command.env("USER", &user.name).env("LOGNAME", &user.name);

    let (uid, gid) = (user.uid, user.gid);
    let name = CString::new(user.name.as_str()).to("read the user's name")?;
    let groups = getgrouplist(&name, gid).to("read the user's groups")?;
    let switch = move || {
        setgroups(&groups)?;
        setgid(gid)?;
        setuid(uid)?;
        // SIGKILL cannot be passed on. This comes last, because a change of user clears it.
        set_pdeathsig(SIGKILL)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes system calls and nothing else.
    unsafe { command.pre_exec(switch) };
    Ok(())
}

fn wait_and_forward_signals(mut child: Child, signals: &SignalFd) -> Result<u8> {
    let pid = Pid::from_raw(child.id().cast_signed());
    loop {
        if let Some(status) = child.try_wait().to("wait for the command")? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX));
        }
        let Some(received) = signals.read_signal().to("read a signal")? else { continue };
        let signal = Signal::try_from(received.ssi_signo.cast_signed()).to("read a signal")?;
        // The terminal sends its keys' signals to the command as well.
        let typed = matches!(signal, SIGINT | SIGQUIT) && received.ssi_code == libc::SI_KERNEL;
        if signal != SIGCHLD && !typed {
            kill(pid, signal).to("pass on a signal")?;
        }
    }
}
