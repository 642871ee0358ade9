//! Reads JSDL, batch scripts and JSON into one job description.
//!
//! ```text
//! JSDL -> tree -> normalise -> vocabulary check -> template --(member N)--> describe --+
//!                                     `-> sweeps                                       v
//! script -> directives --+--> settings ------------------------(array index N)--> JobDescription
//! JSON -> request -------'    (a request may enclose either, and overrides it)
//! ```

mod amounts;
mod array;
mod command;
mod counts;
mod definition;
mod description;
mod document;
mod element;
mod error;
mod file_systems;
mod limits;
mod location;
mod normalise;
mod notes;
mod order;
mod own_image;
mod posix;
mod request;
mod resources;
mod resumable;
mod script;
mod settings;
mod shape;
mod sizing;
mod staging;
mod submitter;
mod sweep;
mod vocabulary;

pub use array::Array;
pub use description::{
    Application, AsWritten, Command, Directive, JobDescription, Located, Resources, Sizing,
};
pub use document::{Document, read, text};
pub use error::{Cause, ReadError};
pub use limits::{MAX_DOCUMENT_BYTES, MAX_NAME_BYTES};
pub use order::{Numbering, Order, Term};
pub use request::{Request, StageIn, StageOut, without_submitter};
pub use script::{memory_mib, sbatch_options};
pub use submitter::Submitter;
