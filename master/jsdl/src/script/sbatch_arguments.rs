//! The options that `sbatch` would take from a script's lines, its variables and its command line.

use super::reader::{Given, lacks_value};
use super::slurm_options::{self as options, Known, Takes, VARIABLES};
use crate::error::{ReadError, Result, quote};
use crate::submitter::Environment;

const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
/// If the script or the command line has any option on the right, a variable for the one on the left is dropped.
const YIELDS: [(&str, &[&str]); 5] = [
    ("mem", &MEMORY),
    ("mem-per-cpu", &MEMORY),
    ("mem-per-gpu", &MEMORY),
    ("threads-per-core", &["hint"]),
    ("cpus-per-gpu", &["cpus-per-task"]),
];

pub(super) struct Argument {
    /// The line is 0 for an option that is not in the file.
    pub(super) line: u32,
    /// The option with its dashes, or the variable.
    pub(super) label: String,
    /// Absent for an option that only a plug-in or a later Slurm could know.
    pub(super) known: Option<Known>,
    pub(super) value: Option<String>,
}

impl Argument {
    pub(super) fn name(&self) -> &'static str {
        self.known.map_or("", |known| known.name)
    }

    pub(super) fn given(&self) -> Given<'_> {
        let value = self.value.as_deref().unwrap_or_default();
        Given { line: self.line, option: &self.label, value }
    }

    fn is_variable(&self) -> bool {
        !self.label.starts_with('-')
    }
}

/// Unlike a shell, `sbatch` ends a line at an empty word or at any `#` outside quotes, and heeds a
/// backslash within both kinds of quotes.
pub(super) fn split(text: &str) -> Option<Vec<String>> {
    let is_space = |c: char| c.is_ascii_whitespace() || c == '\x0b';
    let (mut words, mut word, mut open_quote) = (Vec::new(), String::new(), None);
    let (mut characters, mut has_begun) = (text.chars(), false);
    while let Some(character) = characters.next() {
        match (character, open_quote) {
            ('\\', _) => word.extend(characters.next()),
            (_, Some(quote)) if character == quote => open_quote = None,
            ('"' | '\'', None) => open_quote = Some(character),
            ('#', None) => break,
            (_, None) if is_space(character) && has_begun && word.is_empty() => break,
            (_, None) if is_space(character) => {
                words.extend(has_begun.then(|| std::mem::take(&mut word)));
                has_begun = false;
                continue;
            }
            _ => word.push(character),
        }
        has_begun = true;
    }
    words.extend((!word.is_empty()).then_some(word));
    open_quote.is_none().then_some(words)
}

/// The words of all lines form one command line, so a value may stand on the next.
pub(super) fn parse(words: Vec<(u32, String)>) -> Result<Vec<Argument>> {
    let (mut found, mut words) = (Vec::new(), words.into_iter());
    while let Some((line, word)) = words.next() {
        found.extend(parse_word(line, &word, &mut words.by_ref().map(|(_, word)| word))?);
    }
    Ok(found)
}

/// Several letters may share a word, and the last option's value may be the first of `rest`.
pub(super) fn parse_word(
    line: u32,
    word: &str,
    rest: &mut impl Iterator<Item = String>,
) -> Result<Vec<Argument>> {
    let mut found = Vec::new();
    let mut complete = |known: Known, attached: Option<&str>| {
        let option = format!("--{}", known.name);
        let value = match (known.takes, attached) {
            (Takes::Nothing, Some(_)) => {
                return Err(ReadError::unusable(line, format!("{option} takes no value")));
            }
            (Takes::Value, None) => Some(rest.next().ok_or(lacks_value(line, &option))?),
            (Takes::Optional, Some("")) | (_, None) => None,
            (_, Some(value)) => Some(value.into()),
        };
        Ok(Argument { line, label: option, known: Some(known), value })
    };
    if let Some(long) = word.strip_prefix("--").filter(|long| !long.is_empty()) {
        let (name, value) = long.split_once('=').unzip();
        let name = name.unwrap_or(long);
        found.push(match options::by_name(line, name)? {
            Some(known) => complete(known, value)?,
            None => {
                let (label, value) = (format!("--{name}"), value.map(Into::into));
                Argument { line, label, known: None, value }
            }
        });
    } else if let Some(letters) = word.strip_prefix('-').filter(|it| !["", "-"].contains(it)) {
        for (at, letter) in letters.char_indices() {
            let unknown = || format!("sbatch has no option {}", quote(&format!("-{letter}")));
            let known = options::by_letter(letter);
            let known = known.ok_or_else(|| ReadError::unusable(line, unknown()))?;
            let attached = &letters[at + 1..];
            if known.takes != Takes::Nothing {
                found.push(complete(known, Some(attached).filter(|it| !it.is_empty()))?);
                break;
            }
            found.push(complete(known, None)?);
        }
    } else {
        let sentence = format!("{} is not an option; write --name=value", quote(word));
        return Err(ReadError::unusable(line, sentence));
    }
    Ok(found)
}

/// How `sbatch` reads a variable for an option without a value.
fn is_yes(value: &str) -> bool {
    value.is_empty()
        || value.eq_ignore_ascii_case("yes")
        || value.parse().is_ok_and(|n: i64| n != 0)
}

/// Variables come after the script, and so override it.
pub(super) fn add_variables(
    arguments: &mut Vec<Argument>,
    environment: &Environment,
) -> Result<()> {
    let pairs = VARIABLES.split_whitespace().filter_map(|pair| pair.split_once('='));
    for (variable, name) in pairs {
        let Some(value) = environment.get(variable) else { continue };
        let Some(known) = options::by_name(0, name)? else { continue };
        let value = match known.takes {
            Takes::Nothing if !is_yes(value) => {
                let setting = |name: &'static str| name.trim_start_matches("no-");
                arguments.retain(|it| setting(it.name()) != setting(known.name));
                continue;
            }
            Takes::Nothing => None,
            Takes::Optional if value.is_empty() => None,
            _ if name == "switches" => Some(switches(arguments, variable, value)),
            _ => Some(value.clone()),
        };
        arguments.retain(|it| it.name() != name || name == "gres-flags");
        arguments.push(Argument { line: 0, label: variable.into(), known: Some(known), value });
    }
    Ok(())
}

/// One variable gives the count of `COUNT@TIME`, and the other the time.
fn switches(arguments: &[Argument], variable: &str, value: &str) -> String {
    let earlier = arguments.iter().rfind(|it| it.name() == "switches");
    let earlier = earlier.and_then(|it| it.value.as_deref()).unwrap_or("0");
    match (variable == "SBATCH_WAIT4SWITCH", earlier.split_once('@')) {
        (true, Some((count, _))) => format!("{count}@{value}"),
        (true, None) => format!("{earlier}@{value}"),
        (false, Some((_, time))) => format!("{value}@{time}"),
        (false, None) => value.into(),
    }
}

pub(super) fn settle_conflicts(arguments: &mut Vec<Argument>) -> Result<()> {
    for (name, others) in YIELDS {
        if arguments.iter().any(|it| !it.is_variable() && others.contains(&it.name())) {
            arguments.retain(|it| !it.is_variable() || it.name() != name);
        }
    }
    let is_sharing = |it: &Argument| ["exclusive", "oversubscribe"].contains(&it.name());
    let last = arguments.iter().rfind(|it| is_sharing(it)).map(Argument::name);
    arguments.retain(|it| !is_sharing(it) || Some(it.name()) == last);

    let mut given = arguments.iter().filter(|it| MEMORY.contains(&it.name()));
    if let Some(one) = given.next()
        && let Some(other) = given.find(|it| it.name() != one.name())
    {
        let sentence = format!("{} and {} exclude each other", one.label, other.label);
        return Err(ReadError::unusable(other.line, sentence));
    }
    Ok(())
}
