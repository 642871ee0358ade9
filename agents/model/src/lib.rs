//! The few terms that the master and the agents share.

mod adoption;
mod checkpoint;
pub mod clock;
mod closeness;
mod dependency;
pub mod escaping;
mod host;
pub mod hostlist;
mod ids;
mod image_source;
mod own_image;
mod published;
mod scheduler;
pub mod service;
pub mod setup;
pub mod sizing;
pub mod speeds;
pub mod staging;
mod terms;

pub use adoption::{PUBLISH_VARIABLE, RunningJob, SAVE_IMAGE_VARIABLE, Software, TASK_VARIABLE};
pub use checkpoint::{
    BaseImage, Baseline, Hardware, HardwareOffer, NotResumable, Outputs, RESUMABLE_VARIABLE,
    Resumability, SaveCause, SaveId, SavePlan, SaveReport, SavedVm, TOTAL_TIME_VARIABLE,
};
pub use closeness::{BadLambda, Closeness, Lambda};
pub use dependency::{Condition, Dependency};
pub use host::{Image, InstallMethod, Keeper, Obtained, VmLoss, VmSize};
pub use ids::{AttemptId, BadId, JobId, Name, NodeId, VmId};
pub use image_source::{BadImageSource, ImageFormat, ImageSource, Reference};
pub use own_image::{FixedImage, ImageKey, SavesNothing};
pub use published::{BadPort, MOST_PUBLISHED_PORTS, published_ports};
pub use scheduler::{
    HostChoice, Inventory, JobEnd, JobRole, Obstacle, OwnerQuery, SchedulerError, SchedulerHost,
    SchedulerJob, SchedulerJobId, SchedulerJobState, SchedulerKind, SchedulerQueue,
};
pub use terms::{Exit, NodeKind, OpenShape, Per, RunMode, Shape, Stream, Tier, VmUsage};
