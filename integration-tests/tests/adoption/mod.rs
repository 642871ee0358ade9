//! Jobs that users give to Slurm itself, with the plug-in's options or with `exec`.

mod commands;
mod exec;
mod faults;
mod plugin;
mod support;
mod tools;
