//! Rules that say what the jobs of some users, groups, accounts or partitions need.

use itertools::Itertools;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::field::Field;

const MAX_NAME_BYTES: usize = 256;

/// A job must meet each condition that is given. An empty `os` or `application` stands for none.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    users: Option<Spanned<Names>>,
    groups: Option<Spanned<Names>>,
    accounts: Option<Spanned<Names>>,
    partitions: Option<Spanned<Names>>,
    pub(crate) os: Option<Spanned<String>>,
    pub(crate) application: Option<Spanned<String>>,
    /// It may name what the log lacks, as when one scenario serves the logs of many months.
    #[serde(default)]
    pub(crate) optional: bool,
}

/// One name or a list, of which a job must have one. `*` stands for any text.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Names(pub(crate) Vec<String>);

#[derive(Debug, thiserror::Error)]
#[error("expected a name of 1 to {MAX_NAME_BYTES} bytes, a number, or a list of at least one")]
pub(crate) struct NoNames;

impl TryFrom<Value> for Names {
    type Error = NoNames;

    fn try_from(value: Value) -> Result<Self, NoNames> {
        let name = |value| match value {
            Value::String(name) if (1..=MAX_NAME_BYTES).contains(&name.trim().len()) => {
                Ok(name.trim().into())
            }
            Value::Integer(number) => Ok(number.to_string()),
            _ => Err(NoNames),
        };
        match value {
            Value::Array(all) if !all.is_empty() => {
                all.into_iter().map(name).try_collect().map(Self)
            }
            one => Ok(Self(vec![name(one)?])),
        }
    }
}

impl Rule {
    pub(crate) fn conditions(&self) -> impl Iterator<Item = (Field, &Spanned<Names>)> {
        let all = [&self.users, &self.groups, &self.accounts, &self.partitions];
        Field::ALL.into_iter().zip(all).filter_map(|(field, names)| Some((field, names.as_ref()?)))
    }

    pub(crate) fn system(&self) -> Option<&str> {
        self.os.as_ref().map(|it| it.get_ref().as_str()).filter(|it| !it.is_empty())
    }

    pub(crate) fn package(&self) -> Option<&str> {
        self.application.as_ref().map(|it| it.get_ref().as_str()).filter(|it| !it.is_empty())
    }
}
