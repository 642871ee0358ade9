//! Reading and checking a service file.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use topcluster_model::service::{Health, address_variable};

use crate::flow;
use crate::service::{Class, Component, CostWeights, LoadWeights, Nodes, Service, TrafficSettings};
use crate::values::{Name, Positive};

pub const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_COMPONENTS: usize = 128;
const MAX_CLASSES: usize = 64;
const MAX_NODES: usize = 500;
const FIRST_USER_PORT: u16 = 1024;
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(300);
const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct FileError {
    /// 0 for the file as a whole.
    pub line: u32,
    pub cause: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Name,
    threshold: Option<Positive>,
    nodes: Option<Spanned<Nodes>>,
    traffic: Option<Spanned<TrafficSettings>>,
    #[serde(default)]
    cost: CostWeights,
    #[serde(default)]
    load: LoadWeights,
    component: Vec<Component>,
    #[serde(default)]
    node_class: Vec<Class>,
}

fn line_at(text: &[u8], offset: usize) -> u32 {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() as u32 + 1
}

fn unreadable(text: &str, error: &toml::de::Error) -> FileError {
    let line = line_at(text.as_bytes(), error.span().unwrap_or_default().start);
    let mut cause = error.message().replace("expected f64", "expected a number without quotes");
    // Word processors and web pages put these in, and they look like what TOML wants.
    let deceives = |c: &char| !c.is_ascii() && c.is_whitespace() || "‘’“”".contains(*c);
    let mut characters = text.lines().nth(line as usize - 1).unwrap_or_default().chars();
    if let Some(found) = characters.find(deceives) {
        cause += &format!("; U+{:04X} on this line is no plain space or quote", u32::from(found));
    }
    FileError { line, cause }
}

/// The table, or its defaults, and where it starts.
fn section<T: Default>(table: Option<Spanned<T>>) -> (usize, T) {
    table.map(|table| (table.span().start, table.into_inner())).unwrap_or_default()
}

fn first_broken<const N: usize>(rules: [(bool, String); N]) -> Result<(), String> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule))
}

impl TryFrom<String> for Service {
    type Error = FileError;

    fn try_from(source: String) -> Result<Self, FileError> {
        Self::parse(source.as_bytes())
    }
}

impl Service {
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        if bytes.len() > MAX_FILE_BYTES {
            let cause = format!("a service file may have at most {} MiB", MAX_FILE_BYTES >> 20);
            return Err(FileError { line: 0, cause });
        }
        let error =
            |offset, cause: &str| FileError { line: line_at(bytes, offset), cause: cause.into() };
        let text = str::from_utf8(bytes)
            .map_err(|bad| error(bad.valid_up_to(), "this is not UTF-8, which TOML must be"))?;
        let file: File = toml::from_str(text).map_err(|bad| unreadable(text, &bad))?;
        let nodes_line = file.nodes.as_ref().map_or(0, |nodes| line_at(bytes, nodes.span().start));
        let (nodes_at, nodes) = section(file.nodes);
        check_nodes(&nodes).map_err(|cause| error(nodes_at, &cause))?;
        let (traffic_at, traffic) = section(file.traffic);
        check_traffic(&traffic).map_err(|cause| error(traffic_at, &cause))?;
        let mut service = Self {
            source: text.into(),
            name: file.name.0,
            threshold: file.threshold.map_or(100.0, |threshold| threshold.0),
            components: file.component,
            callees: Vec::new(),
            messages: Vec::new(),
            nodes,
            nodes_line,
            classes: file.node_class,
            traffic,
            cost: file.cost,
            load: file.load,
        };
        if service.classes.is_empty() {
            service.classes.push(Class::default());
        }
        service.check_components()?;
        service.check_classes()?;
        service.link()?;
        Ok(service)
    }

    pub(crate) fn line_of<T>(&self, value: &Spanned<T>) -> u32 {
        line_at(self.source.as_bytes(), value.span().start)
    }

    pub(crate) fn blame<T>(&self, value: &Spanned<T>, cause: String) -> FileError {
        FileError { line: self.line_of(value), cause }
    }

    fn check_components(&self) -> Result<(), FileError> {
        if !(1..=MAX_COMPONENTS).contains(&self.components.len()) {
            let cause = format!("a service has from 1 to {MAX_COMPONENTS} components");
            return Err(FileError { line: 0, cause });
        }
        let (mut variables, mut ports) = (BTreeSet::new(), BTreeSet::new());
        for (index, component) in self.components.iter().enumerate() {
            let name = component.name();
            let is_path =
                |path: &str| path.starts_with('/') && path.chars().all(|c| c.is_ascii_graphic());
            let fits = |class| self.stated_load(class, index).is_none_or(|l| l <= self.threshold);
            first_broken([
                (
                    variables.insert(address_variable(name)),
                    format!("an earlier component has the name `{name}`, or one spelt alike"),
                ),
                (
                    component.port.is_none_or(|port| ports.insert(port)),
                    format!("an earlier component has the `port` of `{name}`"),
                ),
                (
                    !matches!(&component.health, Health::Http(path) if !is_path(path)),
                    format!("the health check of `{name}` must be a path such as \"/health\""),
                ),
                (
                    component.port.is_none_or(|port| port.get() >= FIRST_USER_PORT),
                    format!("the `port` of `{name}` is below {FIRST_USER_PORT}, which needs root"),
                ),
                (
                    (MIN_INTERVAL..=YEAR).contains(&component.start_within()),
                    format!("`start_within` of `{name}` must be from {MIN_INTERVAL:?} to a year"),
                ),
                (
                    (0..self.classes.len()).any(fits),
                    format!("one `{name}` is more load than the threshold, {}", self.threshold),
                ),
            ])
            .map_err(|cause| self.blame(&component.name, cause))?;
        }
        Ok(())
    }

    fn check_classes(&self) -> Result<(), FileError> {
        if let Some(extra) = self.classes.get(MAX_CLASSES) {
            let cause = format!("a service has at most {MAX_CLASSES} classes of node");
            return Err(self.blame(&extra.name, cause));
        }
        let mut names = BTreeSet::new();
        for class in &self.classes {
            let blame = |cause| self.blame(&class.name, cause);
            if !names.insert(class.name.get_ref()) {
                return Err(blame(format!("an earlier class has the name `{}`", class.name)));
            }
            class.loads.keys().try_for_each(|name| self.index_of(name).map(drop)).map_err(blame)?;
        }
        Ok(())
    }

    fn index_of(&self, name: &Name) -> Result<usize, String> {
        self.component_names().position(|known| known == name.0).ok_or_else(|| {
            let known: Vec<_> = self.component_names().collect();
            format!("there is no component `{name}`; there are: {}", known.join(", "))
        })
    }

    fn link(&mut self) -> Result<(), FileError> {
        let callees = |component: &Component| {
            let index = |name: &Spanned<Name>| {
                self.index_of(name.get_ref()).map_err(|cause| self.blame(name, cause))
            };
            let distinct: Result<BTreeSet<_>, _> = component.calls.iter().map(index).collect();
            distinct.map(Vec::from_iter)
        };
        self.callees = self.components.iter().map(callees).collect::<Result<_, _>>()?;
        self.messages = flow::messages_per_request(self).map_err(|index| {
            let name = &self.components[index].name;
            let cause = format!("`{name}` calls itself in the end; leave replies out of `calls`");
            self.blame(name, cause)
        })?;
        Ok(())
    }
}

fn check_nodes(nodes: &Nodes) -> Result<(), String> {
    let Nodes { min, max, wall_time, lead_time, shrink_after, drain, .. } = *nodes;
    first_broken([
        (min >= 1, "`min` must be at least 1".into()),
        (min <= max, format!("`min`, {min}, is more than `max`, {max}")),
        (max <= MAX_NODES, format!("`max` may be at most {MAX_NODES}")),
        (
            [wall_time, lead_time, shrink_after, drain].iter().all(|time| *time <= YEAR),
            "no time here may be longer than a year".into(),
        ),
        (
            lead_time.saturating_add(drain).saturating_mul(2) < wall_time,
            "`wall_time` must be more than twice `lead_time` and `drain` together, or nodes would \
             be replaced all the time"
                .into(),
        ),
    ])
}

fn check_traffic(traffic: &TrafficSettings) -> Result<(), String> {
    let is_http = |url: &String| url.starts_with("http://") || url.starts_with("https://");
    first_broken([
        (traffic.url.iter().all(is_http), "`url` must start with http:// or https://".into()),
        (traffic.metric.is_none() || traffic.url.is_some(), "`metric` needs a `url`".into()),
        (
            (MIN_INTERVAL..=MAX_INTERVAL).contains(&traffic.interval),
            format!("`interval` must be from {MIN_INTERVAL:?} to {MAX_INTERVAL:?}"),
        ),
    ])
}
