//! Drives the real agent over real sockets, standing in for the host agent and the master.

#[cfg(test)]
mod harness;
#[cfg(test)]
mod install;
#[cfg(test)]
mod keeper;
#[cfg(test)]
mod parallel;
#[cfg(test)]
mod payload;
#[cfg(test)]
mod plans;
#[cfg(test)]
mod script;
#[cfg(test)]
mod service;
