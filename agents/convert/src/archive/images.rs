//! Chooses an image from an archive, by OCI's `index.json` or Docker's `manifest.json`.

use itertools::Itertools;
use serde::Deserialize;
use topcluster_model::{ImageFormat, ImageSource};

use super::members::Archive;
use crate::digest::Digest;
use crate::error::{Cause, shown};
use crate::image::{Blob, Image};
use crate::manifest::{self, Configuration, Descriptor, Manifest, parse};

const NAME_ANNOTATIONS: [&str; 2] =
    ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl Archive {
    /// Also returns the digest of the image's manifest, or in Docker's layout of its configuration.
    pub(crate) fn image(
        &mut self,
        format: ImageFormat,
        name: Option<&str>,
    ) -> Result<(Image, String), Cause> {
        let (image, digest) = match (self.has("index.json"), self.has("manifest.json")) {
            (false, false) => return Err(Cause::NoIndex),
            (true, true) if format == ImageFormat::DockerArchive => self.docker_image(name)?,
            (true, _) => self.oci_image(name)?,
            (false, true) => self.docker_image(name)?,
        };
        image.layers.iter().try_for_each(|layer| self.size(&layer.path).map(drop))?;
        Ok((image, digest.to_string()))
    }

    fn oci_image(&mut self, name: Option<&str>) -> Result<(Image, Digest), Cause> {
        let index: Manifest = parse("index.json", &self.document("index.json")?)?;
        let mut entries = index.manifests.unwrap_or_default();
        entries.retain(|entry| !entry.is_attestation());
        let names = |entry: &Descriptor| -> Vec<String> {
            NAME_ANNOTATIONS
                .iter()
                .filter_map(|key| entry.annotation(key))
                .map(Into::into)
                .collect()
        };
        // Entries are one image if they differ only in their names, or only in their platforms.
        let entries = choose(entries, name, names, |a, b| {
            a.digest == b.digest
                || (names(a) == names(b) && a.platform.is_some() && b.platform.is_some())
        })?;
        let best = manifest::runnable(entries)?.into_iter().next();
        Image::find(self, best.ok_or(Cause::NoIndex)?)
    }

    fn docker_image(&mut self, name: Option<&str>) -> Result<(Image, Digest), Cause> {
        let entries: Vec<DockerImage> = parse("manifest.json", &self.document("manifest.json")?)?;
        let names = |entry: &DockerImage| entry.repo_tags.clone().unwrap_or_default();
        let entries = choose(entries, name, names, |a, b| {
            a.config == b.config || (names(a) == names(b) && !names(a).is_empty())
        })?;
        let mut outcome = Err(Cause::NoIndex);
        for entry in entries {
            outcome = self.described_by(entry);
            if !matches!(outcome, Err(Cause::Platform(_))) {
                break;
            }
        }
        outcome
    }

    fn described_by(&mut self, entry: DockerImage) -> Result<(Image, Digest), Cause> {
        let json = self.document(&entry.config)?;
        let digest = Digest::of(&json);
        digest_in(&entry.config).map_or(Ok(()), |named| named.check(digest))?;
        let mut configuration: Configuration = parse("the configuration", &json)?;
        let diff_ids = configuration.rootfs.take().and_then(|it| it.diff_ids).unwrap_or_default();
        let paths = entry.layers.unwrap_or_default();
        if paths.len() != diff_ids.len() {
            return Err(Cause::damaged("manifest.json and the configuration list other layers"));
        }
        let layers = paths.into_iter().zip(diff_ids).map(|(path, diff_id)| {
            let digest = digest_in(&path).filter(|_| path.starts_with("blobs/sha256/"));
            Ok(Blob { size: self.size(&path)?, path, digest, diff_id: Some(diff_id) })
        });
        Ok((Image::new(configuration, layers.collect::<Result<_, Cause>>()?)?, digest))
    }
}

/// The entries that `wanted` names, which must be one image. `@0` names the first entry.
fn choose<T>(
    entries: Vec<T>,
    wanted: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
    are_one: impl Fn(&T, &T) -> bool,
) -> Result<Vec<T>, Cause> {
    let label = |(index, entry)| match names(entry).first() {
        Some(name) => shown(name.as_bytes()),
        None => format!("@{index}"),
    };
    let has = entries.iter().enumerate().map(label).unique().take(20).join(", ");
    let is_wanted = |(index, entry): &(usize, T)| {
        wanted.is_none_or(|wanted| {
            wanted == format!("@{index}") || names(entry).iter().any(|it| are_alike(it, wanted))
        })
    };
    let chosen: Vec<_> = entries.into_iter().enumerate().filter(is_wanted).map(|it| it.1).collect();
    match (chosen.first(), wanted) {
        (Some(first), _) if chosen.iter().all(|other| are_one(first, other)) => Ok(chosen),
        (Some(_), _) => Err(Cause::SeveralImages(has)),
        (None, Some(name)) if !has.is_empty() => Err(Cause::NoSuchName { name: name.into(), has }),
        (None, _) => Err(Cause::damaged("the archive lists no image")),
    }
}

/// Docker calls an image `tool:1` that others call `docker.io/library/tool:1`, and Podman puts
/// `localhost/` before what it has built.
fn are_alike(name: &str, wanted: &str) -> bool {
    let full = |name: &str| format!("docker://{name}").parse::<ImageSource>().ok();
    let short = name.strip_prefix("localhost/").unwrap_or(name);
    name == wanted || full(wanted).is_some_and(|it| [full(name), full(short)].contains(&Some(it)))
}

fn digest_in(path: &str) -> Option<Digest> {
    Digest::from_hex(path.rsplit(['/', ':']).next()?.trim_end_matches(".json"))
}
