//! The words of the simple command being read, and whether the next one would be run as code.

use crate::error::Cause;

/// Reserved words after which a command starts.
const KEYWORDS: &[&str] = &["if", "then", "elif", "else", "while", "until", "do", "!", "{"];
/// These commands run the command that follows their options.
const WRAPPERS: &[&str] = &[
    "builtin", "busybox", "command", "env", "exec", "nice", "nohup", "setsid", "stdbuf", "sudo",
    "time", "timeout", "xargs",
];
/// These commands may parse any of their arguments as code.
const EVALUATORS: &[&str] = &[
    "alias", "declare", "eval", "let", "rsh", "runuser", "ssh", "su", "trap", "typeset", "watch",
    "[[",
];
/// These commands run their first operand, or else their input, as a program.
const SHELLS: &[&str] = &["sh", "ash", "bash", "csh", "dash", "ksh", "tcsh", "zsh", ".", "source"];
const INTERPRETERS: &[&str] =
    &["awk", "gawk", "mawk", "sed", "perl", "python", "ruby", "tclsh", "node"];

#[derive(Default)]
pub(super) struct Command<'a> {
    word: Option<String>,
    /// The command's base name. It is absent while assignments, keywords and wrappers are read.
    name: Option<String>,
    is_wrapped: bool,
    /// Whether the next word would be the program of a shell or an interpreter.
    awaits_program: bool,
    is_redirecting: bool,
    /// A foreign property in this command, and one in the commands that pipe into it.
    foreign: Option<&'a str>,
    piped: Option<&'a str>,
}

fn is_interpreter(name: &str) -> bool {
    INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| is_variable_name(name))
}

impl<'a> Command<'a> {
    pub(super) fn push(&mut self, c: char) {
        self.word.get_or_insert_default().push(c);
    }

    pub(super) fn start_word(&mut self) {
        self.word.get_or_insert_default();
    }

    pub(super) fn in_word(&self) -> bool {
        self.word.is_some()
    }

    /// Discards the 2 of `2>file`, which is not a word.
    pub(super) fn drop_descriptor(&mut self) {
        self.word.take_if(|word| word.parse::<u8>().is_ok());
    }

    pub(super) fn redirect(&mut self) {
        self.is_redirecting = true;
    }

    fn is_one_of(&self, names: &[&str]) -> bool {
        self.name.as_deref().is_some_and(|name| names.contains(&name))
    }

    pub(super) fn evaluates(&self) -> bool {
        self.is_one_of(&["eval"])
    }

    pub(super) fn calculates(&self) -> bool {
        self.is_one_of(&["let", "[[", "declare", "typeset"])
    }

    pub(super) fn is_assigning(&self) -> bool {
        self.word.as_deref().is_some_and(is_assignment) || self.is_one_of(&["for", "set"])
    }

    /// Fails if a foreign value is piped into a shell.
    pub(super) fn end_word(&mut self) -> Result<(), Cause> {
        let Some(word) = self.word.take() else { return Ok(()) };
        let base = word.rsplit('/').next().unwrap_or_default();
        let is_option = word.starts_with('-');
        if std::mem::take(&mut self.is_redirecting) {
            return Ok(());
        }
        if self.name.is_some() {
            // As in `mpiexec -n 2 sh -c ...`, `find -exec ...` and a second `sed -e ...`.
            self.awaits_program = (self.awaits_program && is_option)
                || (SHELLS.contains(&base) && ![".", "source"].contains(&base))
                || ["-exec", "-execdir"].contains(&base)
                || (["-c", "-e"].contains(&base) && self.takes_programs());
            return Ok(());
        }
        let is_wrapper_argument = is_option || word.starts_with(|c: char| c.is_ascii_digit());
        if WRAPPERS.contains(&base) {
            self.is_wrapped = true;
        } else if !(KEYWORDS.contains(&base)
            || is_assignment(&word)
            || (self.is_wrapped && is_wrapper_argument))
        {
            self.name = Some(base.to_owned());
            self.awaits_program = self.takes_programs();
        }
        let piped = self.piped.filter(|_| self.is_one_of(SHELLS));
        piped.map_or(Ok(()), |property| Err(Cause::unsafe_value(property, "piped into a shell")))
    }

    fn takes_programs(&self) -> bool {
        self.is_one_of(SHELLS) || self.name.as_deref().is_some_and(is_interpreter)
    }

    /// Notes a foreign value in the current word, and tells why it must not stand there.
    pub(super) fn receive(&mut self, property: &'a str) -> Option<&'static str> {
        self.foreign = Some(property);
        if self.is_one_of(EVALUATORS) {
            Some("given to a command that evaluates its arguments")
        } else if self.awaits_program {
            Some("as the program of a shell or an interpreter")
        } else if self.name.is_none() && !self.is_redirecting && !self.is_assigning() {
            Some("as the name of a command")
        } else {
            None
        }
    }

    /// Starts the next command, and tells whether this one runs what it reads.
    pub(super) fn end(&mut self, pipes: bool) -> bool {
        let runs_input =
            self.awaits_program || self.is_one_of(SHELLS) || self.is_one_of(EVALUATORS);
        // A pipeline continues across a line break after `|`.
        let continues = pipes || self.name.is_none();
        *self =
            Self { piped: self.foreign.or(self.piped).filter(|_| continues), ..Self::default() };
        runs_input
    }
}

pub(crate) fn is_variable_name(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_ascii_digit())
        && !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
