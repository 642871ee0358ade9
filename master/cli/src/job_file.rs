//! A job's file, with the options that override it, as one request.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use topcluster_api::Problem;
use topcluster_jsdl::{
    Document, JobDescription, Located, MAX_DOCUMENT_BYTES, ReadError, Request, StageIn, StageOut,
    Submitter,
};
use topcluster_model::NodeKind;
use topcluster_model::escaping::escape;
use topcluster_model::setup::ENTRYPOINT_COMMAND;
use topcluster_model::staging::Creation;

use crate::choices::one_of;
use crate::command_line::CARRIER;
use crate::error::{CliError, Result, located};
use crate::input::read_limited;
use crate::output::note;
use crate::own_image;

const SBATCH_HELP: &str = "\
The options of sbatch work too, short and long, and override SBATCH_* variables and #SBATCH lines:
  -N -n -c -t -J -A -p -q -a -d -D -o -e -H -W --mem --mem-per-cpu --export --gres and the rest
Put them before the file. What follows a script is its arguments, unless an option above comes first.";

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Overriding the file", after_help = SBATCH_HELP)]
#[command(args_override_self = true)]
pub(crate) struct JobOptions {
    /// The operating system, such as debian-13 [for a script, default: $TOPCLUSTER_OS]
    #[arg(long, overrides_with = "image")]
    os: Option<String>,
    /// Your own image: docker://NAME, oci-archive:FILE, docker-archive:FILE or FILE.sif
    #[arg(long, overrides_with = "os")]
    image: Option<String>,
    /// Run as root in a VM
    #[arg(long)]
    root: bool,
    /// When the job has succeeded, write its VM's system to an OCI archive; needs --root
    #[arg(long, value_name = "FILE")]
    save_image: Option<String>,
    /// Serve this port of the job's VM on its host; may be repeated
    #[arg(long, value_name = "PORT,...")]
    publish: Vec<String>,
    /// Run in VMs that are saved before each allocation ends, and resumed in the next
    #[arg(long)]
    resumable: bool,
    /// The most that a resumable job may run in all, written as for --time
    #[arg(long, value_name = "TIME")]
    total_time: Option<String>,
    /// Applications, such as blast/2.12,mpich; may be repeated [for a script, default: $TOPCLUSTER_APP]
    #[arg(long, value_name = "NAME[/VERSION],...")]
    app: Vec<String>,
    /// Only on bare metal, or only in VMs
    #[arg(long, value_parser = one_of(&[NodeKind::Physical, NodeKind::Virtual]), value_name = "KIND")]
    node_kind: Option<NodeKind>,
    /// How many nodes
    #[arg(long, value_name = "N")]
    nodes: Option<String>,
    /// How many cores in all
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    /// How many cores on each node
    #[arg(long, value_name = "N")]
    cores_per_node: Option<u32>,
    /// How many GPUs on each node, which is then bare metal
    #[arg(long, value_name = "N")]
    gpus_per_node: Option<String>,
    /// Wait for hosts of one latency group
    #[arg(long)]
    communication_heavy: bool,
    /// Memory on each node, such as 500M or 4G
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<u64>,
    /// The wall time, as for sbatch: minutes, H:MM:SS or D-HH:MM:SS
    #[arg(long)]
    time: Option<String>,
    /// The job's name
    #[arg(long)]
    name: Option<String>,
    /// The account that the scheduler bills
    #[arg(long, visible_alias = "account", value_name = "NAME")]
    project: Option<String>,
    /// The partition or queue
    #[arg(long, visible_alias = "partition", value_name = "NAME")]
    queue: Option<String>,
    /// Make an array, such as 1-100%10
    #[arg(long, value_name = "INDICES")]
    array: Option<String>,
    /// Send a file or directory along, into the job's directory; may be repeated
    #[arg(long, value_name = "PATH")]
    send: Vec<String>,
    /// Keep a file or directory of the job's for `fetch`; may be repeated
    #[arg(long, value_name = "NAME")]
    keep: Vec<String>,
    #[arg(long = CARRIER, hide = true)]
    for_sbatch: Vec<String>,
    /// Arguments for the script or program
    #[arg(last = true, value_name = "ARGUMENT")]
    pub(crate) arguments: Vec<String>,
}

fn memory(text: &str) -> Result<u64, &'static str> {
    topcluster_jsdl::memory_mib(text).ok_or("give a whole number and a unit, such as 500M or 4G")
}

impl JobOptions {
    /// The options that `sbatch` has too, which the reader of directives interprets.
    fn for_sbatch(&self) -> Vec<String> {
        let single = [
            ("os", &self.os),
            ("image", &self.image),
            ("save-image", &self.save_image),
            ("nodes", &self.nodes),
            ("gpus-per-node", &self.gpus_per_node),
            ("time", &self.time),
            ("total-time", &self.total_time),
            ("account", &self.project),
            ("partition", &self.queue),
            ("array", &self.array),
        ];
        let single = single.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let all = single.chain(self.app.iter().map(|labels| ("app", labels)));
        let all = all.chain(self.publish.iter().map(|ports| ("publish", ports)));
        let words = all.map(|(name, value)| format!("--{name}={value}"));
        words
            .chain(self.root.then(|| "--root".into()))
            .chain(self.resumable.then(|| "--resumable".into()))
            .chain(self.for_sbatch.iter().cloned())
            .collect()
    }
}

/// A job's file, or a command in its place.
#[derive(clap::Args)]
#[group(multiple = false)]
pub(crate) struct Source {
    /// A JSDL document, a batch script or JSON [default: standard input]
    file: Option<PathBuf>,
    /// Run this command with sh, as a script without a file
    #[arg(long, value_name = "COMMAND", conflicts_with = "arguments")]
    wrap: Option<OsString>,
}

impl Source {
    pub(crate) fn open(&self, options: &JobOptions) -> Result<JobFile> {
        let Some(command) = &self.wrap else {
            return match self.file.as_deref() {
                None if io::stdin().is_terminal() && options.image.is_some() => {
                    JobFile::of_entry_point(options)
                }
                None if io::stdin().is_terminal() => Err(CliError::NoJob),
                Some(path) if path != Path::new("-") => JobFile::open(path, options),
                _ => JobFile::from_standard_input(options),
            };
        };
        // As under sbatch, no line of the command is a directive.
        let command = escape(command.as_encoded_bytes());
        let text = format!("#!/bin/sh\n#SBATCH --ignore-pbs\n:\n{command}\n");
        Ok(JobFile::with(Path::new("wrap"), text, options))
    }
}

const STANDARD_INPUT: &str = "<stdin>";

pub(crate) struct JobFile {
    pub(crate) path: PathBuf,
    pub(crate) request: Request,
    /// Whether nothing overrides the file, which then goes to the master as it is.
    pub(crate) is_whole: bool,
}

impl JobFile {
    /// A file past the limit is refused without being read to its end.
    pub(crate) fn open(path: &Path, options: &JobOptions) -> Result<Self> {
        Self::of_bytes(path, &read_limited(path, MAX_DOCUMENT_BYTES as u64)?, options)
    }

    fn from_standard_input(options: &JobOptions) -> Result<Self> {
        let (path, mut bytes) = (Path::new(STANDARD_INPUT), Vec::new());
        let read = io::stdin().take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes);
        match read.map_err(CliError::unreadable(path))? {
            0 if options.image.is_some() => Self::of_entry_point(options),
            _ => Self::of_bytes(path, &bytes, options),
        }
    }

    fn of_entry_point(options: &JobOptions) -> Result<Self> {
        let script = format!("#!/bin/sh\nexec {ENTRYPOINT_COMMAND}\n");
        Self::of_bytes(Path::new("image"), script.as_bytes(), options)
    }

    fn of_bytes(path: &Path, bytes: &[u8], options: &JobOptions) -> Result<Self> {
        if bytes.len() > MAX_DOCUMENT_BYTES {
            let message =
                format!("a job document may have at most {} MiB", MAX_DOCUMENT_BYTES >> 20);
            return Err(CliError::in_file(path, 0, message));
        }
        Ok(Self::with(path, topcluster_jsdl::text(bytes).map_err(unreadable(path))?, options))
    }

    pub(crate) fn with(path: &Path, text: String, options: &JobOptions) -> Self {
        // Never overwrite: a file that is there already may be this very file, or a later state of
        // it.
        let sent = |path: &String| StageIn {
            name: name_in_job(path),
            upload: Some(path.clone()),
            creation: Creation::DontOverwrite,
            ..StageIn::default()
        };
        let kept = |name: &String| StageOut { name: name.clone(), ..StageOut::default() };
        let request = Request {
            document: Some(text),
            options: options.for_sbatch(),
            node_kind: options.node_kind,
            cores: options.cores,
            cores_per_node: options.cores_per_node,
            communication_heavy: options.communication_heavy,
            memory_mib: options.memory,
            name: options.name.clone(),
            stage_in: options.send.iter().map(sent).collect(),
            stage_out: options.keep.iter().map(kept).collect(),
            arguments: options.arguments.clone(),
            ..Request::default()
        };
        Self { path: path.into(), request, is_whole: *options == JobOptions::default() }
    }

    /// Reads the file as the master will. Only a script gets its submitter's directory and
    /// environment.
    pub(crate) fn read(&mut self) -> Result<Document> {
        let document = topcluster_jsdl::read(&self.source()?).map_err(unreadable(&self.path))?;
        if let Some(model) = document.first().sizing.as_ref().and_then(|it| it.model.as_ref()) {
            topcluster_predict::Model::from_element(model)
                .map_err(|error| CliError::in_file(&self.path, error.line, error))?;
        }
        let JobDescription { resources, setup, .. } = document.first();
        let names_files = resources.image.is_some() || setup.save_image.is_some();
        let submitter = match &setup.script {
            _ if self.request.submitter.is_some() => return Ok(document),
            Some(_) => submitter(&self.path),
            None if names_files => {
                Submitter { directory: submitter(&self.path).directory, ..Submitter::default() }
            }
            None => return Ok(document),
        };
        (self.request.submitter, self.is_whole) = (Some(submitter), false);
        self.read()
    }

    /// `document` is what `read` gave.
    pub(crate) async fn fix_image(&mut self, document: &Document) -> Result<()> {
        let Some(Located { value: image, line }) = document.first().resources.image.clone() else {
            return Ok(());
        };
        own_image::warning(&image).inspect(|warning| note(format_args!("warning: {warning}")));
        let fixed = tokio::task::spawn_blocking(move || own_image::fixed(&image)).await;
        let fixed = fixed
            .map_err(io::Error::from)?
            .map_err(|it| CliError::in_file(&self.path, line, it))?;
        self.request.submitter.iter_mut().for_each(|it| it.fixed_image.clone_from(&fixed));
        Ok(())
    }

    pub(crate) fn source(&self) -> io::Result<Vec<u8>> {
        match &self.request.document {
            Some(text) if self.is_whole => Ok(text.clone().into()),
            _ => Ok(serde_json::to_vec(&self.request)?),
        }
    }

    pub(crate) fn warn(&self, warnings: &[Problem]) {
        for warning in warnings {
            note(format_args!("warning: {}", located(&self.path, warning)));
        }
    }
}

fn unreadable(file: &Path) -> impl FnOnce(ReadError) -> CliError {
    |error| CliError::Document { file: file.into(), problem: error.into() }
}

/// A path below the current directory stays as it is, and any other becomes its last name.
fn name_in_job(path: &str) -> String {
    let is_below = !path.starts_with('/') && !path.split('/').any(|part| part == "..");
    let last = Path::new(path).file_name().map(|name| name.to_string_lossy());
    last.filter(|_| !is_below).unwrap_or(path.into()).into()
}

fn submitter(script: &Path) -> Submitter {
    let text = |text: &std::ffi::OsStr| escape(text.as_encoded_bytes());
    // The job must not store the token, and what it submits needs none.
    let variables = std::env::vars_os().filter(|(name, _)| name != "TOPCLUSTER_TOKEN");
    let environment = variables.map(|(name, value)| (text(&name), text(&value))).collect();
    let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
    umask(mask);
    let script = if script == Path::new(STANDARD_INPUT) { Path::new("sbatch") } else { script };
    Submitter {
        directory: std::env::current_dir().ok().map(|path| text(path.as_os_str())),
        host: nix::unistd::gethostname().ok().map(|name| text(&name)),
        file_name: script.file_name().map(text),
        umask: Some(mask.bits()),
        limits: topcluster_node::own_limits().into_iter().map(|it| (it.name, it.soft)).collect(),
        environment,
        fixed_image: None,
    }
}
