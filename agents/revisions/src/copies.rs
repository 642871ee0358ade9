//! The revisions that a host has copied for itself.
//!
//! ```text
//! NAME@REVISION/             whole, verified and synced
//! .partial/NAME@REVISION/    each file's length says where its copy goes on
//! ```

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::io::AsyncReadExt;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;
use topcluster_machine::{FileError, OnFile};
use topcluster_model::BaseImage;
use topcluster_protocol::site_image::{ImagePlan, Revision};
use topcluster_protocol::tls::Credential;

use crate::digests::{self, Digest};
use crate::local::{Local, entries};
use crate::wire::{self, Broken, Request};

const PARTIAL: &str = ".partial";
const DESCRIPTION: &str = "revision.json";
/// In a manifest's order, with their modes. An image may be closed to the host's users, and libvirt
/// gives the disk to QEMU's user for good.
const FILES: [(&str, u32); 3] = [("disk.qcow2", 0o400), ("vmlinuz", 0o444), ("initrd", 0o444)];
/// What a copy leaves free for the host's VMs.
const SPARE_MIB: u64 = 1024;
/// A source that has no record of a file's digest reads all of it.
const DIGEST_TIME: Duration = Duration::from_secs(20 * 60);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone)]
pub struct Copies(PathBuf);

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("{0}")]
    Source(io::Error),
    #[error("its {0} has {1} bytes, and should have {2}")]
    Length(&'static str, u64, u64),
    #[error("the copy of {0} does not have its digest")]
    Digest(&'static str),
    #[error("it takes {needed_mib} MiB and must leave {SPARE_MIB}, but {} has {free_mib} free", directory.display())]
    NoRoom { directory: PathBuf, needed_mib: u64, free_mib: u64 },
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

impl CopyError {
    pub fn is_the_sources(&self) -> bool {
        matches!(self, Self::Source(_) | Self::Length(..) | Self::Digest(_))
    }
}

impl Copies {
    pub fn under(state_dir: &Path) -> Self {
        Self(state_dir.join("image-copies"))
    }

    fn whole(&self, id: &BaseImage) -> PathBuf {
        self.0.join(place_of(id))
    }

    fn partial(&self, id: &BaseImage) -> PathBuf {
        self.0.join(PARTIAL).join(place_of(id))
    }

    /// The plan has the latest word on each one's manifest.
    pub fn list(&self, plan: &ImagePlan) -> Vec<Local> {
        let read = |place: PathBuf| {
            let stored: Revision =
                serde_json::from_slice(&fs::read(place.join(DESCRIPTION)).ok()?).ok()?;
            let planned = plan.revisions().find(|it| it.is(&stored.id())).cloned();
            let revision = planned.unwrap_or_else(|| stored.into());
            Local::of(&revision, files_in(&place, &revision))
        };
        entries(&self.0).into_iter().filter_map(read).collect()
    }

    pub fn copied_bytes(&self, id: &BaseImage) -> u64 {
        let length = |(name, _)| self.partial(id).join(name).metadata().map_or(0, |it| it.len());
        FILES.into_iter().map(length).sum()
    }

    /// With those that are damaged.
    pub fn ids(&self) -> Vec<BaseImage> {
        let id = |place: PathBuf| {
            let (name, build) = place.file_name()?.to_str()?.split_once('@')?;
            let plain = |text| percent_decode_str(text).decode_utf8_lossy();
            Some(BaseImage::new(&plain(name), &plain(build)))
        };
        entries(&self.0).into_iter().filter_map(id).collect()
    }

    /// Deletes the plan's unused copies, and the partial ones that nobody will finish.
    pub fn tidy(
        &self,
        plan: &ImagePlan,
        is_elsewhere: impl Fn(&BaseImage) -> bool,
    ) -> Vec<FileError> {
        let whole = self.list(plan);
        let lacks =
            |id: &BaseImage| !is_elsewhere(id) && !whole.iter().any(|it| it.revision.is(id));
        let open = plan.revisions().map(|it| it.id()).filter(lacks);
        let open = Vec::from_iter(open.map(|id| self.partial(&id)));
        let abandoned = entries(&self.0.join(PARTIAL)).into_iter().filter(|it| !open.contains(it));
        let unused = plan.unused_copies.iter().map(|id| self.whole(id)).filter(|it| it.exists());
        let delete = |place: PathBuf| fs::remove_dir_all(&place).on("delete", &place).err();
        abandoned.chain(unused).filter_map(delete).collect()
    }

    /// Goes on where an earlier copy stopped, whichever source that had.
    pub async fn fetch(
        &self,
        revision: Arc<Revision>,
        from: SocketAddr,
        credential: &Credential,
    ) -> Result<(), CopyError> {
        let (id, draft) = (revision.id(), self.partial(&revision.id()));
        for directory in [&self.0, &self.0.join(PARTIAL), &draft] {
            // QEMU's user must pass through, whatever our umask.
            fs::create_dir_all(directory)
                .and_then(|()| fs::set_permissions(directory, Permissions::from_mode(0o711)))
                .on("create", directory)?;
        }
        self.check_room(revision.bytes().saturating_sub(self.copied_bytes(&id)))?;
        let mut digests = Vec::new();
        for (number, size) in revision.sizes.iter().take(FILES.len()).enumerate() {
            digests.push(fetch_file(&id, (number, *size), &draft, from, credential).await?);
        }
        let place = self.whole(&id);
        let publish = move || publish(&revision, &digests, &draft, &place).on("create", &place);
        Ok(spawn_blocking(publish).await??)
    }

    fn check_room(&self, bytes: u64) -> Result<(), CopyError> {
        let disk = statvfs(&self.0).on("measure", &self.0)?;
        let free_mib = disk.blocks_available().saturating_mul(disk.fragment_size()) >> 20;
        match bytes.div_ceil(1 << 20) {
            needed_mib if needed_mib + SPARE_MIB <= free_mib => Ok(()),
            needed_mib => {
                Err(CopyError::NoRoom { directory: self.0.clone(), needed_mib, free_mib })
            }
        }
    }
}

/// A manifest's revision is any text.
fn place_of(BaseImage { name, build }: &BaseImage) -> String {
    format!("{}@{}", utf8_percent_encode(name, ESCAPED), utf8_percent_encode(build, ESCAPED))
}

fn files_in(place: &Path, revision: &Revision) -> Vec<PathBuf> {
    FILES.iter().zip(&revision.sizes).map(|((name, _), _)| place.join(name)).collect()
}

async fn fetch_file(
    id: &BaseImage,
    (number, size): (usize, u64),
    draft: &Path,
    from: SocketAddr,
    credential: &Credential,
) -> Result<Digest, CopyError> {
    let name = FILES[number].0;
    let path = draft.join(name);
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
    let file = file.on("create", &path)?;
    let offset = wire::resume_at(file.metadata().on("read", &path)?.len().min(size));
    file.set_len(offset).on("write", &path)?;

    let request = Request::Site { image: id.clone(), file: number, offset };
    let (length, mut source) =
        wire::ask(from, credential, &request).await.map_err(CopyError::Source)?;
    if length != size {
        return Err(CopyError::Length(name, length, size));
    }
    match wire::receive(&mut source, file, offset, length).await {
        Err(Broken::Source(error)) => return Err(CopyError::Source(error)),
        Err(Broken::Disk(error)) => Err::<(), _>(error).on("write", &path)?,
        Ok(()) => {}
    }
    let mut expected = Digest::default();
    let told = timeout(DIGEST_TIME, source.read_exact(&mut expected)).await;
    told.unwrap_or_else(|late| Err(late.into())).map_err(CopyError::Source)?;

    // What is on the disk counts, since an earlier agent may have written a part of it.
    let verify = move || {
        if digests::compute(&path).on("read", &path)? == expected {
            return Ok(expected);
        }
        fs::remove_file(&path).on("delete", &path)?;
        Err(CopyError::Digest(name))
    };
    spawn_blocking(verify).await?
}

fn publish(revision: &Revision, digests: &[Digest], draft: &Path, place: &Path) -> io::Result<()> {
    let files = files_in(draft, revision);
    for (file, (_, mode)) in files.iter().zip(FILES) {
        File::open(file)?.sync_all()?;
        fs::set_permissions(file, Permissions::from_mode(mode))?;
    }
    digests::write(draft, &files, digests)?;
    let mut description = File::create(draft.join(DESCRIPTION))?;
    description.write_all(&serde_json::to_vec(revision)?)?;
    description.sync_all()?;
    File::open(draft)?.sync_all()?;
    // Whatever is there is damaged, or nothing would have been copied.
    let _ = fs::remove_dir_all(place);
    fs::rename(draft, place)?;
    File::open(place.with_file_name(""))?.sync_all()
}
