//! How layers are applied.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tar::EntryType::{Block, Char, Directory, Fifo, Regular};
use topcluster_oci::{FileSystem, Trailer};

use crate::fixture::{Home, Layer, Packer, gzip, is_root, text};
use crate::listing::{assert_same, list};

/// It has a line end in it, as a set of capabilities may.
const CAPABILITY: &[u8] = b"\x01\0\0\x02\n\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
const ACL: &[u8] = b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x04\0\xe8\x03\0\0\
    \x04\0\x04\0\xff\xff\xff\xff\x10\0\x04\0\xff\xff\xff\xff\x20\0\x04\0\xff\xff\xff\xff";

fn base() -> Layer {
    let long = format!("etc/{}", "n".repeat(255));
    let layer = Layer::default()
        .files("./ etc/ etc/a etc/b etc/!first etc/-dash usr/ usr/lib/ usr/lib/x /absolute")
        .files("gone/ gone/deep/ gone/deep/f opaque/ opaque/old opaque/sub/ opaque/sub/old")
        .files("late/ late/old to-file/ to-file/f to-directory twice etc/../climbed many/")
        .file("empty", "")
        .file("block", [7; 4096])
        .file("large", Vec::from_iter((0..1_500_000_u32).map(|it| (it % 251) as u8)))
        .add(Regular, 0o6755, "setuid", "", b"s")
        .add(Fifo, 0o640, "fifo", "", b"")
        .symlink("lib", "usr/lib")
        .symlink("etc/rooted", "/usr")
        .symlink("up", "../../../usr")
        .symlink("dangling", "made/here")
        .symlink("was-link", "usr")
        .link("etc/hard", "etc/a")
        .link("link-to-link", "lib")
        .link("survivor", "gone/deep/f")
        .pax(&[("path", long.as_bytes()), ("mtime", b"1700000000.123456789")])
        .files("long")
        .pax(&[("path", b"etc/caf\xe9"), ("uid", b"4000000000"), ("gid", b"3000000")])
        .files("latin")
        .pax(&[("linkpath", &[b'x'; 4090])])
        .symlink("far", "x")
        .pax(&[("mtime", b"-86400.25"), ("SCHILY.xattr.user.lines", b"a\nb\0c")])
        .files("old")
        .pax(&[("SCHILY.xattr.user.before", b"1"), ("SCHILY.xattr.user.large", &[b'v'; 3000])])
        .files("updated/ updated/kept")
        .add(tar::EntryType::GNULongName, 0, "././@LongLink", "", &[b'g'; 150])
        .files("gnu");
    (0..400).fold(layer, |layer, number| layer.files(&format!("many/file-number-{number}")))
}

fn privileged() -> Layer {
    Layer::default()
        .add(Char, 0o666, "char", "", b"")
        .add(Block, 0o660, "device", "", b"")
        .pax(&[("SCHILY.xattr.security.capability", CAPABILITY), ("SCHILY.xattr.trusted.a", b"1")])
        .files("ping")
        .pax(&[("SCHILY.xattr.system.posix_acl_access", ACL)])
        .files("shared")
        .pax(&[("SCHILY.xattr.system.posix_acl_default", ACL)])
        .files("inheriting/")
}

#[test]
fn the_tree_is_the_one_that_umoci_unpacks() {
    let second = Layer::default()
        .files(".wh.gone etc/.wh.b .wh.absent nowhere/.wh.f many/.wh.file-number-7")
        .files("opaque/ opaque/sub/ opaque/sub/new opaque/.wh..wh..opq opaque/after")
        .files("late/ late/new .wh.late own .wh.own .wh.twice twice to-file to-directory/")
        .files("lib/y etc/rooted/z up/w dangling/f was-link/ implicit/parents/f")
        .link("lower-link", "lib/x")
        .file("etc/a", "replaced")
        .pax(&[("SCHILY.xattr.user.after", b"2"), ("uid", b"7")])
        .add(Directory, 0o1770, "updated/", "", b"");
    let third = Layer::default().files("./ gone/ gone/again lib/.wh.x").link("third", "etc/hard");
    let mut layers = vec![base(), second, Layer::default(), third];
    layers.extend(is_root().then(privileged));
    let home = Home::new();
    let mut ours = home.convert_layers(&layers).unwrap();
    let rootless = if is_root() { "" } else { "--rootless" };
    home.run(&format!("umask 022; umoci unpack {rootless} --image layout:latest bundle"));
    let mut theirs = list(&home.path("bundle/rootfs"));

    // Umoci leaves the present time on implicit directories, and on some that it empties late.
    for path in ["made", "made/here", "implicit", "implicit/parents", "late", "opaque/sub"] {
        theirs.get_mut(Path::new(path)).unwrap().mtime = ours[Path::new(path)].mtime;
    }
    if !is_root() {
        ours.values_mut().chain(theirs.values_mut()).for_each(|item| item.owner = (0, 0));
    }
    assert_eq!((text(&ours, "etc/a"), text(&ours, "third")), ("replaced".into(), "etc/a".into()));
    assert_eq!(ours[Path::new("opaque")].links, 3);
    assert_same(ours, theirs);
}

#[test]
fn what_only_root_could_unpack_is_kept() {
    let tree = Home::new().convert_layers(&[base(), privileged()]).unwrap();
    let xattrs = |path: &str| Vec::from_iter(tree[Path::new(path)].xattrs.values().cloned());
    assert_eq!([xattrs("ping"), xattrs("shared")].concat(), [CAPABILITY, b"1", ACL]);
    assert_eq!(tree[Path::new("char")].device, nix::sys::stat::makedev(259, 70_000));
    assert!(tree.values().any(|item| item.owner == (4_000_000_000, 3_000_000)));
}

#[test]
fn nothing_in_an_image_speaks_to_overlayfs() {
    let layer = Layer::default().add(Char, 0o600, "zero-zero", "", b"");
    let layer = layer.pax(&[("SCHILY.xattr.trusted.overlay.redirect", b"/etc")]).files("d/");
    let tree = Home::new().convert_layers(&[layer]).unwrap();
    assert_eq!(tree[Path::new("zero-zero")].mode, 0o100_600);
    assert!(tree[Path::new("d")].xattrs.is_empty());
}

#[test]
fn compression_is_told_by_content() {
    fn all(mut encoder: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoder.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    }
    let packers: [Packer; 7] = [
        |tar| tar.into(),
        |tar| tar[..512 + "packed".len()].into(),
        |tar| [gzip(&tar[..515]), gzip(&tar[515..])].concat(),
        |tar| zstd::encode_all(tar, 1).unwrap(),
        |tar| [b"\x50\x2a\x4d\x18\0\0\0\0", &zstd::encode_all(tar, 1).unwrap()[..]].concat(),
        |tar| all(bzip2::read::BzEncoder::new(tar, bzip2::Compression::fast())),
        |tar| all(liblzma::read::XzEncoder::new(tar, 0)),
    ];
    let home = Home::new();
    for pack in packers {
        let layer = Layer::default().file("name", "packed");
        home.archive(&[("latest", home.image("linux/amd64", &[layer], pack))]);
        assert_eq!(home.name_in("oci-archive:image.tar"), "packed");
    }
}

#[test]
fn sparse_files_and_old_times_are_read_in_each_format_of_gnu_tar() {
    let home = Home::new();
    home.run(
        "for n in 1 2 3 4 5 6 7; do echo $n | dd of=holes bs=64k seek=$n; done
         truncate -s 1M holes; touch -d @-1000 holes; echo after >name",
    );
    for format in ["gnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax"] {
        home.run(&format!("tar --sparse --format={format} -cf layer.tar holes name"));
        let layer = Layer(fs::read(home.path("layer.tar")).unwrap());
        assert!(layer.0.len() < 1 << 19);
        let tree = home.convert_layers(&[layer]).unwrap();
        let holes = &tree[Path::new("holes")];
        assert!(holes.data == fs::read(home.path("holes")).unwrap(), "{format}");
        assert_eq!((holes.mtime, &*text(&tree, "name")), ((-1000, 0), "after\n"));
    }
}

#[test]
fn a_removed_file_takes_no_space() {
    let home = Home::new();
    let first = Layer::default().files("before").file("large", vec![1; 3 << 20]).files("after");
    let tree = home.convert_layers(&[first, Layer::default().files(".wh.large")]).unwrap();
    assert_eq!([text(&tree, "before"), text(&tree, "after")], ["before", "after"]);
    assert!(home.path("disk").metadata().unwrap().blocks() * 512 < 1 << 20);
}

#[test]
fn a_very_deep_tree_can_be_removed() {
    let (mut layer, deep) = (Layer::default().symlink("0", "top"), "d/".repeat(2000));
    for level in 0..20 {
        let path = format!("{level}/{deep}");
        layer = layer.pax(&[("path", path.as_bytes())]).files("d/");
        layer = layer.pax(&[("linkpath", path.as_bytes())]).symlink(&(level + 1).to_string(), "d");
    }
    let tree =
        Home::new().convert_layers(&[layer, Layer::default().files(".wh..wh..opq")]).unwrap();
    assert_eq!(tree.len(), 1);
}

#[test]
fn the_disk_ends_with_the_configuration_and_progress_is_told() {
    let home = Home::new();
    home.archive(&[("latest", home.named("linux/amd64", "a"))]);
    let lines = home.write_disk(&home.resolve("oci-archive:image.tar").unwrap()).unwrap();
    assert_eq!(lines.first().unwrap(), "converting 1 layer of 1 MiB");
    assert_eq!(lines.last().unwrap(), "converted into a disk of 1 MiB");
    let Trailer { file_system, config } =
        Trailer::read_from(&mut File::open(home.path("disk")).unwrap()).unwrap();
    assert_eq!((file_system, config.env), (FileSystem::Erofs, vec!["A=1".into()]));
    assert_eq!(config.other["WorkingDir"], "/work");
}
