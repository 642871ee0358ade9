//! The VM pool, virtual clusters, VMs that fail, and what a VM may use of its site.

mod cgroups;
mod clones;
mod clusters;
mod confinement;
mod failures;
mod network;
mod reuse;
mod shares;
mod support;
mod tiers;
