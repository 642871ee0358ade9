use std::ffi::{c_char, c_int};
use std::process::ExitCode;

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

fn main() -> ExitCode {
    // A static program cannot load the host's NSS modules, but glibc has these two built in. The
    // test must be in this file: the static build gives `crt-static` to no library, not even ours.
    if cfg!(all(target_env = "gnu", target_feature = "crt-static")) {
        // SAFETY: both strings are static and end in a NUL, and there is no other thread yet.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
    topcluster_node::main_as(std::env::args_os())
}
