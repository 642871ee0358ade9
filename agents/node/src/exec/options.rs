//! The options of `exec`, from a command line or from a script's first line.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Args, Command, FromArgMatches};
use topcluster_model::setup::ENTRYPOINT_COMMAND;
use topcluster_model::{
    BadImageSource, ImageSource, NotResumable, PUBLISH_VARIABLE, RESUMABLE_VARIABLE, Resumability,
    SAVE_IMAGE_VARIABLE, SavesNothing, Software, TOTAL_TIME_VARIABLE, clock, published_ports,
};
use topcluster_protocol::adoption::DEFAULT_HOST_SOCKET;

use super::error::ExecError;
use crate::interpreter;

// Under these names, clap takes each for one value.
type MaybeImage = Option<ImageSource>;
type Ports = Vec<u16>;

/// These apply to one command, so neither its steps nor the jobs that it submits inherit them.
pub(super) const OWN_VARIABLES: [&str; 4] =
    [SAVE_IMAGE_VARIABLE, PUBLISH_VARIABLE, RESUMABLE_VARIABLE, TOTAL_TIME_VARIABLE];

/// An empty value takes back an inherited image.
fn image(text: &str) -> Result<MaybeImage, BadImageSource> {
    let image: MaybeImage = (!text.trim().is_empty()).then(|| text.parse()).transpose()?;
    Ok(image.map(|image| image.within(&std::env::current_dir().unwrap_or_default())))
}

#[derive(Clone, Args)]
pub struct Exec {
    /// The operating system, such as debian-13 [default: $TOPCLUSTER_OS]
    #[arg(long, overrides_with = "image")]
    os: Option<String>,
    /// Your own image: docker://NAME, oci-archive:FILE, docker-archive:FILE or FILE.sif [default: $TOPCLUSTER_IMAGE]
    #[arg(long, overrides_with = "os", value_parser = image, value_name = "IMAGE")]
    image: Option<MaybeImage>,
    /// Run as root in a VM [default: $TOPCLUSTER_ROOT]
    #[arg(long)]
    root: bool,
    /// When the command has succeeded, write the VM's system to an OCI archive; needs --root
    #[arg(long, env = SAVE_IMAGE_VARIABLE, value_name = "FILE")]
    pub(super) save_image: Option<PathBuf>,
    /// Serve this port of the VM on its host while the command runs; may be repeated
    #[arg(long, env = PUBLISH_VARIABLE, value_parser = published_ports, value_name = "PORT,...")]
    publish: Vec<Ports>,
    /// Save the job before its allocation ends, and resume it in the next [default: $TOPCLUSTER_RESUMABLE]
    #[arg(long)]
    resumable: bool,
    /// The most that a resumable job may run in all, written as for sbatch's --time
    #[arg(long, env = TOTAL_TIME_VARIABLE, value_parser = clock::total_time, value_name = "TIME")]
    total_time: Option<Duration>,
    #[arg(long, env = RESUMABLE_VARIABLE, hide = true)]
    default_resumable: Option<String>,
    // These count only if neither `os` nor `image` is given.
    #[arg(long, env = Software::OS_VARIABLE, hide = true)]
    default_os: Option<String>,
    #[arg(long, env = Software::IMAGE_VARIABLE, hide = true, value_parser = image)]
    default_image: Option<MaybeImage>,
    #[arg(long, env = Software::ROOT_VARIABLE, hide = true)]
    default_root: Option<String>,
    /// An application, such as blast/2.12; may be repeated
    #[arg(long, env = Software::APP_VARIABLE, value_name = "NAME[/VERSION]")]
    app: Vec<String>,
    /// How long to wait while the master or this host's agent is away
    #[arg(long, env = "TOPCLUSTER_WAIT", default_value = "2m", value_parser = humantime::parse_duration, value_name = "TIME")]
    pub(super) wait: Duration,
    /// The socket of this host's agent
    #[arg(long, env = "TOPCLUSTER_HOST_SOCKET", default_value = DEFAULT_HOST_SOCKET, value_name = "PATH")]
    pub host_socket: PathBuf,
    /// Only check that the site has the software
    #[arg(long, hide = true)]
    pub check: bool,
    /// The name at which the job's keeper listens
    #[arg(long, hide = true)]
    pub(super) keeper: Option<String>,
    /// A working directory that only guests have
    #[arg(long, hide = true)]
    pub(super) guest_directory: Option<OsString>,
    /// What to run [default: the image's entry point]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub(super) words: Vec<OsString>,
}

impl Exec {
    pub fn software(&self) -> Software {
        let (os, image) = match (&self.os, &self.image) {
            (None, None) => (&self.default_os, &self.default_image),
            given => given,
        };
        let software = Software::new(os.as_deref(), self.app.iter().map(String::as_str));
        let root = self.root || self.default_root.as_deref().is_some_and(Software::means_yes);
        Software { root, ..software.with_image(image.clone().flatten()) }
    }

    pub(super) fn resumable(&self) -> Result<Option<Resumability>, NotResumable> {
        let is_asked =
            self.resumable || self.default_resumable.as_deref().is_some_and(Software::means_yes);
        Resumability::of(is_asked, self.total_time)
    }

    pub(super) fn published(&self) -> Ports {
        self.publish.concat()
    }

    /// The options that ask another `exec` for the same.
    pub(super) fn repeated(&self) -> Vec<OsString> {
        let ports = self.published().into_iter().map(|port| format!("--publish={port}"));
        let saved = self.save_image.iter().flat_map(|file| ["--save-image".into(), file.into()]);
        self.software().options().into_iter().chain(ports).map(Into::into).chain(saved).collect()
    }

    /// Refuses what would fail only after the command has run.
    pub(super) fn completed(mut self) -> Result<Self, ExecError> {
        let software = self.software();
        if self.words.is_empty() {
            software.image.as_ref().ok_or(ExecError::NoCommand)?;
            self.words.push(ENTRYPOINT_COMMAND.into());
        }
        if let Some(file) = &mut self.save_image {
            *file = std::path::absolute(&file).unwrap_or_default();
            let directory = file.with_file_name("");
            if !software.root {
                return Err(SavesNothing.into());
            } else if nix::unistd::access(&directory, nix::unistd::AccessFlags::W_OK).is_err() {
                return Err(ExecError::NoPlaceForImage(directory));
            }
        }
        Ok(self)
    }

    /// Takes on the first line of a script that would start `exec` again. Its options come last,
    /// and bash runs it unless it names an interpreter.
    pub(super) fn with_first_line(mut self) -> Result<Self, clap::Error> {
        let Some(line) = self.words.first().and_then(|script| options_in_file(script)) else {
            return Ok(self);
        };
        let parser = Self::augment_args(Command::new("exec")).mut_args(|it| it.env(None));
        let words = ["exec".into()].into_iter().chain(line).chain(self.words.drain(..1));
        let matches = parser.try_get_matches_from(words)?;
        let line = Self::from_arg_matches(&matches)?;
        if matches.value_source("wait") == Some(ValueSource::CommandLine) {
            self.wait = line.wait;
        }
        if line.os.is_some() || line.image.is_some() {
            (self.os, self.image) = (line.os, line.image);
        }
        self.root |= line.root;
        self.resumable |= line.resumable;
        self.total_time = line.total_time.or(self.total_time);
        self.save_image = line.save_image.or(self.save_image);
        self.publish.extend(line.publish);
        self.app.extend(line.app);
        let shell = (line.words.len() == 1).then(|| "/bin/bash".into());
        self.words.splice(..0, shell.into_iter().chain(line.words));
        Ok(self)
    }
}

/// Keeps the plug-in from taking a step of our own into a VM.
pub(super) fn ask_for_nothing(command: &mut std::process::Command) {
    for name in Software::VARIABLES.into_iter().chain(OWN_VARIABLES) {
        command.env_remove(name);
    }
}

/// Linux gives an interpreter the rest of the `#!` line as one argument.
pub fn split_interpreter_line(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = Vec::from_iter(arguments);
    let line = arguments.get(1).map(|line| line.as_bytes().to_vec()).unwrap_or_default();
    let words = Vec::from_iter(line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
    if let [b"exec", ..] | [b"node", b"exec", ..] = words[..] {
        arguments.splice(1..2, words.into_iter().map(|word| OsStr::from_bytes(word).into()));
    }
    arguments
}

pub(crate) fn starts_with_exec(script: &[u8]) -> bool {
    options_in(script).is_some()
}

/// The words after `topcluster exec` in a script's `#!` line.
fn options_in(script: &[u8]) -> Option<Vec<OsString>> {
    let line = script.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.find(|word| word.ends_with(b"topcluster") || word.ends_with(b"topcluster-node"))?;
    words.find(|word| word == b"exec")?;
    Some(words.map(|word| OsStr::from_bytes(word).into()).collect())
}

fn options_in_file(program: &OsStr) -> Option<Vec<OsString>> {
    options_in(&interpreter::start_of(Path::new(program))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_begins_with_exec_is_split() {
        let split =
            |line: &str| split_interpreter_line(["topcluster", line, "my job"].map(Into::into));
        assert_eq!(
            split("exec  --os=x\t-- bash\r"),
            ["topcluster", "exec", "--os=x", "--", "bash", "my job"]
        );
        assert_eq!(split("executable file"), ["topcluster", "executable file", "my job"]);
        assert!(starts_with_exec(b"#!/usr/bin/env -S topcluster exec --os x\n"));
        assert!(!starts_with_exec(b"#!/bin/sh\ntopcluster exec true"));
    }

    #[test]
    fn a_script_that_exec_starts_keeps_what_its_first_line_says() {
        let script = tempfile::NamedTempFile::new().unwrap();
        let path = script.path().to_str().unwrap();
        for (line, software, interpreter) in [
            ("", "--os=a --app=x", "/bin/bash"),
            ("--image /b.sif --root", "--app=x --image=/b.sif --root", "/bin/bash"),
            ("--os b --app y -- python3 -u\r", "--os=b --app=x,y", "python3 -u"),
        ] {
            std::fs::write(path, format!("#!/usr/bin/topcluster exec {line}\nbody\n")).unwrap();
            let words = ["exec", "--os=a", "--app=x", "--", path, "--flag"];
            let matches = Exec::augment_args(Command::new("exec")).get_matches_from(words);
            let exec = Exec::from_arg_matches(&matches).unwrap().with_first_line().unwrap();
            assert_eq!(exec.software().options().join(" "), software);
            assert_eq!(exec.words.join(OsStr::new(" ")), *format!("{interpreter} {path} --flag"));
        }
    }
}
