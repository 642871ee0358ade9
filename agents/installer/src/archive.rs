//! Unpacks archives, which are not trusted: nothing is ever written through a link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::symlink;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::EntryType;

use crate::error::{StepError, naming};
use crate::files;

const TAR_BLOCK: usize = 512;

/// Recognises the format by the first bytes, since a download may have any name.
pub(crate) fn unpack(from: &Path, to: &Path, strip: u32) -> Result<(), StepError> {
    let mut file = BufReader::new(File::open(from).map_err(naming(from))?);
    let target = Target::new(to, strip)?;
    let mut stream: Box<dyn Read> = match file.fill_buf()? {
        start if is_tar(start) => return Ok(target.tar(file)?),
        [b'P', b'K', 3 | 5, ..] => return Ok(target.zip(file)?),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(file))
        }
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(file)?)
        }
        _ => return Err(StepError::NotAnArchive),
    };
    let start = first_block(&mut stream)?;
    let contents = &mut start.chain(stream);
    let name = decompressed_name(from);
    let is_named_tar = |name: &Path| {
        let extension = name.extension().and_then(OsStr::to_str);
        matches!(extension, Some("tar" | "tgz" | "txz" | "tbz" | "tbz2" | "tzst"))
    };
    if is_tar(&start) || is_named_tar(name) {
        return Ok(target.tar(contents)?);
    }
    let file = Entry::File { contents, mode: mode_by_contents(&start), modified: None };
    Ok(Target { strip: 0, ..target }.add(name, file)?)
}

fn first_block(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    stream.take(TAR_BLOCK as u64).read_to_end(&mut block).and(Ok(block))
}

/// Tests the header's checksum, since the oldest tar format has no magic number.
fn is_tar(start: &[u8]) -> bool {
    start.get(..TAR_BLOCK).map(tar::Header::from_byte_slice).is_some_and(|header| {
        let mut summed = header.clone();
        summed.set_cksum();
        header.cksum().is_ok_and(|sum| summed.cksum().ok() == Some(sum))
    })
}

fn decompressed_name(path: &Path) -> &Path {
    let has_suffix =
        matches!(path.extension().and_then(OsStr::to_str), Some("gz" | "xz" | "bz2" | "zst"));
    Path::new(if has_suffix { path.file_stem() } else { path.file_name() }.unwrap_or_default())
}

/// Guesses the mode of a file whose archive records no execute bits.
fn mode_by_contents(start: &[u8]) -> u32 {
    if start.starts_with(b"#!") || start.starts_with(b"\x7fELF") { 0o755 } else { 0o644 }
}

/// Splits `name` into its parts, and fails if it could lead out of the directory that it is joined
/// to.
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
                // Devices, pipes and global headers are skipped.
                _ => continue,
            };
            self.add(&name, entry)?;
        }
        // The compressor's own checksum comes after the last member.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
    }

    fn zip(&self, file: BufReader<File>) -> io::Result<()> {
        const LONGEST_LINK: u64 = 4096;
        // All members get the same time, or make would take their order for their age.
        let modified = Some(SystemTime::now());
        let mut archive = zip::ZipArchive::new(file)?;
        let count = archive.len();
        let is_executable = |index| {
            let member = archive.by_index_raw(index);
            member.is_ok_and(|it| it.is_file() && it.unix_mode().unwrap_or(0) & 0o100 != 0)
        };
        // Windows has no execute bits, and some tools there write Unix modes without them.
        let knows_execute_bits = (0..count).any(is_executable);
        for index in 0..count {
            let mut member = archive.by_index(index)?;
            let name = PathBuf::from(member.name().replace('\\', "/"));
            if member.is_dir() {
                self.add(&name, Entry::Directory)?;
            } else if member.is_symlink() {
                let target = io::read_to_string(member.take(LONGEST_LINK))?;
                self.add(&name, Entry::Symlink(target.into()))?;
            } else {
                let start = first_block(&mut member)?;
                let mode = member.unix_mode().filter(|_| knows_execute_bits);
                let mode = mode.unwrap_or_else(|| mode_by_contents(&start));
                let contents = &mut start.chain(member);
                self.add(&name, Entry::File { contents, mode, modified })?;
            }
        }
        Ok(())
    }

    /// Returns the path for `name` and makes its parents, or returns `None` if all of the name is
    /// stripped.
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
        // This is how tar stores a file that it was given twice.
        if let Entry::HardLink(target) = &entry
            && self.place(target)?.as_ref() == Some(&path)
        {
            return Ok(());
        }
        if fs::symlink_metadata(&path).is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(&path)?;
        }
        match entry {
            Entry::Directory => files::make_directories(&path),
            Entry::Symlink(target) => symlink(target, &path),
            Entry::HardLink(target) => {
                // If the target is a symbolic link, this links to the link and does not follow it.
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
