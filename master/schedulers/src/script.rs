//! The parts that every scheduler's batch scripts have.

use topcluster_protocol::node::TOKEN_VARIABLE;

use crate::owner::Owner;
use crate::{HoldRequest, SchedulerError, refused};

/// Replaces what the job would inherit from the master or from sudo.
pub(crate) fn preamble(owner: &Owner, path: &str) -> Result<String, SchedulerError> {
    let mut script = "#!/bin/sh\numask 022\n".to_owned();
    script += "unset SUDO_COMMAND SUDO_GID SUDO_HOME SUDO_UID SUDO_USER\n";
    for (name, value) in owner.variables() {
        script += &export(name, &value)?;
    }
    Ok(script + &export("PATH", path)?)
}

/// Exports the keeper's token, and leaves in `"$@"` as much of its command as all hosts share.
/// `attempt` is a word for the shell.
pub(crate) fn keeper(hold: &HoldRequest, attempt: &str) -> Result<String, SchedulerError> {
    let socket = hold.keeper.socket.to_string_lossy();
    let program = hold.keeper.program.iter().map(String::as_str);
    let words = program.chain(["keep", "--socket", &socket]);
    let command = shlex::try_join(words);
    let command = command.map_err(|error| refused(format!("the keeper's command: {error}")))?;
    Ok(format!(
        "{}set -- {command} --attempt {attempt}\n",
        export(TOKEN_VARIABLE, &hold.keeper.token)?
    ))
}

pub(crate) fn export(name: &str, value: &str) -> Result<String, SchedulerError> {
    let value = shlex::try_quote(value).map_err(|error| refused(format!("{name}: {error}")))?;
    Ok(format!("export {name}={value}\n"))
}
