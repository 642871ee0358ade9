//! A job as JSON. It may enclose a script or another document, and then overrides what that says.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde::de::{Error as _, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};
use topcluster_model::setup::Terminal;
use topcluster_model::staging::{Creation, Source, Target, Transfer, Upload};
use topcluster_model::{Condition, Dependency, JobId, Lambda, NodeKind};

use crate::command::{VARIABLE_NAME, is_variable_name};
use crate::counts::Memory;
use crate::description::{Application, Located};
use crate::error::{Cause, ReadError, Result, excerpt};
use crate::limits::{MAX_MEMORY_BYTES, MAX_TRANSFERS, MAX_VALUE_BYTES, MAX_WALL_SECONDS};
use crate::location::{self, BadLocation};
use crate::resources;
use crate::settings::Settings;
use crate::submitter::Submitter;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a job, as an object")]
pub struct Request {
    /// The text of a file in any of the three forms. Messages give that file's lines.
    pub document: Option<String>,
    pub script: Option<String>,
    /// The words of a command line for `sbatch`. They override what is enclosed, and yield to keys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    pub name: Option<String>,
    pub project: Option<String>,
    pub queue: Option<String>,
    /// With commas between several.
    #[serde(deserialize_with = "joined")]
    pub application: Option<String>,
    pub executable: Option<String>,
    /// These follow any arguments that the enclosed document has.
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub working_directory: Option<String>,
    pub input: Option<String>,
    pub output: Option<String>,
    pub error: Option<String>,
    pub os: Option<String>,
    /// The submitter's own, in the place of `os`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save_image: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub publish: Vec<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumable: Option<bool>,
    #[serde(deserialize_with = "whole", skip_serializing_if = "Option::is_none")]
    pub total_time_s: Option<u64>,
    pub architecture: Option<String>,
    pub hosts: Vec<String>,
    pub node_kind: Option<NodeKind>,
    #[serde(deserialize_with = "whole")]
    pub nodes: Option<u32>,
    /// The cores of all nodes together.
    #[serde(deserialize_with = "whole")]
    pub cores: Option<u32>,
    #[serde(deserialize_with = "whole")]
    pub cores_per_node: Option<u32>,
    #[serde(deserialize_with = "whole")]
    pub gpus_per_node: Option<u32>,
    /// The memory for each node.
    #[serde(deserialize_with = "whole")]
    pub memory_mib: Option<u64>,
    #[serde(deserialize_with = "whole")]
    pub wall_time_s: Option<u64>,
    pub communication_heavy: bool,
    pub lambda: Option<Lambda>,
    pub exclusive: Option<bool>,
    pub rerunnable: Option<bool>,
    pub held: bool,
    pub after_ok: Vec<JobId>,
    pub after_any: Vec<JobId>,
    pub array: Option<String>,
    #[serde(deserialize_with = "whole")]
    pub max_running: Option<u32>,
    pub stage_in: Vec<StageIn>,
    pub stage_out: Vec<StageOut>,
    /// The master's copies of files on the submitting machine, by their paths there.
    pub uploads: BTreeMap<String, Upload>,
    /// Makes the job a session: `executable` and `arguments` replace the enclosed document's.
    pub terminal: Option<Terminal>,
    pub submitter: Option<Submitter>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StageIn {
    pub name: String,
    pub from: Option<String>,
    /// The file's contents, instead of `from`.
    pub data: Option<String>,
    /// A key of `uploads`, instead of `from`. A relative `from` is such a key too.
    pub upload: Option<String>,
    #[serde(default)]
    pub creation: Creation,
    #[serde(default)]
    pub delete: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StageOut {
    pub name: String,
    /// Without a destination, the master keeps the file.
    pub to: Option<String>,
    #[serde(default)]
    pub creation: Creation,
    #[serde(default)]
    pub delete: bool,
}

/// Many languages write a count that they have computed as `2.0`.
fn whole<'de, D: Deserializer<'de>, N: TryFrom<u64>>(from: D) -> Result<Option<N>, D::Error> {
    let convert = |number: f64| {
        let whole = (number >= 0.0 && number.fract() == 0.0).then_some(number as u64);
        let expected = &"a whole number within the limits";
        whole
            .and_then(|it| it.try_into().ok())
            .ok_or_else(|| D::Error::invalid_value(Unexpected::Float(number), expected))
    };
    Option::deserialize(from)?.map(convert).transpose()
}

fn joined<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "application takes a string, or a list of strings")]
    enum Labels {
        Joined(String),
        Listed(Vec<String>),
    }
    Ok(Option::deserialize(from)?.map(|labels| match labels {
        Labels::Joined(labels) => labels,
        Labels::Listed(labels) => labels.join(","),
    }))
}

/// What two submissions of one job have in common, from whichever shells they were made.
pub fn without_submitter(source: &[u8]) -> Cow<'_, [u8]> {
    let request = serde_json::from_slice(source).map(|it| Request { submitter: None, ..it });
    request.and_then(|request| serde_json::to_vec(&request)).map_or(source.into(), Cow::Owned)
}

fn malformed(error: &serde_json::Error, text: &str) -> ReadError {
    let message = error.to_string();
    let mut message = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let (line, column) = (error.line() as u32, error.column() as u32);
    let culprit = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    if error.is_syntax() && culprit.contains(['“', '”']) {
        message = "JSON needs straight quotes (\"), and this line has curly ones";
    }
    let unknown = message.strip_prefix("unknown field `").and_then(|rest| rest.split_once('`'));
    let sentence = match unknown {
        Some((key, known)) => {
            let nearest = topcluster_spelling::nearest(key, known.split('`').skip(1).step_by(2));
            let hint = nearest.map(|known| format!("; did you mean `{known}`?"));
            format!("there is no key `{}`{}", excerpt(key), hint.unwrap_or_default())
        }
        None => excerpt(message).replace("expected f64", "expected a number"),
    };
    ReadError { line, column: column.max(1), cause: Cause::Unusable(sentence) }
}

#[derive(Clone, Copy)]
pub(crate) struct Keys<'a>(pub &'a str);

impl Keys<'_> {
    pub(crate) fn line(self, key: &str) -> u32 {
        let quoted = format!("\"{key}\"");
        let mut found = self.0.match_indices(&quoted).map(|(at, _)| at);
        let at = found.find(|at| self.0[at + quoted.len()..].trim_start().starts_with(':'));
        at.map_or(0, |at| self.0[..at].matches('\n').count() as u32 + 1)
    }

    fn set<T>(self, key: &str, setting: &mut Option<Located<T>>, value: Option<T>) {
        if let Some(value) = value {
            *setting = Some(Located { value, line: self.line(key) });
        }
    }

    fn within<N: Copy + Into<u64>>(
        self,
        key: &str,
        value: Option<N>,
        most: u64,
    ) -> Result<Option<N>> {
        match value.map(Into::into) {
            Some(0) => Err(ReadError::bad_option(self.line(key), key, "0", "a positive number")),
            Some(number) if number > most => {
                Err(Cause::OverLimit { what: key.into(), limit: most }.on_line(self.line(key)))
            }
            _ => Ok(value),
        }
    }
}

fn trimmed(text: &Option<String>) -> Option<String> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(Into::into)
}

impl Request {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| malformed(&error, text))
    }

    /// The lines of a request are not those of the file that it encloses.
    pub(crate) fn keys<'a>(&self, text: &'a str) -> Keys<'a> {
        Keys(if self.document.is_some() { "" } else { text })
    }

    /// Lays the request, which was parsed from `text`, over the settings of what it encloses.
    pub(crate) fn apply(self, text: &str, settings: &mut Settings) -> Result<()> {
        let keys = self.keys(text);
        self.check_texts(keys)?;
        self.set_resources(keys, settings)?;
        self.set_staging(keys, settings)?;
        self.set_the_rest(keys, settings)
    }

    fn check_texts(&self, keys: Keys) -> Result<()> {
        if let Some(name) = self.environment.keys().find(|name| !is_variable_name(name)) {
            return Err(ReadError::bad_option(keys.line(name), "environment", name, VARIABLE_NAME));
        }
        let single = [
            ("name", &self.name),
            ("project", &self.project),
            ("executable", &self.executable),
            ("working_directory", &self.working_directory),
            ("save_image", &self.save_image),
            ("input", &self.input),
            ("output", &self.output),
            ("error", &self.error),
        ];
        let single = single.into_iter().filter_map(|(key, text)| Some((key, text.as_ref()?)));
        let mut texts = single
            .chain(self.arguments.iter().map(|text| ("arguments", text)))
            .chain(self.options.iter().map(|text| ("options", text)))
            .chain(self.environment.values().map(|text| ("environment", text)));
        let unfit = texts.find(|(_, text)| text.len() > MAX_VALUE_BYTES || text.contains('\0'));
        unfit.map_or(Ok(()), |(key, _)| {
            let sentence =
                format!("{key} has a NUL, or more than {MAX_VALUE_BYTES} bytes in a value");
            Err(ReadError::unusable(keys.line(key), sentence))
        })
    }

    fn set_resources(&self, keys: Keys, settings: &mut Settings) -> Result<()> {
        let counts = &mut settings.counts;
        let count = |key, value| keys.within(key, value, u32::MAX.into());
        let cores = [count("cores", self.cores)?, count("cores_per_node", self.cores_per_node)?];
        let line = ["nodes", "cores", "cores_per_node"].map(|key| keys.line(key));
        counts.replace(count("nodes", self.nodes)?, cores, line.into_iter().fold(0, u32::max));
        counts.node_list.take_if(|_| !self.hosts.is_empty());
        let memory = keys.within("memory_mib", self.memory_mib, MAX_MEMORY_BYTES >> 20)?;
        keys.set("memory_mib", &mut counts.memory, memory.map(Memory::PerNode));
        let seconds = keys.within("wall_time_s", self.wall_time_s, MAX_WALL_SECONDS)?;
        keys.set("wall_time_s", &mut settings.wall_time, seconds.map(Duration::from_secs));
        let seconds = keys.within("total_time_s", self.total_time_s, MAX_WALL_SECONDS)?;
        keys.set(
            "total_time_s",
            &mut settings.resumable.total_time,
            seconds.map(Duration::from_secs),
        );
        keys.set("resumable", &mut settings.resumable.is_asked, self.resumable);
        self.set_system(keys, settings)?;
        let machine = trimmed(&self.architecture).map(|name| resources::machine(&name));
        keys.set("architecture", &mut settings.architecture, machine);
        keys.set("hosts", &mut settings.hosts, Some(self.hosts.clone()).filter(|h| !h.is_empty()));
        keys.set("node_kind", &mut settings.node_kind, self.node_kind);
        keys.set("gpus_per_node", &mut settings.gpus_per_node, self.gpus_per_node);
        settings.closeness.communication_heavy |= self.communication_heavy;
        settings.closeness.lambda = self.lambda.or(settings.closeness.lambda);
        settings.exclusive = self.exclusive.or(settings.exclusive);
        settings.max_running = count("max_running", self.max_running)?.or(settings.max_running);
        Ok(())
    }

    fn set_system(&self, keys: Keys, settings: &mut Settings) -> Result<()> {
        let at = |key, value| Located { value, line: keys.line(key) };
        let (os, image) = (trimmed(&self.os), trimmed(&self.image));
        match (&os, &image) {
            (Some(_), Some(_)) => {
                return Err(ReadError::unusable(keys.line("image"), "give os or image, not both"));
            }
            (Some(os), None) => settings.set_os(at("os", os.as_str())),
            (None, Some(image)) => settings.set_image(at("image", image))?,
            (None, None) => {}
        }
        keys.set("root", &mut settings.own.root, self.root);
        keys.set("save_image", &mut settings.own.save_image, trimmed(&self.save_image));
        let ports = Some(self.publish.iter().join(",")).filter(|ports| !ports.is_empty());
        ports.as_deref().map_or(Ok(()), |ports| settings.own.add_ports(at("publish", ports)))
    }

    fn set_staging(&self, keys: Keys, settings: &mut Settings) -> Result<()> {
        let transfers = self.stage_in.len() + self.stage_out.len();
        keys.within("stage_in", Some(transfers.max(1) as u64), MAX_TRANSFERS as u64)?;
        let mut add = |line, name: &str, ends: Result<_, BadLocation>, creation, delete| {
            let transfer = location::name(name).and_then(|name| {
                let (source, target) = ends?;
                Ok(Transfer { name, source, target, creation, delete, ..Transfer::default() })
            });
            if let Some(transfer) = location::honoured(transfer, line, &mut settings.notes) {
                location::check(&transfer, line, &mut settings.notes);
                settings.staging.push(transfer);
            }
        };
        let line = keys.line("stage_in");
        for StageIn { name, from, data, upload, creation, delete } in &self.stage_in {
            let source = match (from, data, upload) {
                (Some(uri), None, None) => location::source(uri, None),
                (None, Some(data), None) => Ok(Source::Inline(data.clone())),
                (None, None, Some(path)) => Ok(Source::Submitter(path.clone(), None)),
                _ => {
                    let sentence = "each of stage_in needs one of from, data and upload";
                    return Err(ReadError::unusable(line, sentence));
                }
            };
            add(line, name, source.map(|source| (Some(source), None)), *creation, *delete);
        }
        let line = keys.line("stage_out");
        for StageOut { name, to, creation, delete } in &self.stage_out {
            let target = match to {
                Some(uri) => location::target(uri, None),
                None => location::name(name).map(Target::Submitter),
            };
            add(line, name, target.map(|target| (None, Some(target))), *creation, *delete);
        }
        settings.uploads.extend(self.uploads.clone());
        Ok(())
    }

    fn set_the_rest(self, keys: Keys, settings: &mut Settings) -> Result<()> {
        keys.set("project", &mut settings.project, trimmed(&self.project));
        keys.set("queue", &mut settings.queue, trimmed(&self.queue));
        if let Some(labels) = trimmed(&self.application) {
            settings.applications = Some(Application::listed(&labels, keys.line("application")));
        }
        let command = &mut settings.command;
        for (setting, value) in [
            (&mut settings.name, self.name),
            (&mut command.executable, self.executable),
            (&mut command.working_directory, self.working_directory),
            (&mut command.input, self.input),
            (&mut command.output, self.output),
            (&mut command.error, self.error),
        ] {
            *setting = value.filter(|text| !text.is_empty()).or(setting.take());
        }
        if self.terminal.is_some() {
            command.arguments.clear();
        }
        command.arguments.extend(self.arguments);
        command.environment.extend(self.environment);
        for (key, jobs, condition) in [
            ("after_ok", self.after_ok, Condition::Completed),
            ("after_any", self.after_any, Condition::Ended),
        ] {
            let line = keys.line(key);
            let wait = |job| Located { value: Dependency { job, condition }, line };
            settings.dependencies.extend(jobs.into_iter().map(wait));
        }
        if let Some(indices) = &self.array {
            settings.set_array(keys.line("array"), "array", indices)?;
            settings.max_running = self.max_running.or(settings.max_running);
        }
        settings.rerunnable = self.rerunnable.or(settings.rerunnable);
        settings.held |= self.held;
        settings.terminal = self.terminal.or(settings.terminal);
        if let Some(submitter) = self.submitter {
            settings.submitter = submitter;
        }
        Ok(())
    }
}
