//! The master's own log. A commit has a line for each of its jobs, and writes them all at once.

use std::cell::RefCell;
use std::io::{self, Write};

thread_local! {
    static GATHERED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) };
}

/// Writes to standard error.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        GATHERED.with_borrow_mut(|gathered| match gathered {
            Some(lines) => lines.write(line),
            None => io::stderr().write(line),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Holds back what this thread logs until `work` is done.
pub(crate) fn gather(work: impl FnOnce()) {
    GATHERED.set(Some(Vec::new()));
    work();
    let _ = io::stderr().write_all(&GATHERED.take().unwrap_or_default());
}
