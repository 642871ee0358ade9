//! The end of each guest's console, kept with its job's logs as `ATTEMPT.console.RANK`.

use std::fs;
use std::io;
use std::path::Path;

use bytes::Bytes;
use topcluster_engine::Place;
use topcluster_model::JobId;

use crate::logs::Logs;
use crate::state::State;

const MAX_BYTES: usize = 32 << 10;

impl State {
    /// The file begins with a line that says whose console it is.
    pub(crate) fn keep_console(&mut self, place: Place, text: Bytes) {
        let (attempt, rank) = (place.node.attempt, place.node.rank);
        let domain = place.vm.map(|vm| self.vm_name(vm)).unwrap_or_default();
        let host = &self.engine.host(place.host).name;
        let head = format!("==> console of {domain} on {host}, attempt {} <==", attempt.number);
        let directory = Logs::under(&self.config.state_dir)
            .directory
            .join(self.running_member(attempt.job).to_string());
        let write = move || {
            let text = String::from_utf8_lossy(&text[text.len().saturating_sub(MAX_BYTES)..]);
            // Admins read this on their terminals.
            let text = text.replace(|c: char| c.is_control() && c != '\n', "");
            fs::create_dir_all(&directory)?;
            let name = format!("{}.console.{rank}", attempt.number);
            fs::write(directory.join(name), format!("{head}\n{}\n", text.trim()))
        };
        self.after_commit(|| drop(tokio::task::spawn_blocking(write)));
    }
}

impl Logs {
    /// Of all attempts. Blocks.
    pub(crate) fn consoles(&self, job: JobId) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.directory.join(job.to_string())) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let place = |path: &Path| {
            let (attempt, rank) = path.file_name()?.to_str()?.split_once(".console.")?;
            Some((attempt.parse::<u32>().ok()?, rank.parse::<u32>().ok()?))
        };
        let paths = entries.flatten().map(|entry| entry.path());
        let mut found: Vec<_> = paths.filter_map(|path| Some((place(&path)?, path))).collect();
        found.sort();
        found.into_iter().map(|(_, path)| fs::read_to_string(path)).collect()
    }
}
