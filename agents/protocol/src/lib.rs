//! Messages and framing between the master, hosts and guests.
//!
//! ```text
//!          TLS               Unix socket
//! master ======= host agent ------------- keeper      (a physical node's runner)
//!                    |      ------------- install worker
//!                    | virtio-serial
//!                guest agent ------------ runner, install worker
//! ```
//!
//! A link may break at any time and lose what was in flight, and no link has acknowledgements.
//! Instead every order is idempotent: its receiver answers a repeat with the result it already
//! has, and the master repeats all open orders whenever a host says hello.

pub mod about;
pub mod adoption;
pub mod allocation;
pub mod checkpoint;
pub mod destination;
mod framing;
pub mod guest;
pub mod host;
mod listen;
mod masters;
pub mod node;
pub mod own_image;
mod packed;
mod peer;
mod reread;
pub mod router;
pub mod site_image;
pub mod staging;
pub mod survey;
pub mod terminal;
mod ticks;
pub mod tls;

pub use framing::{FrameError, Link, from_a_job, link, serial_link};
pub use listen::{listen_everywhere, next_connection};
pub use masters::masters;
pub use packed::{PackError, pack, unpack};
pub use reread::Reread;
pub use ticks::ticks;

/// Raised when a message changes in a way that an older peer would misread.
pub const VERSION: u32 = 2;
