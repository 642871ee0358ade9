//! Images and files that are refused.

use std::fs::{self, File};

use tar::EntryType;

use crate::fixture::{Home, Layer, assert_says, digest, gzip};

const ARCHIVE: &str = "oci-archive:image.tar";

#[test]
fn a_bad_entry_is_refused_with_its_path() {
    let (home, new) = (Home::new(), Layer::default);
    for (layer, words) in [
        (new().files("../out"), r#"layer 1: "../out" escapes"#),
        (new().files("/a/../../out"), r#""/a/../../out" escapes"#),
        (new().files("a/ a/.wh..."), r#""a/.wh..." escapes"#),
        (new().link("a", "../etc/passwd"), r#"hard link to "../etc/passwd", which escapes"#),
        (new().symlink("etc", "/etc").link("a", "etc/passwd"), "loop of symbolic links"),
        (new().link("a", "/etc/passwd"), "missing or a directory"),
        (new().files("d/").link("d/up", "d"), "missing or a directory"),
        (new().files("f f/under"), "not a directory"),
        (new().symlink(".", "/"), "must be a directory"),
        (new().pax(&[("path", &[b'n'; 256])]).files("f"), "that Linux does not allow"),
        (new().pax(&[("uid", b"4294967296")]).files("f"), "too large"),
        (new().pax(&[("size", b"18446744073709551615")]).files("f"), "larger than the limit"),
        (new().pax(&[("SCHILY.xattr.user.a", &vec![0; 65_536])]).files("f"), "too long"),
        (new().pax(&[("comment", &vec![0; 1 << 20])]).files("f"), "bytes in a tar header"),
        (new().add(EntryType::new(b'M'), 0, "f", "", b""), "unknown type 'M'"),
        (Layer(vec![b'x'; 512]), "wrong checksum"),
    ] {
        home.archive(&[("latest", home.image("linux/amd64", &[layer], gzip))]);
        home.refuses(ARCHIVE, words);
    }
}

#[test]
fn an_image_past_the_limit_is_refused() {
    let mut home = Home::new();
    home.most_bytes = 1 << 20;
    let layers = [Layer::default().file("zeros", vec![0; 2 << 20])];
    home.archive(&[("latest", home.image("linux/amd64", &layers, gzip))]);
    home.refuses(ARCHIVE, "layer 1: the image is larger than the limit of 1 MiB");
    home.archive(&[("latest", home.image("linux/amd64", &layers, <[u8]>::to_vec))]);
    home.refuses(ARCHIVE, "image.tar: the image is larger than the limit of 1 MiB");
    assert_eq!(home.path("disk").metadata().unwrap().len(), 0);
}

#[test]
fn any_blob_that_differs_from_its_digest_is_refused() {
    let home = Home::new();
    let image = home.named("linux/amd64", "a");
    for blob in home.path("layout/blobs/sha256").read_dir().unwrap() {
        let path = blob.unwrap().path();
        let right = fs::read(&path).unwrap();
        let mut wrong = right.clone();
        wrong[4] ^= 1;
        fs::write(&path, wrong).unwrap();
        home.archive(&[("latest", image.clone())]);
        home.refuses(ARCHIVE, &format!("its digest should be {}", digest(&right)));
        fs::write(&path, right).unwrap();
    }
}

#[test]
fn a_file_that_is_no_image_is_refused_with_the_cause() {
    let home = Home::new();
    home.archive(&[("latest", home.named("linux/amd64", "a"))]);
    home.run(
        "touch empty; seq 1000 >text; mkfifo fifo; tar -cf export text
         gzip <image.tar | head -c 600 >cut.gz; tar -C layout -cf partial index.json",
    );
    for (file, words) in [
        ("empty", "is empty"),
        ("text", "neither a tar archive nor a SIF file"),
        ("fifo", "a pipe"),
        ("layout", "is a directory"),
        ("absent", "No such file"),
        ("export", "docker save"),
        ("cut.gz", "truncated"),
        ("partial", "lacks \"blobs/sha256/"),
    ] {
        home.refuses(&format!("docker-archive:{file}"), words);
    }
}

#[test]
fn an_archive_that_is_cut_anywhere_is_refused() {
    let home = Home::new();
    home.archive(&[("latest", home.named("linux/amd64", "a"))]);
    home.run("tar -C layout -cf image.tar index.json blobs");
    let whole = fs::read(home.path("image.tar")).unwrap();
    for length in (0..whole.iter().rposition(|byte| *byte != 0).unwrap()).step_by(64) {
        home.write("cut", &whole[..length]);
        assert!(!home.convert("oci-archive:cut").unwrap_err().may_pass(), "{length}");
    }
    let layers = [Layer::default().file("f", [1; 2000])];
    home.archive(&[("latest", home.image("linux/amd64", &layers, |tar| gzip(&tar[..1000])))]);
    home.refuses(ARCHIVE, "layer 1: the data is truncated");
}

#[test]
fn a_file_that_changes_after_it_is_resolved_is_refused() {
    let home = Home::new();
    home.archive(&[("latest", home.named("linux/amd64", "a"))]);
    let resolved = home.resolve(ARCHIVE).unwrap();
    home.archive(&[("latest", home.named("linux/amd64", "b"))]);
    assert_says(&home.write_disk(&resolved).unwrap_err(), "has changed");
}

#[test]
fn a_disk_that_cannot_be_written_may_pass() {
    let home = Home::new();
    home.archive(&[("latest", home.named("linux/amd64", "a"))]);
    let (image, disk) =
        (home.resolve(ARCHIVE).unwrap(), File::open(home.path("image.tar")).unwrap());
    let outcome = topcluster_convert::convert(&image, &home.access, 1 << 20, &disk, &mut |_| {});
    let error = outcome.unwrap_err();
    assert_says(&error, "cannot write the disk");
    assert!(error.may_pass());
}
