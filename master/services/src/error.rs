//! Why a service file is refused.

use std::ops::RangeInclusive;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct FileError {
    /// The line at fault, or 0 for the file as a whole.
    pub line: u32,
    pub(crate) cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("a service file may have at most {0} MiB")]
    TooLarge(usize),
    #[error("this is not UTF-8, which TOML must be")]
    NotUtf8,
    #[error("{}", .0.message().replace("expected f64", "expected a number without quotes"))]
    Toml(Box<toml::de::Error>),
    #[error("{0}; U+{1:04X} on this line is no plain space or quote")]
    Lookalike(Box<Cause>, u32),
    #[error("a service has from 1 to {0} components")]
    ComponentCount(usize),
    #[error("an earlier component has the name `{0}`, or one spelt alike")]
    RepeatedComponent(String),
    #[error("an earlier component has the `port` of `{0}`")]
    RepeatedPort(String),
    #[error("the health check of `{0}` must be a path such as \"/health\"")]
    HealthPath(String),
    #[error("the `port` of `{0}` is below {1}, which needs root")]
    PrivilegedPort(String, u16),
    #[error("`start_within` of `{0}` must be from {1:?} to a year")]
    StartWithin(String, Duration),
    #[error("one `{0}` is more load than the threshold, {1}")]
    TooHeavy(String, f64),
    #[error("`{0}` needs a `command` to be deployed")]
    NoCommand(String),
    #[error("there is no component `{name}`; there are: {}", known.join(", "))]
    UnknownComponent { name: String, known: Vec<String> },
    #[error("`{0}` calls itself in the end; leave replies out of `calls`")]
    Cycle(String),
    #[error("a service has at most {0} classes of node")]
    TooManyClasses(usize),
    #[error("an earlier class has the name `{0}`")]
    RepeatedClass(String),
    #[error("`min` must be at least 1")]
    NoNodes,
    #[error("`min`, {min}, is more than `max`, {max}")]
    MinAboveMax { min: usize, max: usize },
    #[error("`max` may be at most {0}")]
    TooManyNodes(usize),
    #[error("no time here may be longer than a year")]
    TimeTooLong,
    #[error(
        "`wall_time` must be more than twice `lead_time` and `drain` together, or nodes would be \
         replaced all the time"
    )]
    WallTimeTooShort,
    #[error("`url` must start with http:// or https://")]
    NotHttp,
    #[error("`metric` needs a `url`")]
    MetricWithoutUrl,
    #[error("`interval` must be from {:?} to {:?}", .0.start(), .0.end())]
    Interval(RangeInclusive<Duration>),
}
