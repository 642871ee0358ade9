//! The integration tests cover what programs see through a real kernel.

mod caching;
mod link;
mod malformed;
mod transfer;
