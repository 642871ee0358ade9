//! The parts that every scheduler's batch jobs have: a mark, and the start of a script.

use topcluster_model::{AttemptId, JobRole};
use topcluster_protocol::node::TOKEN_VARIABLE;

use crate::error::{Result, refused};
use crate::owner::Owner;
use crate::scheduler::PlaceholderRequest;

/// The text by which a driver knows its jobs again, whatever their ids.
pub(crate) fn mark(site: &str, role: JobRole, attempt: AttemptId) -> String {
    let role = match role {
        JobRole::Placeholder => "hold",
        JobRole::Inner => "inner",
    };
    format!("topcluster:{site}:{role}:{attempt}")
}

pub(crate) fn read_mark(text: &str, site: &str) -> Option<(JobRole, AttemptId)> {
    let attempt = text.strip_prefix("topcluster:")?.rsplit_once(':')?.1.parse().ok()?;
    [JobRole::Placeholder, JobRole::Inner]
        .into_iter()
        .find(|role| mark(site, *role, attempt) == text)
        .map(|role| (role, attempt))
}

/// Replaces what the job would inherit from the master or from sudo.
pub(crate) fn preamble(owner: &Owner, path: &str) -> Result<String> {
    let mut script = "#!/bin/sh\numask 022\n".to_owned();
    script += "unset SUDO_COMMAND SUDO_GID SUDO_HOME SUDO_UID SUDO_USER\n";
    for (name, value) in owner.variables() {
        script += &export(name, &value)?;
    }
    Ok(script + &export("PATH", path)?)
}

/// Exports the keeper's token, and leaves in `"$@"` as much of its command as all hosts share.
/// `attempt` is a word for the shell.
pub(crate) fn keeper(request: &PlaceholderRequest, attempt: &str) -> Result<String> {
    let socket = request.keeper.socket.to_string_lossy();
    let program = request.keeper.program.iter().map(String::as_str);
    let words = program.chain(["keep", "--socket", &socket]);
    let command = shlex::try_join(words);
    let command = command.map_err(|error| refused(format!("the keeper's command: {error}")))?;
    Ok(format!(
        "{}set -- {command} --attempt {attempt}\n",
        export(TOKEN_VARIABLE, &request.keeper.token)?
    ))
}

fn export(name: &str, value: &str) -> Result<String> {
    let value = shlex::try_quote(value).map_err(|error| refused(format!("{name}: {error}")))?;
    Ok(format!("export {name}={value}\n"))
}
