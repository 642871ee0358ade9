//! Saved archives against the real container tools, and the trailer of a disk.
#![cfg(test)]

mod snapshot;
mod trailer;
