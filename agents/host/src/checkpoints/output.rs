//! Puts back a job's output, which the scheduler may have emptied. It stays the same file, which
//! the guest has open.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem::{find, rfind};

/// A job writes little between the scheduler's signal and its save.
const TAIL_BYTES: u64 = 4 << 20;
const MOST_MESSAGE_BYTES: u64 = 64 << 10;

pub(super) struct Output<'a> {
    file: File,
    scheduler_job: &'a str,
    offset: u64,
    state: State,
    may_overwrite: bool,
    /// They say why an ended job has ended, and go after its output.
    messages: Vec<u8>,
}

#[derive(PartialEq)]
enum State {
    /// It has what was saved so far. Where the scheduler appends, what follows may be another job's.
    Intact,
    Refilled,
    /// The file has been put to another use.
    Foreign,
}

impl<'a> Output<'a> {
    pub(super) fn at(path: &Path, scheduler_job: &'a str) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self {
            file,
            scheduler_job,
            offset: 0,
            state: State::Intact,
            may_overwrite: true,
            messages: vec![],
        })
    }

    /// Changes only a file that has been emptied, or partly put back.
    pub(super) fn of_ended_job(path: &Path, scheduler_job: &'a str) -> io::Result<Self> {
        let (mut text, output) = (Vec::new(), Self::at(path, scheduler_job)?);
        File::open(path)?.take(MOST_MESSAGE_BYTES).read_to_end(&mut text)?;
        let is_message = |line: &[u8]| {
            line.starts_with(b"topcluster: ")
                || notice_in(line, scheduler_job).is_some_and(|it| it.start == 0)
        };
        let is_emptied = text.len() as u64 == output.file.metadata()?.len()
            && text.split_inclusive(|byte| *byte == b'\n').all(is_message);
        let messages = if is_emptied { text } else { Vec::new() };
        Ok(Self { may_overwrite: is_emptied, messages, ..output })
    }

    pub(super) fn put_back(&mut self, piece: &[u8]) -> io::Result<()> {
        if self.state == State::Intact {
            let mut present = Vec::with_capacity(piece.len());
            (&self.file).take(piece.len() as u64).read_to_end(&mut present)?;
            if present != piece {
                self.state = State::Foreign;
                if self.may_overwrite || piece.starts_with(&present) {
                    self.state = State::Refilled;
                    self.file.set_len(self.offset)?;
                }
            }
        }
        if self.state == State::Refilled {
            self.file.write_all_at(piece, self.offset)?;
        }
        self.offset += piece.len() as u64;
        Ok(())
    }

    pub(super) fn finish(self) -> io::Result<()> {
        if self.state != State::Refilled {
            return Ok(());
        }
        self.remove_notice()?;
        self.file.write_all_at(&self.messages, self.file.metadata()?.len())?;
        // The checkpoint may be removed next.
        self.file.sync_data()
    }

    /// Leaves out Slurm's notice that the job was cancelled, which may have split one of its lines.
    fn remove_notice(&self) -> io::Result<()> {
        let start = self.offset.saturating_sub(TAIL_BYTES);
        let mut tail = vec![0; (self.offset - start) as usize];
        self.file.read_exact_at(&mut tail, start)?;
        let Some(notice) = notice_in(&tail, self.scheduler_job) else { return Ok(()) };
        self.file.write_all_at(&tail[notice.end..], start + notice.start as u64)?;
        self.file.set_len(self.offset - notice.len() as u64)
    }
}

/// It begins with the program's name, or with the time in brackets.
fn notice_in(text: &[u8], scheduler_job: &str) -> Option<Range<usize>> {
    let middle = rfind(text, format!(" error: *** JOB {scheduler_job} ON ").as_bytes())?;
    let end = middle + find(&text[middle..], b"\n")? + 1;
    let word = text[..middle].iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1);
    let start = rfind(&text[word..middle], b"slurmstepd").or(rfind(&text[word..middle], b"["))?;
    find(&text[middle..end], b" CANCELLED AT ").and(Some(word + start..end))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTICE: &str =
        "error: *** JOB 1 ON a CANCELLED AT 2026-01-01T00:00:00 DUE TO PREEMPTION ***\n";

    fn put_back(saved: &str, present: &str) -> String {
        put_back_by(Output::at, saved, present)
    }

    fn put_back_by(
        open: fn(&Path, &'static str) -> io::Result<Output<'static>>,
        saved: &str,
        present: &str,
    ) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, present).unwrap();
        let mut output = open(file.path(), "1").unwrap();
        saved.as_bytes().chunks(3).for_each(|piece| output.put_back(piece).unwrap());
        output.finish().unwrap();
        std::fs::read_to_string(&file).unwrap()
    }

    #[test]
    fn an_emptied_file_gets_the_jobs_own_bytes_and_any_other_is_left_alone() {
        for writer in ["slurmstepd:", "slurmstepd-a:", "[2026-01-01T00:00:00.001]"] {
            let saved = format!("one\ntw{writer} {NOTICE}o\n");
            assert_eq!(put_back(&saved, "one of our messages\n"), "one\ntwo\n");
            let shared = format!("{saved}another job's\n");
            assert_eq!(put_back(&saved, &shared), shared);
        }
        assert_eq!(put_back(NOTICE, ""), NOTICE);
        let quoted = format!("slurmstepd: {}", NOTICE.replace("JOB 1", "JOB 12"));
        assert_eq!(put_back(&format!("slurmstepd: {NOTICE}{quoted}"), ""), quoted);
    }

    #[test]
    fn an_ended_jobs_output_returns_unless_the_file_has_another_use() {
        let after = |present: &str| put_back_by(Output::of_ended_job, "one\ntwo\n", present);
        for partial in ["", "one", "one\nt", "one\ntwo\n"] {
            assert_eq!(after(partial), "one\ntwo\n");
        }
        let messages = format!("topcluster: it was cancelled\nslurmstepd: {NOTICE}");
        assert_eq!(after(&messages), format!("one\ntwo\n{messages}"));
        for other in ["one\nthree\n", "x", &format!("{messages}more\n"), &after(&messages)] {
            assert_eq!(after(other), other);
        }
    }
}
