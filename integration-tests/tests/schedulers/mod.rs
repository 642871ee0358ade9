//! Whole sites on schedulers as their admins have them, and what `doctor` says of them.

mod accounting;
mod control;
mod drains;
mod ids;
mod late;
mod limits;
mod mail;
mod openpbs;
mod pilot;
mod registered;
mod support;
