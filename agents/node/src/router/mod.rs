//! A VM's router: the process of its owner's that stands between it and every network.
//!
//! ```text
//!                 +--> peers      frames for the job's other VMs, as they are
//! guest --> tap --+--> streams    TCP, which ends here and goes on over a socket
//!                 +--> datagrams  UDP and ping, likewise
//! ```
//!
//! This is not passt, which needs user namespaces, knows nothing of `destinations` or of a job's
//! other hosts, and would be a second copy of every frame.

mod datagrams;
mod outside;
mod peers;
mod serve;
mod splice;
mod streams;
mod tap;
#[cfg(test)]
mod tests;

pub(crate) use self::serve::Route;
