//! Image builder and sandbox.

pub mod image;
pub mod sandbox;
