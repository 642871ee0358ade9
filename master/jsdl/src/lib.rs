//! Reads JSDL documents into one job description.

mod description;

pub use description::{Application, Command, JobDescription, Located, Resources};
