//! Two masters on one state directory, of which one is active and the other stands by.
//!
//! ```text
//!               the lease is released, or has not been renewed for 12 s
//! standing by ---------------------------------------------------------> copies the store
//!      ^                                                                        |
//!      | is started again                                                       v
//!    exits <----------------------------------------------------------------- active
//!               is told to stop, cannot renew for 8 s, finds its lease taken,
//!               or has fewer hosts than are calling the standby
//! ```
//!
//! Clocks only decide when to take over. That nothing is lost rests on renames: a commit counts
//! once the lease has been renewed after it, and each term writes to files of its own.

mod forwarding;
mod lease;
mod note;
mod stores;
pub(crate) mod term;
mod waiting;

pub(crate) use forwarding::answer;
pub(crate) use lease::is_shared;
pub(crate) use note::follow;
pub(crate) use waiting::{Standby, StandbyError};
