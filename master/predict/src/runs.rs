//! The file of measured runs.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;
use toml::Spanned;

use crate::calibration::Run;
use crate::error::{Cause, Result};
use crate::input::{line_at, read_toml};
use crate::model::Model;
use crate::network::Network;
use crate::simulator::Share;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    runs: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    processes: u32,
    seconds: f64,
    nodes: Option<usize>,
    hosts: Option<Vec<String>>,
    #[serde(default)]
    parameters: BTreeMap<String, f64>,
}

pub fn read_runs(bytes: &[u8], model: &Model, network: &Network) -> Result<Vec<Run>> {
    let file: File = read_toml(bytes)?;
    if let Some(version) = file.version.filter(|version| *version != 1) {
        return Err(Cause::Version(version.to_string()).at(0));
    }
    if file.runs.is_empty() {
        return Err(Cause::NoRuns.at(0));
    }
    let runs = file.runs.iter().map(|entry| {
        let run = entry.get_ref().run(model, network);
        run.map_err(|cause| cause.at(line_at(bytes, entry.span().start)))
    });
    runs.collect()
}

impl Entry {
    fn run(&self, model: &Model, network: &Network) -> Result<Run, Cause> {
        if !(self.seconds > 0.0 && self.seconds.is_finite()) {
            return Err(Cause::value("`seconds`", "a positive number", self.seconds));
        }
        let mut model = model.clone();
        for (name, value) in &self.parameters {
            model.set(name, *value).map_err(|error| error.cause)?;
        }
        let hosts = self.hosts(network)?;
        let nodes = hosts.len() as u32;
        if !(1..=self.processes).contains(&nodes) {
            let expected = "at least the number of nodes, and 1";
            return Err(Cause::value("`processes`", expected, self.processes.into()));
        }
        if !model.admits(self.processes) {
            return Err(Cause::RuledOut(self.processes));
        }
        let (each, rest) = (self.processes / nodes, self.processes % nodes);
        let share = |(host, at)| Share { host, processes: each + u32::from(at < rest) };
        Ok(Run {
            parameters: self.parameters.clone().into_iter().collect(),
            shares: hosts.into_iter().zip(0..).map(share).collect(),
            seconds: self.seconds,
        })
    }

    /// The named hosts, or else the site's first: as many as `nodes`, or as the processes need.
    fn hosts(&self, network: &Network) -> Result<Vec<usize>, Cause> {
        let names = || network.hosts.iter().map(|host| host.name.as_str());
        if let Some(hosts) = &self.hosts {
            if let Some(nodes) = self.nodes.filter(|nodes| *nodes != hosts.len()) {
                return Err(Cause::value("`nodes`", "the number of `hosts`", nodes as f64));
            }
            if let Some(name) = hosts.iter().duplicates().next() {
                return Err(Cause::NamedTwice(name.clone()));
            }
            let find = |name: &String| {
                let found = names().position(|known| known == name);
                found.ok_or_else(|| Cause::unknown("host", name, names()))
            };
            return hosts.iter().map(find).collect();
        }
        let mut cpus = 0;
        let needed = network.hosts.iter().take_while(|host| {
            let before = cpus;
            cpus += host.cpus;
            before < self.processes
        });
        let nodes = self.nodes.unwrap_or_else(|| needed.count());
        if nodes > network.hosts.len() {
            let expected = format!("at most the site's {}", network.hosts.len());
            return Err(Cause::value("`nodes`", expected, nodes as f64));
        }
        Ok((0..nodes).collect())
    }
}
