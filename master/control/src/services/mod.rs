//! Services that run. Each node is an ordinary job of the service's owner, whose payload is the
//! node agent's supervisor.

mod deployed;
mod life;
mod nodes;

pub use deployed::ServiceKey;
pub(crate) use deployed::Services;
