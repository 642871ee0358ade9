//! The hosts that a script names.

use itertools::Itertools;
use topcluster_model::hostlist::{Flaw, MAX_LISTED_HOSTS, expand};

use super::reader::Given;
use crate::error::{Cause, Result};

pub(super) fn names(given: Given) -> Result<Vec<String>> {
    if given.value.contains('/') {
        return Err(given.bad("host names, since the master cannot read your files"));
    }
    let names = expand(given.value).map_err(|flaw| match flaw {
        Flaw::Syntax => given.bad("host names, as in n[01-04],big1"),
        Flaw::TooMany => {
            let what = format!("the list of {} is too long: the number of its hosts", given.option);
            Cause::OverLimit { what, limit: MAX_LISTED_HOSTS as u64 }.on_line(given.line)
        }
    })?;
    Ok(names.into_iter().unique().collect())
}
