//! Conversion, against the real container tools.
#![cfg(test)]

mod archives;
mod erofs;
mod fixture;
mod layers;
mod listing;
mod mock;
mod protocol;
mod refusals;
mod registry;
mod saved;
mod sif;
