//! Resumable jobs: saved before their allocations end, and resumed in the next.

mod allocations;
mod chaos;
mod faults;
mod state;
mod support;
