//! Users' own images, root in VMs, and sites without a bridge.

mod formats;
mod network;
mod registry;
mod root;
mod support;
