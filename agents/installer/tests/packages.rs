//! Fetching and unpacking.
#![cfg(test)]

mod common;

use std::io::{self, BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use common::{Alone, installation};
use tar::EntryType::{self, Link, Regular, Symlink};
use tempfile::tempdir;
use topcluster_installer::InstallRoot;
use zip::write::SimpleFileOptions;

const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// Returns the prefix, or the error's message.
fn deploy(directory: &Path, steps: &str) -> Result<PathBuf, String> {
    let app = installation(directory, &format!("<action name='deploy'>{steps}</action>"));
    let built = InstallRoot::new(directory.join("the apps")).build(&app, 1, &mut Alone::default());
    built.map(|_| app.prefix).map_err(|error| error.to_string())
}

fn unpack(directory: &Path, archive: &[u8], strip: u32) -> Result<PathBuf, String> {
    fs::write(directory.join("archive"), archive).unwrap();
    deploy(
        directory,
        &format!("<fetch url='archive'/><unpack from='archive' to='${{prefix}}' strip='{strip}'/>"),
    )
}

/// Names go in unchecked. The last field is a file's contents or a link's target.
fn tar(members: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, text) in members {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let contents = if *kind == Regular { text } else { "" };
        header.set_link_name_literal(&text[contents.len()..]).unwrap();
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        builder.append(&header, contents.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn zip(name: &str) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    writer.start_file(name, SimpleFileOptions::default()).unwrap();
    writer.write_all(b"abc").unwrap();
    writer.finish().unwrap().into_inner()
}

fn drain(mut reader: impl io::Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn every_format_unpacks_whatever_its_name() {
    let plain =
        tar(&[("./top/a", Regular, "abc"), ("top/b", Link, "top/a"), ("top/d/c", Symlink, "../b")]);
    for archive in [
        drain(flate2::read::GzEncoder::new(&plain[..], flate2::Compression::fast())),
        drain(liblzma::read::XzEncoder::new(&plain[..], 1)),
        drain(bzip2::read::BzEncoder::new(&plain[..], bzip2::Compression::fast())),
        zstd::encode_all(&plain[..], 1).unwrap(),
        zip("top/d/c"),
        plain,
    ] {
        let directory = tempdir().unwrap();
        let prefix = unpack(directory.path(), &archive, 1).unwrap();
        assert_eq!(fs::read_to_string(prefix.join("d/c")).unwrap(), "abc");
    }
    let message = unpack(tempdir().unwrap().path(), b"<html>Not found</html>", 0).unwrap_err();
    assert!(message.contains("neither a zip nor a tar"), "{message}");
}

#[test]
fn a_file_that_tar_was_given_twice_is_unpacked() {
    let directory = tempdir().unwrap();
    let twice = tar(&[("p-1/a", Regular, "abc"), ("p-1/a", Link, "./p-1/a")]);
    let prefix = unpack(directory.path(), &twice, 1).unwrap();
    assert_eq!(fs::read_to_string(prefix.join("a")).unwrap(), "abc");
}

#[test]
fn programs_can_be_run_from_a_zip_without_execute_bits_and_from_a_lone_compressed_file() {
    let script = b"#!/bin/sh\necho ran\n";
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in [("p\\tool", &script[..]), ("p\\README", b"text")] {
        writer.start_file(name, SimpleFileOptions::default()).unwrap();
        writer.write_all(contents).unwrap();
    }
    let gzipped = drain(flate2::read::GzEncoder::new(&script[..], flate2::Compression::fast()));
    let steps = |name| {
        format!(
            "<fetch url='{name}'/><unpack from='{name}' to='out' strip='1'/>
            <run>test \"$(out/tool)\" = ran; test ! -x out/README</run>"
        )
    };
    let try_as = |name, bytes: &[u8]| {
        let directory = tempdir().unwrap();
        fs::write(directory.path().join(name), bytes).unwrap();
        deploy(directory.path(), &steps(name)).map(drop)
    };
    try_as("p.zip", &writer.finish().unwrap().into_inner()).unwrap();
    try_as("tool.gz", &gzipped).unwrap();
    try_as("tool.zst", &zstd::encode_all(&script[..], 1).unwrap()).unwrap();
    assert!(try_as("tool.tar.gz", &gzipped).unwrap_err().contains("unpack"));
}

#[test]
fn an_archive_cannot_write_outside_its_target() {
    let directory = tempdir().unwrap();
    let victim = directory.path().join("victim");
    fs::write(&victim, "intact").unwrap();
    let (outside, absolute) = (directory.path().to_str().unwrap(), victim.to_str().unwrap());
    for archive in [
        tar(&[("../../../victim", Regular, "x")]),
        tar(&[(absolute, Regular, "x")]),
        tar(&[("out", Symlink, outside), ("out/victim", Regular, "x")]),
        tar(&[("hard", Link, absolute)]),
        tar(&[("out", Symlink, outside), ("hard", Link, "out/victim")]),
        zip("../../../victim"),
        zip(absolute),
    ] {
        let message = unpack(directory.path(), &archive, 0).unwrap_err();
        assert!(message.contains("would lead outside the target"), "{message}");
    }
    unpack(directory.path(), &tar(&[("a", Symlink, absolute), ("a", Regular, "x")]), 0).unwrap();
    assert_eq!(fs::read_to_string(victim).unwrap(), "intact");
}

/// Gives each answer to one request, then stops listening.
fn http(answers: &'static [(u16, &str)]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/file", listener.local_addr().unwrap());
    thread::spawn(move || {
        for ((status, body), stream) in answers.iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    url
}

fn fetch(urls: &str) -> Result<String, String> {
    let directory = tempdir().unwrap();
    let step = format!("<fetch url='{urls}' sha256='{SHA256_OF_ABC}' to='${{prefix}}/a'/>");
    deploy(directory.path(), &step).map(|prefix| fs::read_to_string(prefix.join("a")).unwrap())
}

#[test]
fn mirrors_are_tried_in_turn_and_a_busy_one_again() {
    let mirrors =
        [http(&[(404, "")]), http(&[(200, "something longer")]), http(&[(503, ""), (200, "abc")])];
    assert_eq!(fetch(&mirrors.join(" ")).unwrap(), "abc");
}

#[test]
fn a_failed_download_says_what_each_mirror_did() {
    let message = fetch(&[http(&[(404, "")]), http(&[(200, "abd")])].join(" ")).unwrap_err();
    assert!(message.contains("404") && message.contains("bad checksum"), "{message}");
}

#[test]
fn ftp_falls_back_to_pasv_and_keeps_to_the_servers_address() {
    let [control, data] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("ftp://{}/pub/a%20b", control.local_addr().unwrap());
    let server = thread::spawn(move || {
        let [high, low] = data.local_addr().unwrap().port().to_be_bytes();
        let stream = control.accept().unwrap().0;
        let say = |text: &str| write!(&stream, "{text}\r\n").unwrap();
        say("220-Welcome\r\n220-\r\n to the test\r\n220 Ready");
        for line in BufReader::new(&stream).lines() {
            match line.unwrap().as_str() {
                "USER anonymous" => say("331 Password"),
                "PASS topcluster@" => say("230 Logged in"),
                "EPSV" => say("500 Unknown"),
                "PASV" => say(&format!("227 Passive (127,0,0,2,{high},{low})")),
                "RETR pub/a b" => {
                    say("150 Sending");
                    data.accept().unwrap().0.write_all(b"abc").unwrap();
                    say("226 Done");
                }
                _ => say("200 Fine"),
            }
        }
    });
    assert_eq!(fetch(&url).unwrap(), "abc");
    server.join().unwrap();
}

#[test]
fn a_list_is_fetched_into_its_directory_only() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("abc"), "abc").unwrap();
    let list = |lines: &str, optional| {
        let steps = format!(
            "<write to='l'>{lines}</write><fetch list='l' to='${{prefix}}' optional='{optional}'/>"
        );
        deploy(directory.path(), &steps)
    };
    let lines = format!("file://DIR/gone a\nfile://DIR/abc sub/b {SHA256_OF_ABC}");
    assert!(list(&lines, false).unwrap_err().contains("No such file"));
    assert_eq!(fs::read_to_string(list(&lines, true).unwrap().join("sub/b")).unwrap(), "abc");
    assert!(list("file://DIR/abc ../b", true).unwrap_err().contains("outside the target"));
}
