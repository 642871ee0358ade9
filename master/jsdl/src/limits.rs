//! The limits that docs/reference/jsdl.md states.

pub(crate) use topcluster_model::clock::MAX_WALL_SECONDS;

pub const MAX_DOCUMENT_BYTES: usize = 8 << 20;
pub(crate) const MAX_DEPTH: usize = 32;
pub(crate) const MAX_ELEMENTS: usize = 200_000;
/// The longest string that Linux passes to a program: `MAX_ARG_STRLEN`, less the final NUL.
pub(crate) const MAX_VALUE_BYTES: usize = (128 << 10) - 1;
pub(crate) const MAX_CORES: u64 = 1_000_000;
pub(crate) const MAX_MEMORY_BYTES: u64 = 1 << 53;
pub(crate) const MAX_RANGE_ALTERNATIVES: usize = 16;
pub(crate) const MAX_ARRAY_MEMBERS: u64 = 10_000_000;
pub(crate) const MAX_SWEEP_PARAMETERS: usize = 256;
/// Elements visited by all of a document's XPath matches together.
pub(crate) const MAX_MATCH_VISITS: usize = 10_000_000;
/// The most warnings, and the most unsupported requirements, that are listed.
pub(crate) const MAX_NOTES: usize = 100;
pub(crate) const MAX_TRANSFERS: usize = 10_000;
pub(crate) const MAX_APPLICATIONS: usize = 256;
pub(crate) const MAX_DIRECTIVES: usize = 1000;
/// The limit on a job's name, account and queue, which is the same as Slurm's.
pub const MAX_NAME_BYTES: usize = 1024;
