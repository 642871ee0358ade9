//! An HTTP server on loopback, for what a real registry cannot be made to do.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

const MOST_REQUESTS: usize = 100;

pub(crate) struct Mock {
    pub(crate) address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` gets the whole text of a request. The mock also plays a proxy to itself.
    pub(crate) fn start(mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().take(MOST_REQUESTS).flatten() {
                let response = match read(&stream) {
                    Some(request) => {
                        seen.lock().unwrap().push(request.clone());
                        answer(&request)
                    }
                    None => reply("400 Bad Request", b""),
                };
                stream.write_all(&response).ok();
            }
        });
        Self { address, requests }
    }

    pub(crate) fn count(&self, words: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(words)).count()
    }
}

/// Gives nothing for the start of a TLS handshake.
fn read(mut stream: &TcpStream) -> Option<String> {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    reader.fill_buf().ok()?.first().filter(|byte| byte.is_ascii_uppercase())?;
    while !request.ends_with("\r\n\r\n") {
        reader.read_line(&mut request).ok().filter(|count| *count > 0)?;
    }
    if request.starts_with("CONNECT") {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        return read(stream);
    }
    let length = header(&request, "content-length").map_or(0, |it| it.parse().unwrap());
    reader.take(length).read_to_string(&mut request).ok()?;
    Some(request)
}

pub(crate) fn header<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    request.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// `head` is the status, with any headers after it.
pub(crate) fn reply(head: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}
