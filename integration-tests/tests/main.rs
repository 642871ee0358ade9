//! One program, so that it is linked once and any tests may run side by side.
#![cfg(test)]

mod access;
mod adoption;
mod applications;
mod checkpoints;
mod contract;
mod dashboard;
mod differential;
mod directory_users;
mod faults;
mod images;
mod jobs;
mod keeping;
mod listing;
mod local;
mod manual;
mod own_images;
mod packages;
mod placement;
mod pool;
mod power_cut;
mod prediction;
mod queueing;
mod replay;
mod sandbox;
mod schedulers;
mod services;
mod submitting;
mod sweeps;
mod upgrades;
mod upkeep;
