//! The VM pool, virtual clusters, and VMs that fail.
#![cfg(test)]

mod clusters;
mod failures;
mod reuse;
mod support;
mod tiers;
