//! Whole sites on schedulers as their admins have them, and what `doctor` says of them.

mod accounting;
mod control;
mod ids;
mod limits;
mod openpbs;
mod pilot;
mod support;
