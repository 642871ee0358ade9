//! Unpacks archives, which are not trusted: nothing is ever written through a link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::EntryType;

use crate::error::naming;
use crate::files;

/// The format is told by the first bytes, since a download's name need not tell.
pub(crate) fn unpack(from: &Path, to: &Path, strip: u32) -> io::Result<()> {
    let mut file = BufReader::new(File::open(from).map_err(naming(from))?);
    let target = Target::new(to, strip)?;
    match file.fill_buf()? {
        [b'P', b'K', 3 | 5, ..] => target.zip(file),
        [0x1f, 0x8b, ..] => target.tar(flate2::bufread::MultiGzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            target.tar(liblzma::bufread::XzDecoder::new_multi_decoder(file))
        }
        [b'B', b'Z', b'h', ..] => target.tar(bzip2::bufread::MultiBzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            target.tar(zstd::Decoder::with_buffer(file)?)
        }
        start if start.get(257..262) == Some(b"ustar") => target.tar(file),
        _ => Err(io::Error::other(
            "it is neither a zip nor a tar archive (plain, gz, xz, bz2 or zstd)",
        )),
    }
}

/// `name` without `.`, if it cannot lead out of the directory that it is joined to.
pub(crate) fn confined(name: &Path) -> io::Result<Vec<&OsStr>> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    parts
        .map(|part| match part {
            Component::Normal(part) => Ok(part),
            _ => Err(escape(name)),
        })
        .collect()
}

fn escape(name: &Path) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{name:?} would lead outside the target"))
}

enum Entry<'a> {
    Directory,
    File { contents: &'a mut dyn Read, mode: u32, modified: Option<SystemTime> },
    Symlink(PathBuf),
    HardLink(PathBuf),
}

pub(crate) struct Target<'a> {
    directory: &'a Path,
    strip: usize,
}

impl<'a> Target<'a> {
    pub(crate) fn new(directory: &'a Path, strip: u32) -> io::Result<Self> {
        files::make_directories(directory)?;
        Ok(Self { directory, strip: strip as usize })
    }

    pub(crate) fn tar(&self, stream: impl Read) -> io::Result<()> {
        let mut archive = tar::Archive::new(stream);
        for member in archive.entries()? {
            let mut member = member?;
            let name = member.path()?.into_owned();
            let link = member.link_name()?.unwrap_or_default().into_owned();
            let entry = match member.header().entry_type() {
                EntryType::Directory => Entry::Directory,
                EntryType::Symlink => Entry::Symlink(link),
                EntryType::Link => Entry::HardLink(link),
                EntryType::Regular if member.path_bytes().ends_with(b"/") => Entry::Directory,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    // make compares these times.
                    let age = member.header().mtime().ok().map(Duration::from_secs);
                    let modified = age.and_then(|age| SystemTime::UNIX_EPOCH.checked_add(age));
                    Entry::File { mode: member.header().mode()?, modified, contents: &mut member }
                }
                // Devices, pipes and global headers.
                _ => continue,
            };
            self.add(&name, entry)?;
        }
        // The compressor's own checksum comes after the last member.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
    }

    fn zip(&self, file: BufReader<File>) -> io::Result<()> {
        const LONGEST_LINK: u64 = 4096;
        // One time for all, or make would take the order of the members for their age.
        let modified = Some(SystemTime::now());
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let mut member = archive.by_index(index)?;
            let name = PathBuf::from(member.name().replace('\\', "/"));
            let entry = if member.is_dir() {
                Entry::Directory
            } else if member.is_symlink() {
                Entry::Symlink(io::read_to_string((&mut member).take(LONGEST_LINK))?.into())
            } else {
                let mode = member.unix_mode().unwrap_or(0o644);
                Entry::File { mode, modified, contents: &mut member }
            };
            self.add(&name, entry)?;
        }
        Ok(())
    }

    /// Where `name` goes, with its parents made; none if all of it is stripped.
    fn place(&self, name: &Path) -> io::Result<Option<PathBuf>> {
        let parts = confined(name)?;
        let Some((last, parents)) = parts.get(self.strip..).and_then(<[_]>::split_last) else {
            return Ok(None);
        };
        let mut path = self.directory.to_owned();
        for parent in parents {
            path.push(parent);
            match fs::symlink_metadata(&path) {
                Ok(found) if found.is_symlink() => return Err(escape(name)),
                Ok(_) => {}
                Err(_) => files::make_directories(&path)?,
            }
        }
        Ok(Some(path.join(last)))
    }

    fn add(&self, name: &Path, entry: Entry<'_>) -> io::Result<()> {
        let Some(path) = self.place(name)? else { return Ok(()) };
        if fs::symlink_metadata(&path).is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(&path)?;
        }
        match entry {
            Entry::Directory => files::make_directories(&path),
            Entry::Symlink(target) => symlink(target, &path),
            Entry::HardLink(target) => {
                // Of a symbolic link, this makes another such link and does not follow it.
                fs::hard_link(self.place(&target)?.ok_or_else(|| escape(&target))?, &path)
            }
            Entry::File { contents, mode, modified } => {
                File::create_new(&path).and_then(|mut file| {
                    io::copy(contents, &mut file)?;
                    files::set_mode(&path, mode & 0o755 | 0o400)?;
                    modified.map_or(Ok(()), |time| file.set_modified(time))
                })
            }
        }
        .map_err(naming(name))
    }
}
