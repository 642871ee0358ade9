//! Between the scheduler's drivers and the engine.

mod reports;
mod start_times;
mod terms;

pub use terms::{PlaceholderTerms, end_mail_arguments};
