//! The Slurm plug-in. It only adds options, such as `--os` and `--image`, and hands over to ordinary commands.
//!
//! ```text
//! sbatch, srun, salloc   options and variables --> `topcluster exec --check` --> the job's variables
//! slurmstepd             the job's variables   --> `topcluster-node` in the place of each task's program
//! ```
//!
//! Slurm drains a node on which a plug-in's hook fails, so none of ours ever does. A task that
//! cannot be handed over exits by itself.

mod request;
mod settings;
mod slurm;
mod submission;
mod task;

use std::ffi::{c_char, c_int};

use crate::settings::Settings;
pub use crate::slurm::Handle;
use crate::slurm::{Context, context};

/// Makes a library the plug-in for one release, since Slurm loads none that names another.
#[macro_export]
macro_rules! plugin {
    ($year:literal, $month:literal) => {
        #[unsafe(export_name = "plugin_name")]
        static NAME: [u8; 11] = *b"topcluster\0";
        #[unsafe(export_name = "plugin_type")]
        static KIND: [u8; 6] = *b"spank\0";
        #[unsafe(export_name = "plugin_version")]
        static RELEASE: u32 = $year << 16 | $month << 8;

        $crate::plugin!(slurm_spank_init => Init);
        $crate::plugin!(slurm_spank_init_post_opt => AfterOptions);
        $crate::plugin!(slurm_spank_task_init => BeforeTask);
    };
    ($symbol:ident => $hook:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(
            handle: $crate::Handle,
            count: std::ffi::c_int,
            arguments: *const *const std::ffi::c_char,
        ) -> std::ffi::c_int {
            // SAFETY: Slurm passes the words of the plug-in's line in plugstack.conf.
            unsafe { $crate::call($crate::Hook::$hook, handle, count, arguments) };
            0
        }
    };
}

#[derive(Clone, Copy)]
pub enum Hook {
    Init,
    AfterOptions,
    BeforeTask,
}

/// # Safety
///
/// `arguments` must point to `count` strings, and Slurm must be calling this hook.
pub unsafe fn call(hook: Hook, handle: Handle, count: c_int, arguments: *const *const c_char) {
    // SAFETY: the caller vouches for the strings.
    let settings = || Settings::read(unsafe { slurm::strings(count, arguments) });
    match (hook, context()) {
        (Hook::Init, Context::Srun | Context::Allocator) => submission::add_options(handle),
        // Slurm complains in the task's output of an option that it was sent and does not know.
        (Hook::Init, Context::Step) => submission::register(handle),
        (Hook::AfterOptions, it @ (Context::Srun | Context::Allocator)) => {
            submission::settle(handle, it, &settings());
        }
        (Hook::BeforeTask, Context::Step) => task::hand_over(handle, &settings()),
        _ => {}
    }
}
