//! Streams an image's layers into a file system, and verifies them on the way.

use std::io::Read;

use crate::compression::decompress;
use crate::digest::Checked;
use crate::disk::Disk;
use crate::error::Cause;
use crate::image::{Blob, Blobs};
use crate::progress::Progress;
use crate::tree::Tree;
use crate::{erofs, layer};

/// Headers and padding take no room on the disk, so layers may unpack to this much more than it.
const ROOM_FOR_HEADERS: u64 = 4 << 30;

pub(crate) fn unpack(
    layers: &[Blob],
    blobs: &mut dyn Blobs,
    disk: &mut Disk<'_>,
    progress: &mut Progress<'_>,
) -> Result<(), Cause> {
    let size = layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add);
    disk.check_room(size)?;
    let (count, plural) = (layers.len(), if layers.len() == 1 { "" } else { "s" });
    progress.say(&format!("converting {count} layer{plural} of {} MiB", size.div_ceil(1 << 20)));

    erofs::begin(disk)?;
    let mut tree = Tree::new();
    let mut bytes_left = disk.most_bytes() + ROOM_FOR_HEADERS;
    for (number, layer) in (1..).zip(layers) {
        let outcome = blobs.open(layer).and_then(|blob| {
            let blob = progress.watch(format!("layer {number} of {count}"), layer.size, blob);
            let mut blob = Checked::new(blob, layer.digest);
            match apply(&mut blob, layer, &mut tree, disk, &mut bytes_left) {
                // A wrong digest explains damage better than the place where it happened to show.
                outcome @ (Ok(()) | Err(Cause::Damaged(_) | Cause::Truncated)) => {
                    blob.finish().and(outcome)
                }
                refusal => refusal,
            }
        });
        outcome.map_err(|cause| Cause::Layer { number, cause: Box::new(cause) })?;
    }
    erofs::finish(&tree, disk)
}

fn apply(
    blob: &mut dyn Read,
    layer: &Blob,
    tree: &mut Tree,
    disk: &mut Disk<'_>,
    bytes_left: &mut u64,
) -> Result<(), Cause> {
    let (plain, is_compressed) = decompress(blob)?;
    let mut plain = plain.take(*bytes_left);
    let is_checked_already = !is_compressed && layer.diff_id == layer.digest;
    let mut tar = Checked::new(&mut plain, layer.diff_id.filter(|_| !is_checked_already));
    let outcome = layer::apply(&mut tar, tree, disk).and_then(|()| tar.finish());
    *bytes_left = plain.limit();
    if *bytes_left == 0 { Err(Cause::TooLarge(disk.most_bytes())) } else { outcome }
}
