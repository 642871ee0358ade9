//! What a log says of whose job it was, and where it ran.

use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    User,
    Group,
    Account,
    Partition,
}

/// A job's name for each [`Field`], which is empty if the log does not say.
pub(crate) type Origin = [Box<str>; Field::ALL.len()];

impl Field {
    pub(crate) const ALL: [Self; 4] = [Self::User, Self::Group, Self::Account, Self::Partition];
}
