//! Writes a streamed file or directory to a disk.

use std::error::Error;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use topcluster_model::staging::{Creation, FileKind};

use crate::file_stream::{BUFFER_BYTES, FileStream};

/// The path of `name` in `directory`, unless `..` or a symbolic link would lead out of there.
pub fn inside(directory: &Path, name: &str) -> io::Result<PathBuf> {
    let directory = directory.canonicalize()?;
    let path: PathBuf = directory.join(name).components().collect();
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok());
    let climbs = name.split('/').any(|part| part == "..");
    match existing.map(Path::canonicalize).transpose()? {
        Some(real) if real.starts_with(&directory) && !climbs => Ok(path),
        _ => {
            let message = format!("its name leads out of {}", directory.display());
            Err(io::Error::new(ErrorKind::PermissionDenied, message))
        }
    }
}

impl FileStream<'_> {
    /// A file appears under its name only when it is whole. A directory is merged into one that
    /// exists.
    pub fn unpack(self, path: &Path, creation: Creation) -> io::Result<()> {
        self.write_to(path, creation, false)
    }

    pub(crate) fn write_to(self, path: &Path, creation: Creation, sync: bool) -> io::Result<()> {
        let existing = fs::metadata(path).ok();
        if existing.is_some() && creation == Creation::DontOverwrite {
            let message = "it exists, and is not to be overwritten";
            return Err(io::Error::new(ErrorKind::AlreadyExists, message));
        }
        let kind = self.kind;
        let mut contents = BufReader::with_capacity(BUFFER_BYTES, self);
        match existing {
            _ if kind == FileKind::Directory => unpack_directory(contents, path),
            // A special file such as /dev/null is written to, never replaced.
            Some(found) if !found.is_file() => {
                io::copy(&mut contents, &mut File::options().write(true).open(path)?).map(drop)
            }
            _ => {
                let path = path.canonicalize().unwrap_or(path.into());
                let directory = path.parent().unwrap_or(&path);
                fs::create_dir_all(directory)?;
                let mode = if kind == FileKind::Executable { 0o777 } else { 0o666 };
                // What replaces a private file is private too.
                let readers = existing.map_or(0o666, |found| found.permissions().mode() & 0o666);
                let permissions = Permissions::from_mode(mode & (readers | 0o711));
                let mut draft = tempfile::Builder::new();
                let mut draft =
                    draft.prefix(".topcluster-").permissions(permissions).tempfile_in(directory)?;
                io::copy(&mut contents, draft.as_file_mut())?;
                let file = match creation {
                    Creation::Append if path.exists() => {
                        let mut file = File::options().append(true).open(&path)?;
                        draft.rewind()?;
                        io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, draft), &mut file)?;
                        file
                    }
                    Creation::DontOverwrite => draft.persist_noclobber(&path)?,
                    _ => draft.persist(&path)?,
                };
                if sync { file.sync_all() } else { Ok(()) }
            }
        }
    }
}

fn unpack_directory(contents: impl Read, path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let mut archive = tar::Archive::new(contents);
    archive.unpack(path).map_err(|error| {
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        io::Error::new(error.kind(), format!("{error}{cause}"))
    })?;
    // An archive whose writer failed looks whole, and the failure comes after its end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}
