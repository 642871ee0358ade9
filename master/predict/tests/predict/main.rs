#![cfg(test)]

mod calibration;
mod examples;
mod language;
mod search;
mod simgrid;
mod simulation;
mod sites;
mod skipping;
mod smpi;
mod support;
