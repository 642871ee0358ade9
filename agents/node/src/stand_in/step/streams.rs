//! A step's input goes to all of its tasks, and their output comes together in whole lines.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

pub(super) const BUFFER_BYTES: usize = 64 << 10;

/// The files to which tasks write. Those that name the same share it.
#[derive(Default)]
pub(super) struct Sinks(HashMap<PathBuf, Arc<File>>);

impl Sinks {
    pub(super) fn open(
        &mut self,
        path: Option<PathBuf>,
        appends: bool,
        usual: BorrowedFd,
    ) -> io::Result<Arc<File>> {
        let name = path.clone().unwrap_or_else(|| {
            format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&usual)).into()
        });
        if let Some(file) = self.0.get(&name) {
            return Ok(file.clone());
        }
        let file = match path {
            None => usual.try_clone_to_owned()?.into(),
            Some(path) if path.as_os_str() == "none" => File::create("/dev/null")?,
            Some(path) => File::options()
                .write(true)
                .create(true)
                .append(appends)
                .truncate(!appends)
                .open(path)?,
        };
        Ok(self.0.entry(name).or_insert(Arc::new(file)).clone())
    }
}

/// Writing blocks the whole step, which keeps the lines apart and the tasks from running ahead.
pub(super) async fn gather(
    mut task: DuplexStream,
    label: String,
    sink: Arc<File>,
) -> io::Result<()> {
    let mut pending = Vec::with_capacity(BUFFER_BYTES);
    loop {
        let has_ended = task.read_buf(&mut pending).await? == 0;
        let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let is_overlong = whole == 0 && pending.len() >= BUFFER_BYTES;
        let ready = if has_ended || is_overlong { pending.len() } else { whole };
        let lines = pending[..ready].split_inclusive(|byte| *byte == b'\n');
        (&*sink)
            .write_all(&Vec::from_iter(lines.flat_map(|line| [label.as_bytes(), line])).concat())?;
        pending.drain(..ready);
        if has_ended {
            return Ok(());
        }
    }
}

pub(super) async fn spread(mut tasks: Vec<DuplexStream>) {
    let (mut input, mut buffer) = (tokio::io::stdin(), vec![0; BUFFER_BYTES]);
    while let Ok(count @ 1..) = input.read(&mut buffer).await {
        for task in &mut tasks {
            // A task may have ended.
            let _ = task.write_all(&buffer[..count]).await;
        }
    }
}
