//! Makes images, and converts them.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::EntryType;
use topcluster_convert::{Access, ConvertError, convert, resolve};
use topcluster_model::{FixedImage, ImageSource};

use crate::erofs;
use crate::listing::Listing;

pub(crate) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub(crate) type Packer = fn(&[u8]) -> Vec<u8>;

pub(crate) fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// A layer, without the marker of its end. Its entries get times that differ.
#[derive(Clone, Default)]
pub(crate) struct Layer(pub(crate) Vec<u8>);

impl Layer {
    pub(crate) fn add(
        mut self,
        kind: EntryType,
        mode: u32,
        path: &str,
        link: &str,
        data: &[u8],
    ) -> Self {
        let mut header = tar::Header::new_ustar();
        let fields = header.as_ustar_mut().unwrap();
        fields.name[..path.len()].copy_from_slice(path.as_bytes());
        fields.linkname[..link.len()].copy_from_slice(link.as_bytes());
        fields.set_device_major(if path.ends_with("zero-zero") { 0 } else { 259 });
        fields.set_device_minor(if path.ends_with("zero-zero") { 0 } else { 70_000 });
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(data.len() as u64);
        header.set_mtime(1_600_000_000 + self.0.len() as u64);
        header.set_cksum();
        self.0.extend([&header.as_bytes()[..], data].concat());
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub(crate) fn file(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.add(EntryType::Regular, 0o644, path, "", data.as_ref())
    }

    pub(crate) fn files(self, paths: &str) -> Self {
        paths.split(' ').fold(self, |layer, path| match path {
            _ if path.ends_with('/') => layer.add(EntryType::Directory, 0o755, path, "", b""),
            _ if path.contains(".wh.") => layer.file(path, ""),
            _ => layer.file(path, path),
        })
    }

    pub(crate) fn symlink(self, path: &str, target: &str) -> Self {
        self.add(EntryType::Symlink, 0o644, path, target, b"")
    }

    pub(crate) fn link(self, path: &str, target: &str) -> Self {
        self.add(EntryType::Link, 0o600, path, target, b"")
    }

    /// PAX records for the next entry.
    pub(crate) fn pax(mut self, records: &[(&str, &[u8])]) -> Self {
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_pax_extensions(records.iter().copied()).unwrap();
        self.0.extend(builder.get_ref());
        self
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub(crate) fn text(listing: &Listing, path: &str) -> String {
    String::from_utf8(listing[Path::new(path)].data.clone()).unwrap()
}

#[track_caller]
pub(crate) fn assert_says(error: &ConvertError, words: &str) {
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}

/// A user's home, with an OCI layout in `layout`.
pub(crate) struct Home {
    directory: tempfile::TempDir,
    pub(crate) access: Access,
    pub(crate) most_bytes: u64,
}

impl Home {
    pub(crate) fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let access = Access { home: directory.path().into(), ..Access::default() };
        let home = Self { directory, access, most_bytes: 1 << 30 };
        home.write("layout/oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
        home
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn set(&mut self, variable: &str, value: &str) {
        assert!(topcluster_convert::VARIABLES.contains(&variable));
        self.access.variables.insert(variable.into(), value.into());
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.path("")).env("HOME", self.path(""));
        let output = shell.env("XDG_RUNTIME_DIR", self.path("")).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub(crate) fn blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        self.write(&format!("layout/blobs/{}", digest(bytes).replace(':', "/")), bytes);
        json!({ "mediaType": media_type, "digest": digest(bytes), "size": bytes.len() })
    }

    /// Returns the descriptor of an image for `platform`, whose layers `pack` compresses.
    pub(crate) fn image(&self, platform: &str, layers: &[Layer], pack: Packer) -> Value {
        let parts: Vec<_> = platform.split('/').collect();
        let tars: Vec<_> = layers.iter().map(|it| [&it.0[..], &[0; 1024]].concat()).collect();
        let config = json!({
            "os": parts[0],
            "architecture": parts[1],
            "config": { "Env": ["A=1"], "Cmd": null, "WorkingDir": "/work" },
            "rootfs": { "type": "layers", "diff_ids": Vec::from_iter(tars.iter().map(|it| digest(it))) },
        });
        let layer =
            |tar: &Vec<u8>| self.blob("application/vnd.oci.image.layer.v1.tar+gzip", &pack(tar));
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.blob("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes()),
            "layers": Vec::from_iter(tars.iter().map(layer)),
        });
        let mut descriptor = self.blob(MANIFEST, manifest.to_string().as_bytes());
        descriptor["platform"] =
            json!({ "os": parts[0], "architecture": parts[1], "variant": parts.get(2) });
        descriptor
    }

    /// An image whose file `/name` holds `name`.
    pub(crate) fn named(&self, platform: &str, name: &str) -> Value {
        self.image(platform, &[Layer::default().file("name", name)], gzip)
    }

    pub(crate) fn index(&self, entries: &[Value]) -> Value {
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": entries });
        self.blob(INDEX, index.to_string().as_bytes())
    }

    /// Lists `images` in the layout, and packs it into `image.tar`.
    pub(crate) fn archive(&self, images: &[(&str, Value)]) {
        let entries = images.iter().cloned().map(|(name, mut entry)| {
            entry["annotations"] = json!({ "org.opencontainers.image.ref.name": name });
            entry
        });
        let index = json!({ "schemaVersion": 2, "manifests": Vec::from_iter(entries) });
        self.write("layout/index.json", index.to_string());
        self.run("tar -C layout -cf image.tar .");
    }

    pub(crate) fn resolve(&self, source: &str) -> Result<FixedImage, ConvertError> {
        resolve(&source.parse::<ImageSource>().unwrap().within(&self.path("")), &self.access)
    }

    /// Writes `disk`, and returns the lines of progress.
    pub(crate) fn write_disk(&self, image: &FixedImage) -> Result<Vec<String>, ConvertError> {
        let (disk, mut lines) = (File::create(self.path("disk")).unwrap(), Vec::new());
        convert(image, &self.access, self.most_bytes, &disk, &mut |line| lines.push(line.into()))?;
        Ok(lines)
    }

    pub(crate) fn list_disk(&self) -> Listing {
        self.run("fsck.erofs --extract disk");
        erofs::list(&fs::read(self.path("disk")).unwrap())
    }

    pub(crate) fn convert(&self, source: &str) -> Result<Listing, ConvertError> {
        self.write_disk(&self.resolve(source)?).map(|_| self.list_disk())
    }

    pub(crate) fn convert_layers(&self, layers: &[Layer]) -> Result<Listing, ConvertError> {
        self.archive(&[("latest", self.image("linux/amd64", layers, gzip))]);
        self.convert("oci-archive:image.tar")
    }

    #[track_caller]
    pub(crate) fn name_in(&self, source: &str) -> String {
        text(&self.convert(source).unwrap_or_else(|error| panic!("{error}")), "name")
    }

    /// Asserts that `source` is refused for good, and with these words.
    #[track_caller]
    pub(crate) fn refuses(&self, source: &str, words: &str) -> String {
        let error = self.convert(source).unwrap_err();
        assert_says(&error, words);
        assert!(!error.may_pass(), "{error}");
        error.to_string()
    }
}
