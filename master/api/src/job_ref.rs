//! The ways in which users name a job.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use topcluster_model::JobId;
use utoipa::openapi::schema::{ObjectBuilder, OneOfBuilder, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

const MAX_BYTES: usize = 300;
const EXPECTED: &str = "a job's id, such as 7, 7_2 or scheduler=123";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobRef {
    /// `7` or `7_2`: our own job or member, or else the adopted job with that id in the scheduler.
    Either { id: JobId, index: Option<u64> },
    /// `topcluster=7` or `topcluster=7_2`.
    Own { id: JobId, index: Option<u64> },
    /// `scheduler=123`, or an id such as `123.server` that only a scheduler gives.
    Scheduler(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not {EXPECTED}")]
pub struct BadJobRef(String);

/// PBS adds its server's name to a job's number.
pub fn without_server(scheduler_id: &str) -> &str {
    scheduler_id.split('.').next().unwrap_or(scheduler_id)
}

impl JobRef {
    /// Our job or array, and the index of a member, if it may mean one.
    pub fn own(&self) -> Option<(JobId, Option<u64>)> {
        match *self {
            Self::Either { id, index } | Self::Own { id, index } => Some((id, index)),
            Self::Scheduler(_) => None,
        }
    }

    /// The scheduler's id, if it may mean one.
    pub fn in_scheduler(&self) -> Option<String> {
        match self {
            Self::Either { .. } => Some(self.to_string()),
            Self::Own { .. } => None,
            Self::Scheduler(id) => Some(id.clone()),
        }
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> Self {
        Self::Either { id, index: None }
    }
}

fn numbers(text: &str) -> Option<(JobId, Option<u64>)> {
    Some(match text.split_once('_') {
        Some((id, index)) => (id.parse().ok()?, Some(index.parse().ok()?)),
        None => (text.parse().ok()?, None),
    })
}

/// Such an id goes into the scheduler's dependencies, so it has none of their separators.
fn scheduler_id(text: &str) -> Option<JobRef> {
    let is_id = text.starts_with(|c: char| c.is_ascii_digit())
        && text.len() <= MAX_BYTES
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-[]".contains(c));
    is_id.then(|| JobRef::Scheduler(text.into()))
}

impl FromStr for JobRef {
    type Err = BadJobRef;

    fn from_str(text: &str) -> Result<Self, BadJobRef> {
        let parsed = match text.split_once('=') {
            Some(("topcluster", rest)) => numbers(rest).map(|(id, index)| Self::Own { id, index }),
            Some(("scheduler", rest)) => scheduler_id(rest),
            Some(_) => None,
            None if text.contains(['.', '[']) => scheduler_id(text),
            None => numbers(text).map(|(id, index)| Self::Either { id, index }),
        };
        parsed.ok_or_else(|| BadJobRef(text.chars().take(MAX_BYTES).collect()))
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Either { id, index: None } => write!(f, "{id}"),
            Self::Either { id, index: Some(index) } => write!(f, "{id}_{index}"),
            Self::Own { id, index } => write!(f, "topcluster={}", Self::Either { id, index }),
            Self::Scheduler(ref id) => write!(f, "scheduler={id}"),
        }
    }
}

/// A plain id is a number, and any other a string.
impl Serialize for JobRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Either { id, index: None } => id.serialize(serializer),
            other => serializer.collect_str(other),
        }
    }
}

struct Visitor;

impl de::Visitor<'_> for Visitor {
    type Value = JobRef;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_u64<E: de::Error>(self, id: u64) -> Result<JobRef, E> {
        Ok(JobId(id).into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<JobRef, E> {
        text.parse().map_err(E::custom)
    }
}

impl<'de> Deserialize<'de> for JobRef {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

impl PartialSchema for JobRef {
    fn schema() -> RefOr<Schema> {
        let text = ObjectBuilder::new().schema_type(Type::String).description(Some(
            "A member such as `7_2`, `topcluster=7`, `scheduler=123` or `123.server`",
        ));
        Schema::OneOf(OneOfBuilder::new().item(u64::schema()).item(text).build()).into()
    }
}

impl ToSchema for JobRef {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_form_is_read_as_it_is_written() {
        for text in ["7", "7_0", "topcluster=7_2", "scheduler=123_4", "scheduler=12[3].pbs-1"] {
            assert_eq!(text.parse::<JobRef>().unwrap().to_string(), text);
        }
        assert_eq!("123.server".parse(), Ok(JobRef::Scheduler("123.server".into())));
        let list = json!([7, "7_2"]);
        assert_eq!(json!(serde_json::from_value::<Vec<JobRef>>(list.clone()).unwrap()), list);
    }

    #[test]
    fn what_is_no_id_is_refused() {
        for text in ["", "7_", "_2", "7_2_3", "..", "seven", "scheduler=", "scheduler=1,after:2"] {
            assert_eq!(text.parse::<JobRef>(), Err(BadJobRef(text.into())));
        }
    }
}
