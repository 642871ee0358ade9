//! `topcluster service status`.

use clap::Args;
use topcluster_model::clock::spelt;
use topcluster_services::views::{NodeState, RateSource, ServiceNode, ServiceStatus};

use super::common::Owner;
use crate::client::Client;
use crate::error::Result;
use crate::output::{Format, listed, printable, table, word};

#[derive(Args)]
pub(crate) struct Status {
    name: Option<String>,
    #[command(flatten)]
    owner: Owner,
}

impl Status {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let Some(name) = &self.name else {
            let all: Vec<_> = client.get(&format!("/services?{}", self.owner.query())).await?;
            return Ok(format.print(&all, |all| list(all))?);
        };
        Ok(format.print(&client.get(&self.owner.path(name, "")).await?, text)?)
    }
}

fn list(services: &[ServiceStatus]) -> String {
    let row = |it: &ServiceStatus| {
        let rate = format!("{:.1}", it.hit_rate.planned);
        [it.name.clone(), it.owner.clone(), word(it.state), serving(it), rate]
    };
    table(["NAME", "OWNER", "STATE", "NODES SERVING", "SIZED FOR"], services.iter().map(row))
}

fn serving(status: &ServiceStatus) -> String {
    let count = status.nodes.iter().filter(|node| node.state == NodeState::Serving).count();
    format!("{count} of {}", status.wanted_nodes)
}

pub(super) fn headline(status: &ServiceStatus) -> String {
    format!("{} is {}: {} nodes serve", status.name, word(status.state), serving(status))
}

pub(super) fn traffic(status: &ServiceStatus) -> String {
    let rate = status.hit_rate;
    let source = match rate.source {
        RateSource::File => "by its file",
        RateSource::Url => "by its URL",
        RateSource::Scale => "by `scale`",
    };
    let observed = rate.observed.map(|rate| format!("; it gets {rate:.1}")).unwrap_or_default();
    format!("sized for {:.1} requests a second, {source}{observed}", rate.planned)
}

pub(super) fn troubles(status: &ServiceStatus) -> impl Iterator<Item = String> {
    let failures = status.nodes.iter().flat_map(|node| {
        node.components.iter().filter_map(|it| {
            Some(format!("`{}` in job {}: {}", it.name, node.job, it.last_failure.as_ref()?))
        })
    });
    let failed_node =
        status.start_failure.iter().map(|why| format!("a node did not come up: {why}"));
    let notes = status.notes.iter().cloned().chain(failed_node).chain(failures);
    notes.map(|note| format!("note: {}", printable(&note)))
}

pub(super) fn text(status: &ServiceStatus) -> String {
    let mut lines = vec![headline(status), traffic(status)];
    if !status.nodes.is_empty() {
        let header = ["JOB", "STATE", "HOST", "TIME LEFT", "LOAD", "HEALTHY INSTANCES"];
        lines.push(format!("\n{}\n", table(header, status.nodes.iter().map(node))));
        let endpoints = status.endpoints.iter().map(|(component, endpoints)| {
            [component.clone(), listed(endpoints.iter().map(|endpoint| endpoint.address))]
        });
        lines.push(table(["COMPONENT", "ENDPOINTS"], endpoints));
    }
    lines.extend(troubles(status));
    lines.join("\n")
}

fn node(node: &ServiceNode) -> [String; 6] {
    let counts =
        node.components.iter().map(|it| format!("{}/{} {}", it.healthy, it.instances, it.name));
    [
        node.job.to_string(),
        word(node.state) + if node.is_outdated { ", outdated" } else { "" },
        listed(&node.host),
        listed(node.seconds_left.map(|seconds| spelt(seconds as f64))),
        format!("{:.2}", node.load),
        listed(counts),
    ]
}
