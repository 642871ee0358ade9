//! Runs the programs that do the work.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::error::{ImageError, Result};

pub(super) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const LOG_LINES: usize = 20;
/// What apt needs to reach a mirror from behind a proxy. None of it is stored in the image.
const PASSED_ON: [&str; 3] = ["http_proxy", "https_proxy", "no_proxy"];

pub(super) const QEMU_IMG: Tool = Tool { program: "qemu-img", package: "qemu-utils" };

pub(super) struct Tool {
    pub program: &'static str,
    pub package: &'static str,
}

impl Tool {
    fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        command
            .env_clear()
            .env("PATH", PATH)
            .env("LC_ALL", "C.UTF-8")
            .envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .stdin(Stdio::null());
        command
    }

    /// Returns the tool's standard output, trimmed. A failure carries its standard error.
    pub(super) fn output(
        &self,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<String> {
        let Self { program, package } = *self;
        let missing = |source| ImageError::ToolMissing { program, package, source };
        let output = configure(&mut self.command()).output().map_err(missing)?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() {
            return Ok(text(&output.stdout));
        }
        Err(ImageError::ToolFailed { program, status: output.status, log: text(&output.stderr) })
    }

    /// `each_line` sees the output as it comes; a failure carries the end of it.
    pub(super) fn run(
        &self,
        configure: impl FnOnce(&mut Command) -> &mut Command,
        mut each_line: impl FnMut(&str),
    ) -> Result<()> {
        let Self { program, package } = *self;
        let missing = |source| ImageError::ToolMissing { program, package, source };
        let (reader, writer) = std::io::pipe().map_err(missing)?;
        let mut command = self.command();
        command.stdout(writer.try_clone().map_err(missing)?).stderr(writer);
        let mut child = configure(&mut command).spawn().map_err(missing)?;
        // `command` keeps the pipe's writing end open.
        drop(command);

        let mut log = VecDeque::new();
        for line in BufReader::new(reader).split(b'\n').map_while(std::io::Result::ok) {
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
