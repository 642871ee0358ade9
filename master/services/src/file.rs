//! Reading and checking a service file.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use topcluster_model::service::{Health, address_variable};

use crate::error::{Cause, FileError};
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

fn unreadable(text: &str, error: toml::de::Error) -> FileError {
    let line = line_at(text.as_bytes(), error.span().unwrap_or_default().start);
    let mut cause = Cause::Toml(error.into());
    // Word processors and web pages insert characters that look like TOML's spaces and quotes.
    let is_lookalike = |c: &char| !c.is_ascii() && c.is_whitespace() || "‘’“”".contains(*c);
    let mut characters = text.lines().nth(line as usize - 1).unwrap_or_default().chars();
    if let Some(found) = characters.find(is_lookalike) {
        cause = Cause::Lookalike(cause.into(), found.into());
    }
    FileError { line, cause }
}

/// The table, or its defaults, and where it starts.
fn section<T: Default>(table: Option<Spanned<T>>) -> (usize, T) {
    table.map(|table| (table.span().start, table.into_inner())).unwrap_or_default()
}

fn first_broken<const N: usize>(rules: [(bool, Cause); N]) -> Result<(), Cause> {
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
            return Err(FileError { line: 0, cause: Cause::TooLarge(MAX_FILE_BYTES >> 20) });
        }
        let error = |offset, cause| FileError { line: line_at(bytes, offset), cause };
        let text = str::from_utf8(bytes).map_err(|bad| error(bad.valid_up_to(), Cause::NotUtf8))?;
        let file: File = toml::from_str(text).map_err(|bad| unreadable(text, bad))?;
        let nodes_line = file.nodes.as_ref().map_or(0, |nodes| line_at(bytes, nodes.span().start));
        let (nodes_at, nodes) = section(file.nodes);
        check_nodes(&nodes).map_err(|cause| error(nodes_at, cause))?;
        let (traffic_at, traffic) = section(file.traffic);
        check_traffic(&traffic).map_err(|cause| error(traffic_at, cause))?;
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

    pub(crate) fn error_at<T>(&self, value: &Spanned<T>, cause: Cause) -> FileError {
        FileError { line: self.line_of(value), cause }
    }

    fn check_components(&self) -> Result<(), FileError> {
        if !(1..=MAX_COMPONENTS).contains(&self.components.len()) {
            return Err(FileError { line: 0, cause: Cause::ComponentCount(MAX_COMPONENTS) });
        }
        let (mut variables, mut ports) = (BTreeSet::new(), BTreeSet::new());
        for (index, component) in self.components.iter().enumerate() {
            let name = component.name();
            let is_path =
                |path: &str| path.starts_with('/') && path.chars().all(|c| c.is_ascii_graphic());
            let fits = |class| self.stated_load(class, index).is_none_or(|l| l <= self.threshold);
            let is_unique_port = component.port.is_none_or(|port| ports.insert(port));
            let is_user_port = component.port.is_none_or(|port| port.get() >= FIRST_USER_PORT);
            let has_bad_path = matches!(&component.health, Health::Http(path) if !is_path(path));
            let starts_in_time = (MIN_INTERVAL..=YEAR).contains(&component.start_within());
            first_broken([
                (variables.insert(address_variable(name)), Cause::RepeatedComponent(name.into())),
                (is_unique_port, Cause::RepeatedPort(name.into())),
                (!has_bad_path, Cause::HealthPath(name.into())),
                (is_user_port, Cause::PrivilegedPort(name.into(), FIRST_USER_PORT)),
                (starts_in_time, Cause::StartWithin(name.into(), MIN_INTERVAL)),
                ((0..self.classes.len()).any(fits), Cause::TooHeavy(name.into(), self.threshold)),
            ])
            .map_err(|cause| self.error_at(&component.name, cause))?;
        }
        Ok(())
    }

    fn check_classes(&self) -> Result<(), FileError> {
        if let Some(extra) = self.classes.get(MAX_CLASSES) {
            return Err(self.error_at(&extra.name, Cause::TooManyClasses(MAX_CLASSES)));
        }
        let mut names = BTreeSet::new();
        for class in &self.classes {
            let error_at = |cause| self.error_at(&class.name, cause);
            if !names.insert(class.name.get_ref()) {
                return Err(error_at(Cause::RepeatedClass(class.name.to_string())));
            }
            for name in class.loads.keys() {
                self.index_of(name).map_err(error_at)?;
            }
        }
        Ok(())
    }

    fn index_of(&self, name: &Name) -> Result<usize, Cause> {
        self.component_names().position(|known| known == name.0).ok_or_else(|| {
            let known = self.component_names().map(String::from).collect();
            Cause::UnknownComponent { name: name.to_string(), known }
        })
    }

    fn link(&mut self) -> Result<(), FileError> {
        let callees = |component: &Component| {
            let index = |name: &Spanned<Name>| {
                self.index_of(name.get_ref()).map_err(|cause| self.error_at(name, cause))
            };
            let distinct: Result<BTreeSet<_>, _> = component.calls.iter().map(index).collect();
            distinct.map(Vec::from_iter)
        };
        self.callees = self.components.iter().map(callees).collect::<Result<_, _>>()?;
        self.messages = flow::messages_per_request(self).map_err(|index| {
            let name = &self.components[index].name;
            self.error_at(name, Cause::Cycle(name.to_string()))
        })?;
        Ok(())
    }
}

fn check_nodes(nodes: &Nodes) -> Result<(), Cause> {
    let Nodes { min, max, wall_time, lead_time, shrink_after, drain, .. } = *nodes;
    let times = [wall_time, lead_time, shrink_after, drain];
    first_broken([
        (min >= 1, Cause::NoNodes),
        (min <= max, Cause::MinAboveMax { min, max }),
        (max <= MAX_NODES, Cause::TooManyNodes(MAX_NODES)),
        (times.iter().all(|time| *time <= YEAR), Cause::TimeTooLong),
        (lead_time.saturating_add(drain).saturating_mul(2) < wall_time, Cause::WallTimeTooShort),
    ])
}

fn check_traffic(traffic: &TrafficSettings) -> Result<(), Cause> {
    let is_http = |url: &String| url.starts_with("http://") || url.starts_with("https://");
    let intervals = MIN_INTERVAL..=MAX_INTERVAL;
    first_broken([
        (traffic.url.iter().all(is_http), Cause::NotHttp),
        (traffic.metric.is_none() || traffic.url.is_some(), Cause::MetricWithoutUrl),
        (intervals.contains(&traffic.interval), Cause::Interval(intervals)),
    ])
}
