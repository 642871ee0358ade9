#![allow(clippy::unwrap_used)]

mod grouping;
mod networks;
mod reading;
mod selection;
mod survey;
