//! Reads tar streams as Go does, which has written nearly all layers.
//!
//! The `tar` crate only decodes the fixed headers here. Its own reader holds long names and PAX
//! headers of any size in memory, splits binary attributes at line ends and lacks PAX sparse files.

mod entry;
mod pax;
mod reader;
mod sparse;

pub(crate) use entry::{Entry, Time};
pub(crate) use reader::{Reader, Source, Stream, is_header};
