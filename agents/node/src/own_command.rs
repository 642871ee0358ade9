//! How the node agent starts another copy of itself.

use std::ffi::OsString;

#[derive(Clone)]
pub(crate) struct OwnCommand(pub(crate) Vec<OsString>);

impl OwnCommand {
    pub(crate) fn with(&self, arguments: &[&str]) -> std::process::Command {
        let mut words = self.0.iter();
        let mut command = std::process::Command::new(words.next().cloned().unwrap_or_default());
        command.args(words).args(arguments);
        command
    }
}
