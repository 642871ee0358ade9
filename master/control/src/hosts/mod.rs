//! Between the host agents' protocol and the engine.

mod barriers;
mod calls;
mod links;
mod messages;
mod node_plan;
mod own_images;
mod reasons;
mod reports;

pub(crate) use barriers::Barriers;
pub use calls::{CallingNode, ForbiddenCall};
pub use links::LinkId;
pub(crate) use links::Links;
pub use node_plan::{NodePlan, OrderError};
pub(crate) use reasons::printable_end;
