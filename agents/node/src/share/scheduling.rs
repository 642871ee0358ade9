//! When the guest's scheduler lets the threads of a mount run.

use nix::unistd::{SysconfVar, sysconf};

/// On one core, a thread that preempts the program that woke it costs two more changes of address
/// space, since that program was about to sleep. On several, it would wait behind busy programs.
pub(super) fn wait_for_the_waker() {
    if sysconf(SysconfVar::_NPROCESSORS_ONLN) == Ok(Some(1)) {
        set_policy(libc::SCHED_BATCH);
    }
}

/// A new thread inherits the policy of the one that started it.
pub(super) fn run_when_woken() {
    set_policy(libc::SCHED_OTHER);
}

fn set_policy(policy: i32) {
    // SAFETY: the parameter outlives the call, which changes only this thread.
    unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 0 }) };
}
