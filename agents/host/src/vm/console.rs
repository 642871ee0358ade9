//! Keeps the end of a guest's console.

use std::convert::Infallible;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use topcluster_relay::{VmEvent, VmEvents};

use crate::files;

const LOG_BYTES: usize = 256 << 10;
const FORWARDED_BYTES: usize = 32 << 10;
const FORWARD_INTERVAL: Duration = Duration::from_secs(2);
const TAIL_LINES: usize = 12;
const LINE_CHARACTERS: usize = 200;

pub(super) async fn record(mut console: UnixStream, log: PathBuf) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(count @ 1..) = console.read(&mut buffer).await {
        // With a full disk the guest must still be read, or it stalls.
        let _ = append(&log, &buffer[..count]);
        // A serial port delivers byte by byte; this gathers them, and slows a flood.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn append(log: &Path, text: &[u8]) -> io::Result<()> {
    let mut file = files::private_file().append(true).open(log)?;
    file.write_all(text)?;
    if file.metadata()?.len() > LOG_BYTES as u64 {
        let all = fs::read(log)?;
        fs::write(log, &all[all.len().saturating_sub(LOG_BYTES / 2)..])?;
    }
    Ok(())
}

pub(super) fn end(log: &Path) -> Vec<u8> {
    let mut text = fs::read(log).unwrap_or_default();
    text.split_off(text.len().saturating_sub(FORWARDED_BYTES))
}

pub(super) async fn forward(log: PathBuf, events: &VmEvents) -> Infallible {
    let mut sent = Vec::new();
    loop {
        tokio::time::sleep(FORWARD_INTERVAL).await;
        let text = end(&log);
        if text != sent && !text.is_empty() {
            events.send(VmEvent::Console(text.clone())).await;
        }
        sent = text;
    }
}

/// Formats the last lines for the end of an error message.
pub(super) fn tail(log: &Path) -> String {
    let text = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let lines = text.lines().rev().filter(|line| !line.trim().is_empty()).take(TAIL_LINES);
    let mut lines: Vec<String> = lines.map(|line| printable(line, LINE_CHARACTERS)).collect();
    if !lines.is_empty() {
        lines.push("; its console ends:".into());
    }
    lines.reverse();
    lines.join("\n  ")
}

/// Removes control characters, since a guest's text reaches admins' terminals.
pub(super) fn printable(text: &str, most: usize) -> String {
    text.chars().filter(|character| !character.is_control()).take(most).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flooded_log_stays_bounded_and_keeps_its_end() {
        let log = tempfile::NamedTempFile::new().unwrap();
        (0..100).try_for_each(|_| append(log.path(), &[b'\n'; 10_000])).unwrap();
        append(log.path(), b"\x1b[2JKernel panic\r\n").unwrap();
        assert!(fs::read(&log).unwrap().len() <= LOG_BYTES);
        assert_eq!(tail(log.path()), "; its console ends:\n  [2JKernel panic");
    }
}
