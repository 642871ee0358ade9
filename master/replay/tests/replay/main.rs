//! Logs, scenarios, the simulated site and its outputs, through the crate's interface.
#![cfg(test)]

mod comparison;
mod corpus;
mod live;
mod outputs;
mod queues;
mod readers;
mod rules;
mod scenarios;
mod site;
mod support;
