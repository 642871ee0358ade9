//! Where a bundle's documents and local packages are looked for.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use crate::local::{self, LocalFile, LocalPackage, MAX_ENTRIES, ScanError};

/// Where sent files seem to lie, since a bundle's paths are absolute.
const TOP: &str = "/sent";

pub(crate) trait Tree {
    /// Gives the file with its absolute path.
    fn open(&self, path: &Path) -> io::Result<(File, PathBuf)>;

    /// The file at this path, or those in the directory, in the order of their paths.
    fn scan(&self, path: &Path) -> Result<Vec<LocalFile>, ScanError>;
}

pub(crate) struct Disk;

impl Tree for Disk {
    fn open(&self, path: &Path) -> io::Result<(File, PathBuf)> {
        Ok((File::open(path)?, path.canonicalize().or_else(|_| std::path::absolute(path))?))
    }

    fn scan(&self, path: &Path) -> Result<Vec<LocalFile>, ScanError> {
        local::scan(path)
    }
}

/// Files from another machine, by the paths that they had there. A template among them can name
/// nothing else, so none of this machine's files gets into its bundle.
#[derive(Default)]
pub struct SentFiles(BTreeMap<PathBuf, SentFile>);

struct SentFile {
    stored: PathBuf,
    sha256: String,
    executable: bool,
}

impl SentFiles {
    /// `stored` is where its contents are. They come without a mode, so a script or a program is
    /// taken to be executable.
    pub fn insert(&mut self, name: &str, sha256: &str, stored: PathBuf) -> io::Result<()> {
        let mut start = Vec::new();
        File::open(&stored)?.take(4).read_to_end(&mut start)?;
        let executable = start.starts_with(b"#!") || start == b"\x7fELF";
        let sha256 = sha256.to_ascii_lowercase();
        self.0.insert(Self::path_of(name), SentFile { stored, sha256, executable });
        Ok(())
    }

    pub(crate) fn path_of(name: &str) -> PathBuf {
        without_dots(&Path::new(TOP).join(name))
    }
}

impl Tree for SentFiles {
    fn open(&self, path: &Path) -> io::Result<(File, PathBuf)> {
        let path = without_dots(path);
        Ok((File::open(&self.0.get(&path).ok_or_else(not_sent)?.stored)?, path))
    }

    fn scan(&self, path: &Path) -> Result<Vec<LocalFile>, ScanError> {
        let top = without_dots(path);
        let below = self.0.range(top.clone()..).map_while(|(path, file)| {
            let within = path.strip_prefix(&top).ok()?.to_owned();
            let package = LocalPackage { path: path.clone(), sha256: file.sha256.clone() };
            Some(LocalFile { package, within, executable: file.executable })
        });
        match Vec::from_iter(below.take(MAX_ENTRIES + 1)) {
            files if files.is_empty() => Err(not_sent().into()),
            files if files.len() > MAX_ENTRIES => Err(ScanError::TooManyFiles),
            files => Ok(files),
        }
    }
}

fn not_sent() -> io::Error {
    let message = "it is not among the files that were sent; send the folder that has both";
    io::Error::new(io::ErrorKind::NotFound, message)
}

/// There are no links among sent files, so `..` is always the directory above.
fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => _ = plain.pop(),
            part => plain.push(part),
        }
        plain
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use sha2::{Digest, Sha256};
    use tempfile::TempDir;

    use super::*;
    use crate::digest::fingerprint;
    use crate::{Bundle, Error, Template};

    fn template(body: &str) -> String {
        format!("<top name='a' version='1'>{body}</top>")
    }

    fn send(files: &[(&str, &str)]) -> (TempDir, SentFiles) {
        let (directory, mut sent) = (tempfile::tempdir().unwrap(), SentFiles::default());
        for (name, text) in files {
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            sent.insert(name, &hex::encode(Sha256::digest(text)), path).unwrap();
        }
        (directory, sent)
    }

    #[test]
    fn sent_files_make_the_same_application_as_those_on_a_disk() {
        let (directory, sent) = send(&[
            ("a/1.addl", &template("<import>../common.addl</import>")),
            ("common.addl", "<top><action name='deploy'><fetch url='a/src'/></action></top>"),
            ("a/src/configure", "#!/bin/sh"),
            ("a/src/lib/a.c", "int a;"),
            ("a/src-old/a.c", "int old;"),
        ]);
        let bundles = [
            Bundle::gather(directory.path().join("a/1.addl")).unwrap(),
            Bundle::gather_among(&sent, "a/1.addl").unwrap(),
        ];
        assert_eq!(bundles[1].local_packages().len(), 2);
        let [on_disk, as_sent] = bundles.map(|it| fingerprint(&it.definitions().unwrap(), &it));
        assert_eq!(on_disk, as_sent);
    }

    #[test]
    fn a_sent_template_reaches_no_file_of_this_machine() {
        let (here, _) = send(&[("kept.addl", "<top/>")]);
        let kept = here.path().join("kept.addl").display().to_string();
        for path in [kept.clone(), format!("../..{kept}"), format!("file://{kept}")] {
            for body in [
                format!("<import>{path}</import>"),
                format!("<action name='deploy'><fetch url='{path}'/></action>"),
            ] {
                let (_directory, sent) = send(&[("a.addl", &template(&body))]);
                let check = || -> Result<(), Error> {
                    Template::resolve(&Bundle::gather_among(&sent, "a.addl")?)?.check_deployable()
                };
                let message = check().unwrap_err().to_string();
                assert!(message.contains("not among the files that were sent"), "{message}");
            }
        }
    }
}
