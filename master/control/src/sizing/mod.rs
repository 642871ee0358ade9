//! Chooses the size of a job that leaves it open, by simulating its model on this site.
//!
//! ```text
//! Command::Size -> SizingRequest -> the driver's thread: correct the model, search -> Size -> Command::Submit
//! ```

mod forecast;
mod gather;
mod network;
mod request;
mod settings;

pub(crate) use forecast::{Forecast, SizedRun};
pub use request::{Size, SizingRequest};
pub use settings::PredictionSettings;
