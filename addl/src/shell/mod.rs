//! Puts values into shell text so that they stay text.
//!
//! A value never enters the script. It travels in an environment variable, and the script gets a
//! reference to that variable, quoted to suit the place. The shell does not parse what a variable
//! expands to, so a mistake in tracking quotes can split a word but cannot run one. What can run
//! it is a command that evaluates its arguments, and such places are refused.

mod command;
mod scanner;
#[cfg(test)]
mod tests;

pub(crate) use command::is_variable_name;
pub(crate) use scanner::{Script, compose};
