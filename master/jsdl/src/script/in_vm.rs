//! What a script would find different inside a VM. docs/reference/scripts.md has the same table.

use topcluster_model::NodeKind;

use crate::description::JobDescription;
use crate::notes::Notes;

/// Commands, and how each differs in a VM.
const DIFFERENCES: [(&[&str], &str); 4] = [
    (&["salloc", "sbcast"], "reaches Slurm only with a `registered` image"),
    (&["pbs_tmrsh"], "reaches PBS only with a `registered` image; pbsdsh works in all"),
    (&["rsh", "pdsh"], "does not reach the job's other VMs; use ssh"),
    (&["nvidia-smi", "rocm-smi", "ibstat", "ibv_devinfo"], "finds no such device"),
];

/// Words after which a command still follows.
const LEADERS: [&str; 10] =
    ["if", "then", "else", "elif", "do", "while", "until", "time", "exec", "!"];

/// Warnings for a script that may run in a VM, at the first use of each command.
pub(crate) fn differences_in_a_vm(job: &JobDescription, notes: &mut Notes) {
    let may_be_virtual = match job.resources.node_kind {
        Some(kind) => kind.value == NodeKind::Virtual,
        None => {
            job.resources.os.is_some()
                || job.resources.image.is_some()
                || job.resources.root.is_some()
                || !job.applications.is_empty()
        }
    };
    let Some(script) = job.setup.script.as_ref().filter(|_| may_be_virtual) else { return };
    let mut seen = Vec::new();
    for (line, text) in (1..).zip(script.text.lines()) {
        for command in commands(text) {
            if let Some((_, effect)) =
                DIFFERENCES.iter().find(|(names, _)| names.contains(&command))
                && !seen.contains(&command)
            {
                seen.push(command);
                notes.warn_on(line, format!("in a VM, {command} {effect}"));
            }
        }
    }
}

fn commands(line: &str) -> impl Iterator<Item = &str> {
    let code = if line.trim_start().starts_with('#') { "" } else { line };
    let code = code.split(" #").next().unwrap_or_default();
    code.split([';', '|', '&', '(', ')', '`', '{']).filter_map(|command| {
        let mut words = command.split_whitespace();
        words.find(|word| !LEADERS.contains(word) && !word.contains('='))?.rsplit('/').next()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_command_that_is_warned_of() {
        let manual = include_str!("../../../../docs/reference/scripts.md");
        for name in super::DIFFERENCES.iter().flat_map(|(names, _)| *names) {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
