//! Saves a system as an OCI archive with one layer.
//!
//! The layer comes first and is written once. Its name and size are known only afterwards, so its
//! header in the archive is written last.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::blocks::Blocks;
use crate::config::Config;
use crate::error::SaveError;
use crate::header::{Header, RECORD, padding};
use crate::layer::{self, Exception, Exceptions};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// The tree at `root`. All other paths are relative to it, and lead through no symbolic link.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    pub root: &'a Path,
    pub config: &'a Config,
    /// These stay as empty directories and are never looked at. Every mount point belongs here,
    /// since on overlayfs device numbers do not tell where a mount begins.
    pub skip_contents: &'a [PathBuf],
    /// These are left out altogether.
    pub omit: &'a [PathBuf],
    /// These are stored as regular files with the given contents.
    pub replace: &'a [(PathBuf, Vec<u8>)],
}

impl Snapshot<'_> {
    /// Returns the archive's size. On failure, an existing `target` is as it was.
    pub fn save(&self, target: &Path) -> Result<u64, SaveError> {
        let failed = |cause| SaveError::Write { path: target.into(), cause };
        let directory = target.parent().filter(|_| !target.is_dir());
        let temporary = tempfile::Builder::new()
            .prefix(".topcluster-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory.ok_or_else(|| failed(ErrorKind::IsADirectory.into()))?)
            .map_err(failed)?;
        let archive = temporary.as_file().metadata().map_err(failed)?;

        let mut out = Blocks::new(temporary.as_file(), target);
        for name in ["blobs/", "blobs/sha256/"] {
            out.write(&Header::new(EntryType::Directory, 0o755, 0).encode(name.as_bytes()))?;
        }
        let header_offset = out.length();
        out.write(&[0; RECORD])?;
        let hash = layer::write(self.root, &self.exceptions(), &archive, &mut out)?;
        let layer_size = out.length() - header_offset - RECORD as u64;
        self.describe(&mut out, &hash, layer_size)?;
        out.write(&[0; 2 * RECORD])?;
        let size = out.finish(header_offset, &file_header(&blob_name(&hash), layer_size))?;

        temporary.persist(target).map_err(|error| failed(error.error))?;
        Ok(size)
    }

    fn exceptions(&self) -> Exceptions<'_> {
        let skipped = self.skip_contents.iter().map(|path| (path, Exception::EmptyDirectory));
        let replaced = self.replace.iter().map(|(path, bytes)| (path, Exception::Contents(bytes)));
        let omitted = self.omit.iter().map(|path| (path, Exception::Nothing));
        let all = skipped.chain(replaced).chain(omitted);
        all.map(|(path, instead)| (path.strip_prefix("/").unwrap_or(path), instead)).collect()
    }

    fn describe(&self, out: &mut Blocks<'_>, hash: &str, size: u64) -> Result<(), SaveError> {
        let layer = descriptor("application/vnd.oci.image.layer.v1.tar", hash, size);
        let now = humantime::format_rfc3339_seconds(SystemTime::now().max(UNIX_EPOCH)).to_string();
        let config = json!({
            "created": now,
            "architecture": "amd64",
            "os": "linux",
            "config": self.config,
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
            "history": [{ "created": now, "created_by": "topcluster --save-image" }],
        });
        let config = add_blob(out, "application/vnd.oci.image.config.v1+json", &config)?;
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer],
        });
        let mut manifest = add_blob(out, MANIFEST, &manifest)?;
        manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": "latest" });
        let index = json!({ "schemaVersion": 2, "manifests": [manifest] });
        add_file(out, "index.json", &index.to_string())?;
        add_file(out, "oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
    }
}

fn add_blob(out: &mut Blocks<'_>, media_type: &str, document: &Value) -> Result<Value, SaveError> {
    let text = document.to_string();
    let hash = hex::encode(Sha256::digest(&text));
    add_file(out, &blob_name(&hash), &text)?;
    Ok(descriptor(media_type, &hash, text.len() as u64))
}

fn add_file(out: &mut Blocks<'_>, name: &str, text: &str) -> Result<(), SaveError> {
    let size = text.len() as u64;
    out.write(&[&file_header(name, size), text.as_bytes(), padding(size)].concat())
}

fn file_header(name: &str, size: u64) -> Vec<u8> {
    Header::new(EntryType::Regular, 0o644, size).encode(name.as_bytes())
}

fn blob_name(hash: &str) -> String {
    format!("blobs/sha256/{hash}")
}

fn descriptor(media_type: &str, hash: &str, size: u64) -> Value {
    json!({ "mediaType": media_type, "digest": format!("sha256:{hash}"), "size": size })
}
