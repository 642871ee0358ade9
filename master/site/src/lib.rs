//! Image builder and sandbox.
