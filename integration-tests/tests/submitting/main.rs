//! Staging, scripts, SPMD and shells: under `run` where a site adds nothing, and else on one sandbox.
#![cfg(test)]

mod here;
mod scripts;
mod server;
mod site;
mod staging;
