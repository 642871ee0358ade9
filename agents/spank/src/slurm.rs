//! The few functions of `spank.h` that we call.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

const JOB_STEP: c_int = 3;
const BATCH_STEP: u32 = 0xffff_fffb;
const JOB_ARGUMENTS: c_int = 9;
const LONGEST_VALUE: usize = 1 << 16;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

pub(crate) type Callback = unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int;

#[repr(C)]
struct SpankOption {
    name: *const c_char,
    value_name: *const c_char,
    usage: *const c_char,
    has_value: c_int,
    number: c_int,
    callback: Callback,
}

unsafe extern "C" {
    safe fn spank_context() -> c_int;
    fn spank_option_register(handle: Handle, option: *const SpankOption) -> c_int;
    fn spank_get_item(handle: Handle, item: c_int, ...) -> c_int;
    fn spank_getenv(handle: Handle, name: *const c_char, value: *mut c_char, room: c_int) -> c_int;
    fn spank_setenv(
        handle: Handle,
        name: *const c_char,
        value: *const c_char,
        replace: c_int,
    ) -> c_int;
    fn spank_job_control_setenv(
        handle: Handle,
        name: *const c_char,
        value: *const c_char,
        replace: c_int,
    ) -> c_int;
    fn spank_unsetenv(handle: Handle, name: *const c_char) -> c_int;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Context {
    Srun,
    Step,
    /// `sbatch` or `salloc`.
    Allocator,
    Other,
}

pub(crate) fn context() -> Context {
    match spank_context() {
        1 => Context::Srun,
        2 => Context::Step,
        3 => Context::Allocator,
        _ => Context::Other,
    }
}

/// # Safety
///
/// `list` must point to `count` strings.
pub(crate) unsafe fn strings(count: c_int, list: *const *const c_char) -> Vec<String> {
    // SAFETY: the caller vouches for each string.
    let string = |index| unsafe { CStr::from_ptr(*list.add(index)) }.to_string_lossy().into();
    (0..usize::try_from(count).unwrap_or(0)).map(string).collect()
}

impl Handle {
    /// The callback gets `number` with the option's value. Without a `value_name` it takes none.
    pub(crate) fn add_option(
        self,
        [name, value_name, usage]: [&'static CStr; 3],
        number: c_int,
        callback: Callback,
    ) {
        let has_value = (!value_name.is_empty()).into();
        let [name, value_name, usage] = [name, value_name, usage].map(CStr::as_ptr);
        let option = SpankOption { name, value_name, usage, has_value, number, callback };
        // SAFETY: Slurm copies the option and its strings.
        unsafe { spank_option_register(self, &raw const option) };
    }

    /// sbatch gives this to the job as `SLURM_SPANK_NAME`, even after `--export-file` has made it
    /// forget its own variables.
    pub(crate) fn keep_for_job(self, name: &str, value: &str) {
        if let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value)) {
            // SAFETY: Slurm copies both strings.
            unsafe { spank_job_control_setenv(self, name.as_ptr(), value.as_ptr(), 1) };
        }
    }

    /// One of the task's variables.
    pub(crate) fn variable(self, name: &str) -> Option<String> {
        let (name, mut value) = (CString::new(name).ok()?, vec![0_u8; LONGEST_VALUE]);
        // SAFETY: the buffer has the room that Slurm is told of.
        let status = unsafe {
            spank_getenv(self, name.as_ptr(), value.as_mut_ptr().cast(), LONGEST_VALUE as c_int)
        };
        let value = CStr::from_bytes_until_nul(&value).ok().filter(|_| status == 0)?;
        Some(value.to_string_lossy().into())
    }

    /// Without a value, the variable is removed.
    pub(crate) fn set_variable(self, name: &str, value: Option<&[u8]>) -> Option<()> {
        let (name, value) = (CString::new(name).ok()?, value.map(CString::new).transpose().ok()?);
        // SAFETY: Slurm copies both strings.
        let status = unsafe {
            match value {
                Some(value) => spank_setenv(self, name.as_ptr(), value.as_ptr(), 1),
                None => spank_unsetenv(self, name.as_ptr()),
            }
        };
        (status == 0).then_some(())
    }

    pub(crate) fn is_batch_script(self) -> bool {
        let mut step = BATCH_STEP;
        // SAFETY: this item is a `uint32_t`.
        unsafe { spank_get_item(self, JOB_STEP, &raw mut step) };
        step == BATCH_STEP
    }

    /// The place from which Slurm will take the task's program.
    pub(crate) fn program(self) -> Option<&'static mut *const c_char> {
        let (mut count, mut words): (c_int, *mut *const c_char) = (0, std::ptr::null_mut());
        // SAFETY: this item is an `int` and a `char **`, whose array lasts until the task starts.
        unsafe {
            let status = spank_get_item(self, JOB_ARGUMENTS, &raw mut count, &raw mut words);
            words.as_mut().filter(|first| status == 0 && count > 0 && !first.is_null())
        }
    }
}
