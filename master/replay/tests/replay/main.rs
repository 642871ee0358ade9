//! Logs, scenarios, the simulated site and its outputs, through the crate's interface.
#![cfg(test)]

mod corpus;
mod live;
mod outputs;
mod queues;
mod readers;
mod scenarios;
mod site;
mod support;
