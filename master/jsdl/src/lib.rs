//! Reads JSDL documents into one job description.
//!
//! ```text
//! bytes -> tree -> normalise -> vocabulary check -> template --+--> describe -> JobDescription
//!                                      `-> sweeps --(member N)-'
//! ```

mod amounts;
mod command;
mod describe;
mod description;
mod document;
mod element;
mod error;
mod limits;
mod normalise;
mod notes;
mod resources;
mod shape;
mod sweep;
mod vocabulary;

pub use description::{Application, Command, JobDescription, Located, Resources};
pub use document::{Document, read};
pub use error::{Cause, ReadError};
pub use limits::MAX_DOCUMENT_BYTES;
