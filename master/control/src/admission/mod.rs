//! From what a user sent to an accepted job, or to a refusal that points into the document.

mod admit;
mod adoption;
mod dependencies;
mod directives;
mod own_image;
mod resumable;
mod submit;

pub(crate) use admit::Admitted;
pub use dependencies::{Dependencies, KnownJob, Meanings};
pub use own_image::{ImagePolicy, Permission};
