//! Lines for a job's log, few enough to read.

use std::io::{self, Read};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Progress<'a> {
    log: &'a mut dyn FnMut(&str),
    last_line: Instant,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(log: &'a mut dyn FnMut(&str)) -> Self {
        Self { log, last_line: Instant::now() }
    }

    pub(crate) fn say(&mut self, line: &str) {
        (self.log)(line);
        self.last_line = Instant::now();
    }

    /// Reports now and then how much of `source`, which has `size` bytes, has been read.
    pub(crate) fn watch<R>(&mut self, what: String, size: u64, source: R) -> Watched<'_, 'a, R> {
        Watched { progress: self, what, size, done: 0, source }
    }
}

pub(crate) struct Watched<'p, 'a, R> {
    progress: &'p mut Progress<'a>,
    what: String,
    size: u64,
    done: u64,
    source: R,
}

impl<R: Read> Read for Watched<'_, '_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.done += count as u64;
        if self.progress.last_line.elapsed() >= INTERVAL {
            let [done, size] = [self.done, self.size].map(|bytes| bytes.div_ceil(1 << 20));
            self.progress.say(&format!("{}: {done} of {size} MiB", self.what));
        }
        Ok(count)
    }
}
