//! SIF files, made here around a real squashfs.

use std::fs::{self, File};

use topcluster_oci::{Config, FileSystem, Trailer};

use crate::fixture::Home;

const DESCRIPTOR: usize = 4096;
const PARTITION: usize = 8192;

fn edited(mut file: Vec<u8>, edits: &[(usize, &[u8])]) -> Vec<u8> {
    for (offset, bytes) in edits {
        file[*offset..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

fn sif(home: &Home) -> Vec<u8> {
    home.run("mksquashfs layout system -quiet -processors 1");
    let system = fs::read(home.path("system")).unwrap();
    let fields: [(usize, &[u8]); 7] = [
        (32, b"SIF_MAGIC\x0001\x0002"),
        (88, &[2]),
        (96, &DESCRIPTOR.to_le_bytes()),
        (DESCRIPTOR, &[4, 0x40, 0, 0, 1]),
        (DESCRIPTOR + 17, &PARTITION.to_le_bytes()),
        (DESCRIPTOR + 25, &system.len().to_le_bytes()),
        (DESCRIPTOR + 201, b"\x01\0\0\0\x02\0\0\x0002"),
    ];
    [edited(vec![0; PARTITION], &fields), system].concat()
}

#[test]
fn the_system_partition_is_copied() {
    let home = Home::new();
    home.write("tool.sif", sif(&home));
    let resolved = home.resolve("tool.sif").unwrap();
    home.write_disk(&resolved).unwrap();
    home.run("unsquashfs -d unpacked disk; diff -r layout unpacked");
    let trailer = Trailer::read_from(&mut File::open(home.path("disk")).unwrap()).unwrap();
    assert_eq!(trailer, Trailer { file_system: FileSystem::Squashfs, config: Config::default() });

    home.run("touch -d @1 tool.sif");
    assert_ne!(home.resolve("tool.sif").unwrap().digest, resolved.digest);
}

#[test]
fn other_kinds_of_sif_are_refused_with_the_cause() {
    let mut home = Home::new();
    let right = sif(&home);
    for (offset, bytes, words) in [
        (DESCRIPTOR + 201, &[5][..], "encrypted"),
        (DESCRIPTOR + 201, &[2], "ext3"),
        (DESCRIPTOR + 205, &[3], "without a primary system partition"),
        (DESCRIPTOR + 209, b"04", "is for linux/arm64"),
        (DESCRIPTOR, &[0x0a], "OCI-SIF"),
        (DESCRIPTOR + 25, &[0xff; 8], "truncated"),
        (88, &[0xff; 8], "objects in a SIF file"),
        (96, &[0xff; 8], "truncated"),
        (PARTITION, b"LUKS", "no squashfs"),
    ] {
        home.write("tool.sif", edited(right.clone(), &[(offset, bytes)]));
        home.refuses("tool.sif", words);
    }
    home.write("tool.sif", right);
    home.most_bytes = 1000;
    home.refuses("tool.sif", "larger than the limit");
}
