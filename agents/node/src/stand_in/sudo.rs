//! `sudo` for a job that is root already, in an image that has none.

use std::ffi::OsString;
use std::process::Command;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "this image has no sudo, and its stand-in does not take `{0}`; the job is root, so install it"
)]
pub(crate) struct NeedsSudo(String);

/// Absent if there is nothing to run, as after `sudo -v`.
pub(super) fn command(words: Vec<OsString>, shell: OsString) -> Result<Option<Command>, NeedsSudo> {
    let (mut words, mut variables, mut wants_shell) =
        (words.into_iter().peekable(), Vec::new(), false);
    let is_setting =
        |word: &OsString| word.to_str().is_some_and(|it| it.starts_with('-') || it.contains('='));
    while let Some(word) = words.next_if(is_setting) {
        let word = word.to_string_lossy();
        let flags =
            word.strip_prefix('-').filter(|it| it.chars().all(|flag| "EHnSkKvis".contains(flag)));
        match (&*word, flags, word.split_once('=')) {
            ("--", ..) => break,
            (_, Some(flags), _) => wants_shell |= flags.contains(['i', 's']),
            ("-u", ..) if words.next_if(|user| user == "root").is_some() => {}
            _ if word.starts_with("--preserve-env") => {}
            (.., Some((name, value))) if !name.starts_with('-') => {
                variables.push((name.to_owned(), value.to_owned()))
            }
            _ => return Err(NeedsSudo(word.into())),
        }
    }
    let mut command = words.next().or(wants_shell.then_some(shell)).map(Command::new);
    command.iter_mut().for_each(|command| _ = command.args(&mut words).envs(variables.drain(..)));
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, NeedsSudo> {
        let command = command(line.split(' ').map(Into::into).collect(), "sh".into())?;
        Ok(command.map(|it| format!("{it:?}").replace('"', "")).unwrap_or_default())
    }

    #[test]
    fn what_scripts_commonly_write_runs_and_another_user_is_refused() {
        assert_eq!(read("-nE -u root A=b apt-get -y x=1").unwrap(), "A=b apt-get -y x=1");
        assert_eq!([read("-i").unwrap(), read("-v").unwrap()], ["sh", ""]);
        assert_eq!(read("-u postgres psql"), Err(NeedsSudo("-u".into())));
    }
}
