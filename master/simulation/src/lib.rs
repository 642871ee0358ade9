//! A site in virtual time around the core that the master runs, for replays and for tests.
//!
//! ```text
//!              +--> calls  --> scheduler --> answers --+
//! Control --> driver --> store    | starts keepers     +--> Command --> Control
//!              +--> orders --> hosts ------> reports --+
//! ```
//!
//! The simulation decides nothing that the master decides. It carries out effects, lets them take
//! as long as its [`Behaviour`] says, and reports back.

mod agenda;
mod agent;
mod behaviour;
mod calls;
mod checkpoints;
mod driver;
mod host;
mod links;
mod nodes;
mod own_images;
mod own_jobs;
mod scheduler;
mod simulation;
mod site_images;
mod store;

pub use behaviour::Behaviour;
pub use host::{Host, ImageDisk, Order, Payload, Stored, Work};
pub use scheduler::{Backfill, Mishap, Placeholder};
pub use simulation::Simulation;
pub use store::Store;
