//! An HTTP server on loopback that gives prepared answers, one to each connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

pub(crate) struct Server {
    pub(crate) address: String,
    /// Each request's head, in lower case, and its body.
    pub(crate) requests: Receiver<(String, String)>,
}

impl Server {
    /// An answer is a status, the length that it announces, and the body that it sends.
    pub(crate) fn answering(answers: &'static [(u16, usize, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (heard, requests)) = (listener.local_addr().unwrap().to_string(), channel());
        std::thread::spawn(move || {
            for (status, length, body) in answers {
                let mut client = BufReader::new(listener.accept().unwrap().0);
                let (mut head, mut sent) = (String::new(), String::new());
                while client.read_line(&mut head).unwrap() > "\r\n".len() {}
                let head = head.to_lowercase();
                let announced = head.lines().find_map(|line| line.strip_prefix("content-length: "));
                let announced = announced.map_or(0, |length| length.parse().unwrap());
                client.by_ref().take(announced).read_to_string(&mut sent).unwrap();
                heard.send((head, sent)).unwrap();
                let answer =
                    format!("HTTP/1.1 {status} \r\ncontent-length: {length}\r\n\r\n{body}");
                client.get_mut().write_all(answer.as_bytes()).unwrap();
            }
        });
        Self { address, requests }
    }
}
