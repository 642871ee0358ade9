//! The master's core, driven in virtual time by the simulated site.
#![cfg(test)]

mod adoption;
mod applications;
mod arrays;
mod builds;
mod cancelling;
mod checkpoints;
mod closed;
mod damage;
mod failures;
mod fixtures;
mod harness;
mod invariants;
mod keeping;
mod lanes;
mod limits;
mod locality;
mod open_shapes;
mod own_images;
mod placeholders;
mod placement;
mod pool;
mod random;
mod refusals;
mod requeues;
mod reruns;
mod restore;
mod services;
mod several_applications;
mod site_images;
mod steering;
mod values;
mod versions;
mod warming;
mod watcher;
