//! Line, step and bar charts as SVG, to save as a file or to put into a page.
//!
//! Text and rules take the page's text colour, so a chart suits light and dark pages alike.
//!
//! ```
//! use topcluster_chart::{Axis, Line, LineChart};
//!
//! let svg = LineChart::new("Speed-up", Axis::new("Nodes").whole(), Axis::new("Seconds"))
//!     .line(Line::new("predicted", [(1.0, 80.0), (2.0, 43.0), (4.0, 25.0)]).with_markers())
//!     .to_string();
//! assert!(svg.starts_with("<svg"));
//! ```

mod axis;
mod bars;
mod frame;
mod lines;
mod text;

pub use axis::Axis;
pub use bars::{BarChart, Bars};
pub use lines::{Line, LineChart};
pub use text::Escaped;
