//! Files and directories beside a template that its `<fetch>` steps name.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub(crate) const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalPackage {
    /// The absolute path on the machine where the bundle was gathered.
    pub path: PathBuf,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LocalFile {
    pub package: LocalPackage,
    /// The path within the named directory. It is empty if the file itself was named.
    pub within: PathBuf,
    pub executable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reference {
    document: usize,
    pub written: String,
    pub files: Result<Vec<LocalFile>, ScanFailure>,
}

/// The message of a `ScanError`, which a bundle stores as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ScanFailure(pub String);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScanError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it holds more than {MAX_ENTRIES} files; use an archive")]
    TooManyFiles,
    #[error("{} is not a regular file with a UTF-8 name", .0.display())]
    NotRegular(PathBuf),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LocalFiles {
    pub references: Vec<Reference>,
    pub packages: Vec<LocalPackage>,
}

impl LocalFiles {
    pub(crate) fn add(
        &mut self,
        document: usize,
        written: String,
        scan: impl FnOnce() -> Result<Vec<LocalFile>, ScanError>,
    ) {
        if self.find(document, &written).is_some() {
            return;
        }
        let files = scan().map_err(|error| ScanFailure(error.to_string()));
        for file in files.iter().flatten() {
            if self.packages.iter().all(|known| known.sha256 != file.package.sha256) {
                self.packages.push(file.package.clone());
            }
        }
        self.references.push(Reference { document, written, files });
    }

    pub(crate) fn find(&self, document: usize, written: &str) -> Option<&Reference> {
        self.references.iter().find(|known| known.document == document && known.written == written)
    }
}

pub(crate) fn scan(top: &Path) -> Result<Vec<LocalFile>, ScanError> {
    let mut files = Vec::new();
    let mut pending = vec![(top.to_owned(), PathBuf::new())];
    let mut seen = 0;
    while let Some((path, within)) = pending.pop() {
        let metadata = fs::metadata(&path)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(&path)? {
                let name = entry?.file_name();
                seen += 1;
                if seen > MAX_ENTRIES {
                    return Err(ScanError::TooManyFiles);
                }
                if name != ".git" {
                    pending.push((path.join(&name), within.join(&name)));
                }
            }
        } else if metadata.is_file() && path.to_str().is_some() {
            let mut hasher = Sha256::new();
            io::copy(&mut File::open(&path)?, &mut hasher)?;
            let package = LocalPackage { path, sha256: hex::encode(hasher.finalize()) };
            let executable = metadata.permissions().mode() & 0o100 != 0;
            files.push(LocalFile { package, within, executable });
        } else {
            return Err(ScanError::NotRegular(path));
        }
    }
    files.sort_by(|a, b| a.within.cmp(&b.within));
    Ok(files)
}

/// The path in a `file:` URL or a plain path; none for any other URL.
pub(crate) fn path_of(url: &str) -> Option<String> {
    match ["file://localhost", "file://", "file:"].iter().find_map(|it| url.strip_prefix(it)) {
        Some(path) => Some(percent_encoding::percent_decode_str(path).decode_utf8_lossy().into()),
        None => (!url.contains("://")).then(|| url.to_owned()),
    }
}

pub(crate) fn url_of(path: &Path) -> String {
    format!("file://{}", path.display().to_string().replace('%', "%25"))
}
