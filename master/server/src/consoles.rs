//! The end of each guest's console, kept with its job's logs as `ATTEMPT.console.RANK`.

use std::path::Path;
use std::{fs, io};

use topcluster_model::{JobId, NodeId};

use crate::logs::Logs;

const MAX_BYTES: usize = 32 << 10;

impl Logs {
    /// The file begins with a line that says whose console it is. Blocks.
    pub(crate) fn keep_console(
        &self,
        NodeId { attempt, rank }: NodeId,
        guest: &str,
        text: &[u8],
    ) -> io::Result<()> {
        let text = String::from_utf8_lossy(&text[text.len().saturating_sub(MAX_BYTES)..]);
        // Admins read this on their terminals.
        let text = text.replace(|c: char| c.is_control() && c != '\n', "");
        let (directory, number) = (self.directory.join(attempt.job.to_string()), attempt.number);
        fs::create_dir_all(&directory)?;
        let text = format!("==> console of {guest}, attempt {number} <==\n{}\n", text.trim());
        fs::write(directory.join(format!("{number}.console.{rank}")), text)
    }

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
