//! A raw disk's partition table, through `sfdisk`.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use topcluster_protocol::guest::Firmware;

use crate::error::{ImageError, ImportError, Unsuitable, at};
use crate::tool::Tool;

const SFDISK: Tool = Tool { program: "sfdisk", package: "fdisk" };
const SECTOR: u64 = 512;
/// The part of the first sector that a BIOS runs.
const BOOT_CODE_BYTES: u64 = 440;
const BIOS_BOOT: &str = "21686148-6449-6E6F-744E-656564454649";
/// The type of an EFI system partition, in a GPT and in a DOS table.
const EFI_SYSTEM: [&str; 2] = ["C12A7328-F81F-11D2-BA4B-00A0C93EC93B", "ef"];

pub(super) struct Table {
    pub partitions: Vec<Partition>,
    has_boot_code: bool,
}

#[derive(Clone, Deserialize)]
pub(super) struct Partition {
    /// The disk's path, and then the partition's number.
    node: String,
    start: u64,
    size: u64,
    #[serde(rename = "type")]
    kind: String,
}

impl Partition {
    pub(super) fn number(&self) -> &str {
        self.node.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap_or_default()
    }

    /// The partition's offset and length.
    pub(super) fn bytes(&self) -> (u64, u64) {
        (self.start.saturating_mul(SECTOR), self.size.saturating_mul(SECTOR))
    }
}

impl Table {
    pub(super) fn read(disk: &Path) -> Result<Self, ImportError> {
        let report = match SFDISK.output(|command| command.arg("--json").arg(disk)) {
            Err(ImageError::ToolFailed { .. }) => String::new(),
            report => report?,
        };
        // Some releases print their warnings before the JSON.
        let report = report.find('{').and_then(|start| serde_json::from_str(&report[start..]).ok());
        let report: serde_json::Value = report.unwrap_or_default();
        let Ok(partitions) = Vec::<Partition>::deserialize(&report["partitiontable"]["partitions"])
        else {
            return Err(Unsuitable::NoPartitions.into());
        };
        let length = disk.metadata().map_err(at(disk))?.len();
        let is_cut = |(offset, size)| size > length.saturating_sub(offset);
        if partitions.iter().map(Partition::bytes).any(is_cut) {
            return Err(Unsuitable::Truncated.into());
        }
        let mut code = Vec::new();
        let read = File::open(disk).and_then(|it| it.take(BOOT_CODE_BYTES).read_to_end(&mut code));
        read.map_err(at(disk))?;
        Ok(Self { partitions, has_boot_code: code.iter().any(|byte| *byte != 0) })
    }

    /// A disk that can do both gets BIOS, which starts sooner and needs no OVMF on the hosts.
    pub(super) fn firmware(&self) -> Result<Firmware, Unsuitable> {
        let has = |kinds: &[&str]| self.partitions.iter().any(|it| kinds.contains(&&*it.kind));
        // Some partitioning tools leave boot code that finds nothing to start.
        match (self.has_boot_code, has(&EFI_SYSTEM)) {
            (true, is_efi) if !is_efi || has(&[BIOS_BOOT]) => Ok(Firmware::Bios),
            (_, true) => Ok(Firmware::Uefi),
            _ => Err(Unsuitable::NoBootloader),
        }
    }

    /// Extends a partition to the end of a disk that has grown.
    pub(super) fn grow(
        &self,
        root: &Partition,
        disk: &Path,
        scratch: &Path,
    ) -> Result<Partition, ImportError> {
        if let Some(later) = self.partitions.iter().find(|it| it.start > root.start) {
            return Err(Unsuitable::RootNotLast(later.number().into()).into());
        }
        let script = scratch.join("grow");
        let input = fs::write(&script, ", +\n").and_then(|()| File::open(&script));
        let input = input.map_err(at(&script))?;
        let options = ["--no-reread", "--no-tell-kernel", "-N", root.number()];
        SFDISK.output(|command| command.args(options).arg(disk).stdin(input))?;
        let grown = Self::read(disk)?.partitions.into_iter().find(|it| it.node == root.node);
        Ok(grown.unwrap_or_else(|| root.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn firmware_follows_from_the_bootloaders_that_a_disk_has() {
        let firmware = |has_boot_code, kinds: &[&str]| {
            let partition = |kind: &&str| Partition {
                node: "d1".into(),
                start: 1,
                size: 1,
                kind: (*kind).into(),
            };
            Table { partitions: kinds.iter().map(partition).collect(), has_boot_code }
                .firmware()
                .ok()
        };
        let (efi, bios) = (EFI_SYSTEM[0], BIOS_BOOT);
        assert_eq!(firmware(true, &["83"]), Some(Firmware::Bios));
        assert_eq!(firmware(true, &[bios, efi]), Some(Firmware::Bios));
        assert_eq!(firmware(true, &[efi]), Some(Firmware::Uefi));
        assert_eq!(firmware(false, &[bios, efi]), Some(Firmware::Uefi));
        assert_eq!(firmware(false, &["83"]), None);
    }
}
