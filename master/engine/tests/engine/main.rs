//! The engine, driven in virtual time through its public API by a simulated site.
#![cfg(test)]

mod applications;
mod builds;
mod closures;
mod failures;
mod fixtures;
mod holds;
mod lanes;
mod limits;
mod locality;
mod open_shapes;
mod placement;
mod pool;
mod random;
mod refusals;
mod requeues;
mod restore;
mod site;
mod values;
