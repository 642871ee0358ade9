//! Finds the configuration and the layers of an image, wherever its blobs are.

use std::io::Read;

use topcluster_oci::Config;

use crate::digest::Digest;
use crate::error::{Cause, shown};
use crate::manifest::{self, Configuration, Descriptor, Manifest, parse, read_document};

const MOST_LAYERS: usize = 1000;
const MOST_MANIFESTS: usize = 32;
const CONFIGURATIONS: [&str; 4] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
    "",
];

/// A registry or an archive. Its callers verify what it gives them.
pub(crate) trait Blobs {
    fn manifest(&mut self, digest: Digest) -> Result<Vec<u8>, Cause>;
    fn open(&mut self, blob: &Blob) -> Result<Box<dyn Read + '_>, Cause>;
}

pub(crate) struct Blob {
    /// Its name in an archive.
    pub(crate) path: String,
    pub(crate) size: u64,
    /// The digest of the bytes as they are stored. Older Docker archives have none.
    pub(crate) digest: Option<Digest>,
    /// The digest after decompression, where that is what identifies the image.
    pub(crate) diff_id: Option<Digest>,
}

pub(crate) struct Image {
    pub(crate) config: Config,
    pub(crate) layers: Vec<Blob>,
}

impl Blob {
    pub(crate) fn path_of(digest: Digest) -> String {
        format!("blobs/sha256/{}", digest.hex())
    }

    fn of(&Descriptor { digest, size, .. }: &Descriptor) -> Self {
        Self { path: Self::path_of(digest), size, digest: Some(digest), diff_id: None }
    }
}

impl Image {
    pub(crate) fn new(configuration: Configuration, layers: Vec<Blob>) -> Result<Self, Cause> {
        if !configuration.platform.can_run() {
            return Err(Cause::Platform(configuration.platform.to_string()));
        }
        if layers.len() > MOST_LAYERS {
            return Err(Cause::Limit { most: MOST_LAYERS, what: "layers" });
        }
        Ok(Self { config: configuration.config.unwrap_or_default(), layers })
    }

    /// Goes from an index or a manifest to the linux/amd64 image, and gives its manifest's digest.
    pub(crate) fn find(blobs: &mut dyn Blobs, top: Digest) -> Result<(Self, Digest), Cause> {
        let mut pending = vec![top];
        for _ in 0..MOST_MANIFESTS {
            let Some(digest) = pending.pop() else { break };
            let json = blobs.manifest(digest)?;
            digest.check(Digest::of(&json))?;
            let manifest: Manifest = parse("a manifest", &json)?;
            if manifest.schema_version == Some(1) {
                return Err(Cause::Unsupported("Docker's obsolete manifest schema 1".into()));
            }
            let outcome = match manifest.manifests {
                Some(entries) => manifest::runnable(entries)
                    .map(|digests| pending.extend(digests.iter().take(MOST_MANIFESTS).rev()))
                    .map(|()| None),
                None => Self::described_by(manifest, blobs).map(Some),
            };
            match outcome {
                Ok(Some(image)) => return Ok((image, digest)),
                Ok(None) => {}
                Err(Cause::Platform(_)) if !pending.is_empty() => {}
                Err(cause) => return Err(cause),
            }
        }
        Err(Cause::Limit { most: MOST_MANIFESTS, what: "indexes and manifests to search" })
    }

    fn described_by(manifest: Manifest, blobs: &mut dyn Blobs) -> Result<Self, Cause> {
        let config = manifest.config.ok_or(Cause::damaged("a manifest names no configuration"))?;
        if !CONFIGURATIONS.contains(&&*config.media_type) {
            let kind = shown(config.media_type.as_bytes());
            return Err(Cause::Unsupported(format!("an artifact of the type {kind}")));
        }
        let layers = manifest.layers.unwrap_or_default();
        if layers.iter().any(|layer| layer.media_type.ends_with("+encrypted")) {
            return Err(Cause::Unsupported("an encrypted layer".into()));
        }
        let json = read_document(blobs.open(&Blob::of(&config))?)?;
        config.digest.check(Digest::of(&json))?;
        Self::new(parse("the configuration", &json)?, layers.iter().map(Blob::of).collect())
    }
}
