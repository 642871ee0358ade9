//! The JSON documents of an image. Docker's and OCI's have the same shape.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use topcluster_oci::Config;

use crate::digest::Digest;
use crate::error::{Cause, shown};

/// Registries need not accept longer manifests.
pub(crate) const LONGEST_DOCUMENT: usize = 4 << 20;

/// An index has `manifests`, and an image's manifest has `config` and `layers`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    pub(crate) schema_version: Option<u32>,
    pub(crate) manifests: Option<Vec<Descriptor>>,
    pub(crate) config: Option<Descriptor>,
    pub(crate) layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub(crate) media_type: String,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    pub(crate) platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub(crate) struct Platform {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Configuration {
    #[serde(flatten)]
    pub(crate) platform: Platform,
    pub(crate) config: Option<Config>,
    pub(crate) rootfs: Option<RootFs>,
}

#[derive(Deserialize)]
pub(crate) struct RootFs {
    pub(crate) diff_ids: Option<Vec<Digest>>,
}

impl Descriptor {
    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether this only says something about an image, such as how it was built.
    pub(crate) fn is_attestation(&self) -> bool {
        self.annotation("vnd.docker.reference.type") == Some("attestation-manifest")
            || self.annotation("io.containerd.manifest.subject").is_some()
            || self.platform.as_ref().is_some_and(|it| it.os.as_deref() == Some("unknown"))
    }
}

impl Platform {
    /// Some tools leave the fields empty, and all runtimes then try the image.
    pub(crate) fn can_run(&self) -> bool {
        matches!(self.os.as_deref(), None | Some("" | "linux"))
            && matches!(self.architecture.as_deref(), None | Some("" | "amd64" | "x86_64"))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [&self.os, &self.architecture, &self.variant].into_iter().flatten();
        out.write_str(&shown(parts.filter(|part| !part.is_empty()).join("/").as_bytes()))
    }
}

/// The entries of an index that may run, best first: the lowest level of amd64 runs on most
/// processors, and an entry without a platform, such as a nested index, has to be opened.
pub(crate) fn runnable(mut entries: Vec<Descriptor>) -> Result<Vec<Digest>, Cause> {
    entries.retain(|entry| !entry.is_attestation());
    let (mut entries, others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|it| it.platform.as_ref().is_none_or(Platform::can_run));
    if entries.is_empty() {
        let platforms = others.iter().flat_map(|it| &it.platform).map(Platform::to_string);
        let platforms = platforms.unique().take(20).join(", ");
        return Err(Cause::Platform(if others.is_empty() { "nothing".into() } else { platforms }));
    }
    entries.sort_by_key(|entry| match &entry.platform {
        Some(platform) => (false, platform.variant.clone().unwrap_or_default()),
        None => (true, String::new()),
    });
    Ok(entries.iter().map(|entry| entry.digest).collect())
}

pub(crate) fn read_document(source: impl Read) -> Result<Vec<u8>, Cause> {
    let mut bytes = Vec::new();
    source.take(LONGEST_DOCUMENT as u64 + 1).read_to_end(&mut bytes)?;
    check_length(&bytes).map(|()| bytes)
}

pub(crate) fn check_length(document: &[u8]) -> Result<(), Cause> {
    let limit =
        Cause::Limit { most: LONGEST_DOCUMENT, what: "bytes in a manifest or configuration" };
    if document.len() > LONGEST_DOCUMENT { Err(limit) } else { Ok(()) }
}

pub(crate) fn parse<T: DeserializeOwned>(what: &'static str, json: &[u8]) -> Result<T, Cause> {
    serde_json::from_slice(json).map_err(|cause| Cause::Json { what, cause })
}
