//! Staging, scripts, SPMD and shells: under `run` where a site adds nothing, and else on one sandbox.

mod here;
mod scripts;
mod server;
mod site;
mod staging;
