//! Requests to a master's socket on one connection, for tests that make too many to start a command
//! for each.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::document::Jsdl;

pub struct Connection(BufReader<UnixStream>);

impl Connection {
    /// The master takes the caller to be this process's effective user, as it is now.
    pub fn open(socket: &str) -> io::Result<Self> {
        Ok(Self(BufReader::new(UnixStream::connect(socket)?)))
    }

    #[track_caller]
    pub fn get(&mut self, path: &str) -> Value {
        serde_json::from_str(&self.page(&format!("/v1{path}"))).unwrap()
    }

    /// Gets a page outside the API, such as one of the dashboard.
    #[track_caller]
    pub fn page(&mut self, path: &str) -> String {
        self.ask("GET", path, "")
    }

    /// Returns the new job's id.
    #[track_caller]
    pub fn submit(&mut self, query: &str, job: &Jsdl) -> u64 {
        let answer = self.ask("POST", &format!("/v1/jobs?{query}"), &job.to_string());
        serde_json::from_str::<Value>(&answer).unwrap()["id"].as_u64().expect(&answer)
    }

    pub fn ask(&mut self, method: &str, path: &str, body: &str) -> String {
        let kind = if body.starts_with('{') { "json" } else { "xml" };
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/{kind}\r\nContent-Length: {}",
            body.len()
        );
        self.0.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let length =
            lines.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last();
        let mut answer = vec![0; length.expect("the master hung up")];
        self.0.read_exact(&mut answer).unwrap();
        String::from_utf8(answer).unwrap()
    }
}
