#![cfg(test)]
//! The relay between an in-process master, real sockets and real child processes.

mod harness;
mod installs;
mod keepers;
mod vms;
