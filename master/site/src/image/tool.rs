//! Runs the programs that do the work.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::ImageError;

const LOG_LINES: usize = 20;
/// What apt needs to reach a mirror from behind a proxy. None of it is stored in the image.
const PASSED_ON: [&str; 3] = ["http_proxy", "https_proxy", "no_proxy"];

pub(super) struct Tool {
    pub program: &'static str,
    pub package: &'static str,
}

impl Tool {
    /// `each_line` sees the output as it comes; a failure carries the end of it.
    pub(super) fn run(
        &self,
        configure: impl FnOnce(&mut Command) -> &mut Command,
        mut each_line: impl FnMut(&str),
    ) -> Result<(), ImageError> {
        let Self { program, package } = *self;
        let missing = |source| ImageError::ToolMissing { program, package, source };
        let (reader, writer) = std::io::pipe().map_err(missing)?;
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
            .env("LC_ALL", "C.UTF-8")
            .envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .stdin(Stdio::null())
            .stdout(writer.try_clone().map_err(missing)?)
            .stderr(writer);
        let mut child = configure(&mut command).spawn().map_err(missing)?;
        // It holds the pipe's writing end open.
        drop(command);

        let mut log = VecDeque::new();
        for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
            let line = String::from_utf8_lossy(&line).into_owned();
            each_line(&line);
            if log.len() == LOG_LINES {
                log.pop_front();
            }
            log.push_back(line);
        }
        let status = child.wait().map_err(missing)?;
        if status.success() {
            return Ok(());
        }
        Err(ImageError::ToolFailed { program, status, log: Vec::from(log).join("\n") })
    }
}
