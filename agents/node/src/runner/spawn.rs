//! Starting a payload without copying the runner's memory, which takes as long as a short one runs.
//!
//! `Command` forks if it has anything to do before `exec`, and `posix_spawn` can set neither limits nor
//! a signal for the parent's death. So the child borrows our memory, while this thread waits.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_char};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{null, null_mut};

use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpid};

use crate::processes::detach;
use crate::steps::ExecContext;

const STACK_BYTES: usize = 32 << 10;
/// Where `execvp` looks without a `PATH`.
const FALLBACK_PATH: &[u8] = b"/bin:/usr/bin";

/// All that the child needs, since it may not allocate.
struct Plan<'a> {
    context: &'a ExecContext,
    streams: [&'a File; 3],
    parent: Pid,
    blocked: SigSet,
    directory: CString,
    candidates: Vec<CString>,
    /// The first is the shell, for a program that is a script without `#!`.
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
}

/// Does what [`crate::processes::Processes::spawn`] would with the context's command.
pub(super) fn spawn(
    words: &[OsString],
    context: &ExecContext,
    streams: [&File; 3],
) -> io::Result<Pid> {
    let arguments = words.iter().map(|word| CString::new(word.as_bytes()));
    let arguments: Vec<_> = arguments.collect::<Result<_, _>>()?;
    let variables = context.environment.iter().map(|(name, value)| {
        CString::from_vec_with_nul([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat())
            .map_err(|_| io::Error::from(io::ErrorKind::InvalidInput))
    });
    let variables: Vec<_> = variables.collect::<Result<_, _>>()?;
    let pointers =
        |texts: &[CString]| Vec::from_iter(texts.iter().map(|it| it.as_ptr()).chain([null()]));
    let mut plan = Plan {
        context,
        streams,
        parent: getpid(),
        directory: CString::new(context.directory.as_os_str().as_bytes())?,
        candidates: candidates(words.first().ok_or(Errno::ENOENT)?.as_bytes(), context)?,
        arguments: [vec![c"/bin/sh".as_ptr()], pointers(&arguments)].concat(),
        variables: pointers(&variables),
        // None of our handlers may run in the child.
        blocked: SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?,
    };
    let (mut stack, mut failure, blocked) = (vec![0; STACK_BYTES], None, plan.blocked);
    let child = Box::new(|| {
        failure = plan.carry_out().err();
        1
    });
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the child makes system calls only, needs little stack, and writes to nothing but
    // `plan` and `failure`, which this thread does not touch until the child has left our memory.
    let pid = unsafe { clone(child, &mut stack, flags, Some(libc::SIGCHLD)) };
    blocked.thread_set_mask()?;
    match (pid?, failure) {
        (pid, None) => Ok(pid),
        (pid, Some(failure)) => waitpid(pid, None).and(Err(failure)).map_err(Into::into),
    }
}

/// The files that `execvp` would try.
fn candidates(program: &[u8], context: &ExecContext) -> io::Result<Vec<CString>> {
    if program.is_empty() || program.contains(&b'/') {
        return Ok(vec![CString::new(program)?]);
    }
    let path =
        context.environment.get(OsStr::new("PATH")).map_or(FALLBACK_PATH, |it| it.as_bytes());
    let within = |directory: &[u8]| match directory {
        [] => CString::new(program),
        _ => CString::new([directory, b"/", program].concat()),
    };
    Ok(path.split(|byte| *byte == b':').map(within).collect::<Result<_, _>>()?)
}

impl Plan<'_> {
    fn carry_out(&mut self) -> nix::Result<Infallible> {
        let [input, output, error] = self.streams;
        dup2_stdin(input).and(dup2_stdout(output)).and(dup2_stderr(error))?;
        chdir(&*self.directory)?;
        self.context.limits.impose()?;
        detach(self.parent)?;
        drop_handlers();
        self.blocked.thread_set_mask()?;
        let mut failure = Errno::ENOENT;
        for file in &self.candidates {
            match self.execute(file.as_ptr(), 1) {
                Errno::ENOEXEC => {
                    self.arguments[1] = file.as_ptr();
                    return Err(self.execute(self.arguments[0], 0));
                }
                elsewhere @ (Errno::EACCES
                | Errno::ENOENT
                | Errno::ENOTDIR
                | Errno::ESTALE
                | Errno::ENODEV
                | Errno::ETIMEDOUT) => {
                    failure = if failure == Errno::EACCES { failure } else { elsewhere };
                }
                other => return Err(other),
            }
        }
        Err(failure)
    }

    fn execute(&self, file: *const c_char, first_argument: usize) -> Errno {
        let arguments = &self.arguments[first_argument..];
        // SAFETY: both lists end in a null, and their strings live until `spawn` returns.
        unsafe { libc::execve(file, arguments.as_ptr(), self.variables.as_ptr()) };
        Errno::last()
    }
}

/// Signals that are ignored stay so, except for the SIGPIPE that Rust's programs ignore.
fn drop_handlers() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: all zeros are a valid action, namely the default one.
        unsafe {
            let [mut found, default]: [libc::sigaction; 2] = std::mem::zeroed();
            libc::sigaction(signal, null(), &raw mut found);
            if found.sa_sigaction > libc::SIG_IGN || signal == libc::SIGPIPE {
                libc::sigaction(signal, &raw const default, null_mut());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::limits::Limits;

    #[test]
    fn a_program_is_found_run_or_refused_as_by_a_command() {
        let directory = tempfile::tempdir().unwrap();
        let script = "echo $0 $1 $PATH; pwd; grep -E 'Sig(Blk|Ign)' /proc/self/status";
        for (name, mode) in [("closed/bare", 0o600), ("closed/only", 0o600), ("bare", 0o700)] {
            let path = directory.path().join(name);
            fs::create_dir_all(path.with_file_name("")).unwrap();
            fs::write(&path, script).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        let context = ExecContext {
            directory: directory.path().into(),
            environment: [("PATH".into(), "/absent:closed::/usr/bin:/bin".into())].into(),
            limits: Limits::like(&[]),
        };
        let (input, log) = (File::open("/dev/null").unwrap(), directory.path().join("log"));
        for program in ["echo", "bare", "./bare", "only", "absent", "./closed", "", "a\0"] {
            let output = File::create(&log).unwrap();
            let ours = spawn(&[program.into(), "a b".into()], &context, [&input, &output, &output]);
            let ours = ours.map(|pid| waitpid(pid, None).map(|_| fs::read(&log).unwrap()).unwrap());
            let theirs = context.command(program).arg("a b").output().map(|it| it.stdout);
            assert_eq!(ours.map_err(|it| it.kind()), theirs.map_err(|it| it.kind()), "{program}");
        }
    }
}
