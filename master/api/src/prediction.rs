//! What was predicted of a job that was sized by its model.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Prediction {
    pub nodes: u32,
    pub processes: u32,
    /// To compare with the job's `run`.
    pub seconds: f64,
    pub deadline: Option<f64>,
    /// How many earlier runs the model was fitted to.
    pub corrected_by: usize,
    /// It has run clearly longer than predicted.
    pub overrun: bool,
}
