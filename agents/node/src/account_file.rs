//! Puts a job's owner into a guest's `passwd` or `group`, and takes them out again.

use serde::{Deserialize, Serialize};

/// Lines added to `passwd` or `group`. They go first, so that a look-up by an id that the image
/// also uses finds them, and the image's entries of the same names are set aside.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Edit {
    added: Vec<String>,
    set_aside: Vec<String>,
}

impl Edit {
    pub(crate) fn apply(text: &str, added: Vec<String>) -> (Self, String) {
        let clashes = |line: &&str| added.iter().any(|ours| name_in(ours) == name_in(line));
        let (set_aside, kept): (Vec<_>, Vec<_>) = text.lines().partition(clashes);
        let text = join(added.iter().map(String::as_str).chain(kept));
        (Self { set_aside: set_aside.into_iter().map(Into::into).collect(), added }, text)
    }

    pub(crate) fn undo(&self, text: &str) -> String {
        let is_ours = |line: &str| self.added.iter().any(|ours| name_in(ours) == name_in(line));
        let others = text.lines().filter(|line| !is_ours(line));
        join(others.chain(self.set_aside.iter().map(String::as_str)))
    }
}

fn name_in(line: &str) -> &str {
    line.split_once(':').map_or(line, |(name, _)| name)
}

fn join<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_wins_a_clash_of_name_or_id_until_the_job_ends() {
        let image = "root:x:0:\nusers:x:100:\nstaff:x:50:\n";
        let (edit, bound) = Edit::apply(image, vec!["staff:*:100:alice".into()]);
        assert_eq!(bound, "staff:*:100:alice\nroot:x:0:\nusers:x:100:\n");

        let after_an_install = format!("{bound}postgres:x:104:\n");
        let wiped = edit.undo(&after_an_install);
        assert_eq!(wiped, "root:x:0:\nusers:x:100:\npostgres:x:104:\nstaff:x:50:\n");
        assert_eq!(edit.undo(&wiped), wiped);
    }
}
