//! Jobs' files on the master.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use topcluster_model::staging::{Creation, FileKind};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SentFile {
    pub sha256: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeptFile {
    pub index: u16,
    /// A relative path.
    pub name: String,
    /// `file`, `executable` or `directory`.
    #[schema(value_type = String)]
    pub kind: FileKind,
    pub bytes: u64,
    /// What the job wants done if the name exists: `overwrite`, `append` or `dont_overwrite`.
    #[schema(value_type = String)]
    pub creation: Creation,
    /// It is here because it could not be staged out to its target.
    pub undelivered: bool,
}

/// Templates with all that they import and fetch, each of which the caller has uploaded.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TemplateFiles {
    /// Each file's `sha256`, by its relative path.
    pub files: BTreeMap<String, String>,
}
