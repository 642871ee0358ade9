//! Apptainer's files: a header, a table of descriptors, and among their objects a squashfs.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::rc::Rc;

use crate::digest::Digest;
use crate::disk::Disk;
use crate::error::Cause;
use crate::files::ReadAt;
use crate::progress::Progress;

const MAGIC: [u8; 10] = *b"SIF_MAGIC\0";
const HEADER: usize = 128;
const DESCRIPTOR: usize = 585;
const MOST_DESCRIPTORS: usize = 4096;
const PARTITION: u64 = 0x4004;
const OCI_INDEX: u64 = 0x400a;
const PRIMARY_SYSTEM: u64 = 2;
const OVERLAY: u64 = 4;
/// In the order of their codes, from `01` on.
const ARCHITECTURES: [&str; 12] = [
    "386", "amd64", "arm", "arm64", "ppc64", "ppc64le", "mips", "mipsle", "mips64", "mips64le",
    "s390x", "riscv64",
];

pub(crate) struct Sif {
    file: Rc<File>,
    offset: u64,
    size: u64,
    has_overlay: bool,
}

/// The fields of a descriptor in use. The last three mean something only for a partition.
struct Descriptor {
    kind: u64,
    offset: u64,
    size: u64,
    file_system: u64,
    role: u64,
    architecture: Option<&'static str>,
}

impl Sif {
    pub(crate) fn is_in(file: &File) -> bool {
        let mut magic = [0; MAGIC.len()];
        file.read_exact_at(&mut magic, 32).is_ok() && magic == MAGIC
    }

    /// Also returns a digest, which covers the headers, the size and the time of the file.
    pub(crate) fn open(file: File) -> Result<(Self, String), Cause> {
        let found = file.metadata().map_err(Cause::File)?;
        let file = Rc::new(file);
        let read = |offset: u64, length: usize| {
            if offset.saturating_add(length as u64) > found.len() {
                return Err(Cause::Truncated);
            }
            let mut bytes = vec![0; length];
            ReadAt { file: file.clone(), offset }.read_exact(&mut bytes)?;
            Ok(bytes)
        };
        let header = read(0, HEADER)?;
        let count = number(&header[88..96]) as usize;
        if count > MOST_DESCRIPTORS {
            return Err(Cause::Limit { most: MOST_DESCRIPTORS, what: "objects in a SIF file" });
        }
        let table = read(number(&header[96..104]), count * DESCRIPTOR)?;
        let descriptors: Vec<_> = table.chunks_exact(DESCRIPTOR).filter_map(decode).collect();
        let &Descriptor { offset, size, .. } = system(&descriptors)?;
        if offset.saturating_add(size) > found.len() {
            return Err(Cause::Truncated);
        }
        if read(offset, 4)? != b"hsqs" {
            return Err(Cause::damaged("the system partition is no squashfs"));
        }
        let stamp = format!("{} {}.{}", found.len(), found.mtime(), found.mtime_nsec());
        let digest = Digest::of(&[header, table, stamp.into()].concat());
        let has_overlay = descriptors.iter().any(|it| (it.kind, it.role) == (PARTITION, OVERLAY));
        Ok((Self { file, offset, size, has_overlay }, digest.to_string()))
    }

    pub(crate) fn copy(
        self,
        disk: &mut Disk<'_>,
        progress: &mut Progress<'_>,
    ) -> Result<(), Cause> {
        disk.check_room(self.size)?;
        progress.say(&format!("copying a file system of {} MiB", self.size.div_ceil(1 << 20)));
        if self.has_overlay {
            progress.say("the file's overlay partition is left out");
        }
        let partition = ReadAt { file: self.file, offset: self.offset };
        disk.copy(&mut progress.watch("file system".into(), self.size, partition), self.size)?;
        disk.next_block().map(drop)
    }
}

fn system(descriptors: &[Descriptor]) -> Result<&Descriptor, Cause> {
    let unsupported = |what: &str| Err(Cause::Unsupported(what.into()));
    let primary = descriptors.iter().find(|it| (it.kind, it.role) == (PARTITION, PRIMARY_SYSTEM));
    let Some(system) = primary else {
        if descriptors.iter().any(|it| it.kind == OCI_INDEX) {
            return unsupported("an OCI-SIF file, as `singularity --oci` makes,");
        }
        return unsupported("a SIF file without a primary system partition");
    };
    match (system.file_system, system.architecture) {
        (1, None | Some("amd64")) => Ok(system),
        (1, Some(other)) => Err(Cause::Platform(format!("linux/{other}"))),
        (2, _) => unsupported("a SIF file whose system is ext3"),
        (5 | 6, _) => unsupported("an encrypted SIF file"),
        _ => unsupported("a SIF file whose system is not squashfs"),
    }
}

fn decode(descriptor: &[u8]) -> Option<Descriptor> {
    let code = str::from_utf8(&descriptor[209..211]).ok().and_then(|it| it.parse::<usize>().ok());
    (descriptor[4] != 0).then(|| Descriptor {
        kind: number(&descriptor[..4]),
        offset: number(&descriptor[17..25]),
        size: number(&descriptor[25..33]),
        file_system: number(&descriptor[201..205]),
        role: number(&descriptor[205..209]),
        architecture: code.and_then(|code| ARCHITECTURES.get(code.checked_sub(1)?).copied()),
    })
}

fn number(little_endian: &[u8]) -> u64 {
    little_endian.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}
