#![cfg(test)]
//! Drives the real agent over real sockets, standing in for the host agent and the master.

mod harness;
mod install;
mod keeper;
mod parallel;
mod payload;
mod plans;
mod script;
mod service;
