//! Which of its allowed hosts a placeholder should prefer, or be kept to.

mod candidates;
mod forecast;
mod locality;
mod patience;
mod ranking;
