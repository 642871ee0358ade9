//! XML read into a tree that remembers lines and columns.

mod error;
mod parser;
mod tree;

pub use error::{XmlError, XmlErrorKind};
pub use parser::{Limits, decode, parse};
pub use tree::{Attribute, Element, Position};
