//! Whole sites on schedulers as their admins have them, and what `doctor` says of them.
#![cfg(test)]

mod accounting;
mod openpbs;
mod pilot;
mod support;
