//! Arithmetic over a process's variables. Every value is a number, and 0 is false.

mod parse;
mod tree;

pub(crate) use parse::{is_name, parse};
pub(crate) use tree::{Expression, Slot, whole};
