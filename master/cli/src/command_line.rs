//! Sorting a command line that mixes our options, those of `sbatch` and a script's arguments.
//!
//! `sbatch` takes abbreviations and ends its options at the file, which clap cannot be told. So its
//! options are spelt out here, and the script's arguments are put behind `--`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{Arg, Command, Parser};
use topcluster_model::escaping::{escape, unescape};

use crate::output::note;

/// The hidden option that carries each of `sbatch`'s which clap does not know.
pub(crate) const CARRIER: &str = "sbatch-option";
/// `sbatch` reads no such files, so its options may follow them.
const NOT_SCRIPTS: [&str; 3] = ["jsdl", "xml", "json"];

type Words = std::iter::Peekable<std::vec::IntoIter<OsString>>;

pub(crate) fn parse<Arguments: Parser>() -> Arguments {
    let words = topcluster_node::split_interpreter_line(std::env::args_os());
    let sorted = sort(&Arguments::command(), words);
    Arguments::parse_from(sorted.unwrap_or_else(|error| error.exit()))
}

fn sort(top: &Command, words: Vec<OsString>) -> Result<Vec<OsString>, clap::Error> {
    let mut rest = words.into_iter().peekable();
    let mut sorter = Sorter { top, command: top, sorted: rest.next().into_iter().collect() };
    while let Some(word) = rest.next_if(|word| sorter.own(word).is_some()) {
        sorter.add_own(word, &mut rest);
    }
    let command = rest.peek().and_then(|name| top.find_subcommand(name));
    if let Some(command) = command.filter(|it| find(it, CARRIER).is_some()) {
        sorter.command = command;
        sorter.sorted.extend(rest.next());
        sorter.add_all(&mut rest)?;
    }
    Ok(sorter.sorted.into_iter().chain(rest).collect())
}

fn find<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    let has_alias = |arg: &Arg| arg.get_all_aliases().is_some_and(|all| all.contains(&name));
    command.get_arguments().find(|arg| arg.get_long() == Some(name) || has_alias(arg))
}

fn is_option(word: &OsStr) -> bool {
    word.as_encoded_bytes().starts_with(b"-") && word != "-" && word != "--"
}

fn text(word: &OsStr) -> String {
    escape(word.as_encoded_bytes())
}

struct Sorter<'a> {
    top: &'a Command,
    command: &'a Command,
    sorted: Vec<OsString>,
}

impl Sorter<'_> {
    /// Leaves only the script's arguments in `rest`.
    fn add_all(&mut self, rest: &mut Words) -> Result<(), clap::Error> {
        self.add_options(rest)?;
        // For `shell`, what follows `--` is a command.
        let is_ended = self.command.get_name() != "shell" && rest.next_if_eq("--").is_some();
        if let Some(file) = rest.next_if(|word| word != "--") {
            let kind = Path::new(&file).extension().unwrap_or_default().to_ascii_lowercase();
            let is_ours = |word: &OsString| word == "--help" || self.own(word).is_some();
            let goes_on =
                NOT_SCRIPTS.iter().any(|it| kind == *it) || rest.peek().is_some_and(is_ours);
            self.sorted.push(if is_option(&file) {
                Path::new(".").join(file).into()
            } else {
                file
            });
            if goes_on && !is_ended {
                self.add_options(rest)?;
            } else if let Some(word) = rest.peek().filter(|word| is_option(word) && !is_ended) {
                note(format_args!(
                    "warning: {word:?} is an argument of the script, as under sbatch; put options \
                     before the file, or -- before its arguments"
                ));
            }
        }
        rest.next_if(|word| word == "--" && !is_ended);
        self.sorted.push("--".into());
        Ok(())
    }

    fn add_options(&mut self, rest: &mut Words) -> Result<(), clap::Error> {
        while let Some(word) = rest.next_if(|word| is_option(word)) {
            if self.own(&word).is_some() {
                self.add_own(word, rest);
                continue;
            }
            let found =
                topcluster_jsdl::sbatch_options(&text(&word), &mut rest.map(|it| text(&it)));
            let refusal =
                |cause| clap::Error::raw(ErrorKind::UnknownArgument, format!("{cause}\n"));
            match found.map_err(refusal)? {
                Some(options) => {
                    options.into_iter().for_each(|(name, it)| self.add_sbatchs(name, it))
                }
                // clap refuses it, and knows which of our options are like it.
                None => self.sorted.push(word),
            }
        }
        Ok(())
    }

    fn own(&self, word: &OsStr) -> Option<&Arg> {
        let word = word.to_string_lossy();
        let name = word.strip_prefix("--")?.split('=').next()?;
        find(self.command, name).or_else(|| find(self.top, name))
    }

    /// A value is joined to its option, so that it may begin with a dash.
    fn add_own(&mut self, mut word: OsString, rest: &mut Words) {
        let takes_value = self.own(&word).is_some_and(|arg| arg.get_action().takes_values());
        if takes_value
            && !word.as_encoded_bytes().contains(&b'=')
            && let Some(value) = rest.next()
        {
            word.extend([OsStr::new("="), &value]);
        }
        self.sorted.push(word);
    }

    fn add_sbatchs(&mut self, name: &str, value: Option<String>) {
        let word = value.map_or(format!("--{name}"), |value| format!("--{name}={value}"));
        match name {
            "help" | "usage" => self.sorted.push("--help".into()),
            "version" => self.sorted.insert(1, word.into()),
            _ if find(self.command, name).is_some() => self.sorted.push(unescape(&word)),
            _ => self.sorted.push(format!("--{CARRIER}={word}").into()),
        }
    }
}
