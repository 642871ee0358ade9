//! Blocking requests, against servers on the loopback.
#![cfg(test)]

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use reqwest::Client;
use topcluster_fetch::{blocking, direct_client, parse_url};

const LIMIT: Duration = Duration::from_secs(30);

fn client() -> Client {
    direct_client(None).unwrap().build().unwrap()
}

/// Passes `count` requests to `serve`, each with its head in lower case.
fn server<T: Send + 'static>(
    count: usize,
    serve: fn(&str, &mut BufReader<TcpStream>) -> T,
) -> (String, JoinHandle<Vec<T>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/first?secret", listener.local_addr().unwrap());
    let one = move |peer: io::Result<TcpStream>| {
        let (mut peer, mut head) = (BufReader::new(peer.unwrap()), String::new());
        while peer.read_line(&mut head).unwrap() > 2 {}
        serve(&head.to_lowercase(), &mut peer)
    };
    (url, thread::spawn(move || listener.incoming().take(count).map(one).collect()))
}

fn answer(peer: &mut BufReader<TcpStream>, rest: &str) {
    peer.get_mut().write_all(format!("HTTP/1.1 {rest}").as_bytes()).unwrap();
}

#[test]
fn a_redirect_is_followed_without_the_login_and_nothing_is_decompressed() {
    let (url, server) = server(2, |head, peer| {
        match head.starts_with("get /first") {
            true => answer(peer, "302 Found\r\nLocation: /second\r\n\r\n"),
            false => answer(peer, "200 OK\r\nContent-Encoding: gzip\r\n\r\nabc"),
        }
        ["authorization", "secret", "accept-encoding"].map(|word| head.contains(word))
    });
    let body = blocking::get(client().get(url.replace("//", "//me:pw@")), LIMIT).unwrap();
    assert_eq!(io::read_to_string(body).unwrap(), "abc");
    assert_eq!(server.join().unwrap(), [[true, true, false], [false; 3]]);
}

#[test]
fn a_body_that_is_cut_short_is_an_error_without_the_url() {
    let (url, _) = server(1, |_, peer| answer(peer, "200 OK\r\nContent-Length: 9\r\n\r\nabc"));
    let error = io::read_to_string(blocking::get(client().get(url), LIMIT).unwrap()).unwrap_err();
    assert!(error.kind() == ErrorKind::UnexpectedEof && !error.to_string().contains("secret"));
}

#[test]
fn an_upload_of_a_known_length_arrives_whole() {
    const LENGTH: u64 = 20 << 20;
    let (url, server) = server(1, |head, peer| {
        let count = io::copy(&mut peer.take(LENGTH), &mut io::sink()).unwrap();
        answer(peer, "201 Created\r\n\r\n");
        (count, head.contains("chunked"))
    });
    let request = client().put(url).header("content-length", LENGTH);
    blocking::put(request, io::repeat(1).take(LENGTH), LIMIT).unwrap();
    assert_eq!(server.join().unwrap(), [(LENGTH, false)]);
}

#[test]
fn an_upload_whose_source_fails_has_no_clean_end() {
    let (url, server) = server(1, |_, peer| io::read_to_string(peer).unwrap_or_default());
    let unreadable = std::fs::File::open("/").unwrap();
    let contents = io::repeat(b'x').take(4 << 20).chain(unreadable);
    let error = blocking::put(client().put(url), contents, LIMIT).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IsADirectory);
    assert!(!server.join().unwrap()[0].ends_with("0\r\n\r\n"));
}

#[test]
fn an_upload_ends_when_the_server_refuses_it_or_stalls() {
    let (url, _) = server(1, |_, peer| {
        answer(peer, "403 Forbidden\r\nContent-Length: 0\r\n\r\n");
        io::copy(peer, &mut io::sink())
    });
    let refusal = blocking::put(client().put(url), io::repeat(1), LIMIT).unwrap_err();
    assert_eq!(refusal.to_string(), "the server answered 403 Forbidden");

    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let request = client().put(format!("http://{}/", deaf.local_addr().unwrap()));
    let stall = blocking::put(request, io::repeat(1), Duration::from_millis(200)).unwrap_err();
    assert_eq!(stall.kind(), ErrorKind::TimedOut);
}

#[test]
fn a_url_with_characters_that_the_parser_would_drop_is_refused() {
    assert!(parse_url("http://mirror.example/debian/.\t./key").is_err());
}
