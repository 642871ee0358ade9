//! A job's file, with the options that override it, as one request.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};
use topcluster_api::Problem;
use topcluster_jsdl::{
    Document, MAX_DOCUMENT_BYTES, ReadError, Request, StageIn, StageOut, Submitter,
};
use topcluster_model::NodeKind;
use topcluster_model::escaping::escape;
use topcluster_model::staging::Creation;

use crate::choices::one_of;
use crate::error::{CliError, Result, located};
use crate::input::read_limited;
use crate::output::note;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Overriding the file")]
pub(crate) struct JobOptions {
    /// The operating system, such as debian-13
    #[arg(long)]
    os: Option<String>,
    /// An application to install, such as blast/2.12
    #[arg(long, value_name = "NAME[/VERSION]")]
    app: Option<String>,
    /// Only on bare metal, or only in VMs
    #[arg(long, value_parser = one_of(&[NodeKind::Physical, NodeKind::Virtual]), value_name = "KIND")]
    node_kind: Option<NodeKind>,
    /// How many nodes
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
    /// How many cores in all
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    /// How many cores on each node
    #[arg(long, value_name = "N")]
    cores_per_node: Option<u32>,
    /// How many GPUs on each node, which is then bare metal
    #[arg(long, value_name = "N")]
    gpus_per_node: Option<u32>,
    /// Wait for hosts of one latency group
    #[arg(long)]
    communication_heavy: bool,
    /// Memory on each node, such as 500M or 4G
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<u64>,
    /// The wall time, as for sbatch: minutes, H:MM:SS or D-HH:MM:SS
    #[arg(long, value_parser = seconds)]
    time: Option<u64>,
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
    /// Arguments for the script or program
    #[arg(last = true, value_name = "ARGUMENT")]
    pub(crate) arguments: Vec<String>,
}

fn memory(text: &str) -> Result<u64, &'static str> {
    topcluster_jsdl::memory_mib(text).ok_or("give a whole number and a unit, such as 500M or 4G")
}

fn seconds(text: &str) -> Result<u64, &'static str> {
    Ok(topcluster_jsdl::wall_time(text).ok_or("give minutes, H:MM:SS or D-HH:MM:SS")?.as_secs())
}

/// A job's file, or a command in its place.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Source {
    /// A JSDL document, a batch script or JSON
    file: Option<PathBuf>,
    /// Run this command with sh, as a script without a file
    #[arg(long, value_name = "COMMAND", conflicts_with = "arguments")]
    wrap: Option<OsString>,
}

impl Source {
    pub(crate) fn open(&self, options: &JobOptions) -> Result<JobFile> {
        let Some(command) = &self.wrap else {
            return JobFile::open(self.file.as_deref().unwrap_or(Path::new("")), options);
        };
        // As under sbatch, no line of the command is a directive.
        let command = escape(command.as_encoded_bytes());
        let text = format!("#!/bin/sh\n#SBATCH --ignore-pbs\n:\n{command}\n");
        Ok(JobFile::with(Path::new("wrap"), text, options))
    }
}

pub(crate) struct JobFile {
    pub(crate) path: PathBuf,
    pub(crate) request: Request,
    /// Whether nothing overrides the file, which then goes to the master as it is.
    pub(crate) is_whole: bool,
}

impl JobFile {
    /// A file past the limit is refused without being read to its end.
    pub(crate) fn open(path: &Path, options: &JobOptions) -> Result<Self> {
        let bytes = read_limited(path, MAX_DOCUMENT_BYTES as u64)?;
        if bytes.len() > MAX_DOCUMENT_BYTES {
            let message =
                format!("a job document may have at most {} MiB", MAX_DOCUMENT_BYTES >> 20);
            return Err(CliError::in_file(path, 0, message));
        }
        Ok(Self::with(path, topcluster_jsdl::text(&bytes).map_err(unreadable(path))?, options))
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
            os: options.os.clone(),
            application: options.app.clone(),
            node_kind: options.node_kind,
            nodes: options.nodes,
            cores: options.cores,
            cores_per_node: options.cores_per_node,
            gpus_per_node: options.gpus_per_node,
            communication_heavy: options.communication_heavy,
            memory_mib: options.memory,
            wall_time_s: options.time,
            name: options.name.clone(),
            project: options.project.clone(),
            queue: options.queue.clone(),
            array: options.array.clone(),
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
        if document.first().setup.script.is_none() || self.request.submitter.is_some() {
            return Ok(document);
        }
        (self.request.submitter, self.is_whole) = (Some(submitter(&self.path)), false);
        self.read()
    }

    pub(crate) fn source(&self) -> std::io::Result<Vec<u8>> {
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
    Submitter {
        directory: std::env::current_dir().ok().map(|path| text(path.as_os_str())),
        host: nix::unistd::gethostname().ok().map(|name| text(&name)),
        file_name: script.file_name().map(text),
        umask: Some(mask.bits()),
        limits: topcluster_node::own_limits().into_iter().map(|it| (it.name, it.soft)).collect(),
        environment,
    }
}
