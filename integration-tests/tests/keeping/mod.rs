//! What a site keeps as time goes by, and what it reports of that.

mod reports;
mod soak;
