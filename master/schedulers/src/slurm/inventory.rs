//! Nodes and partitions, as `scontrol show` prints them.

use std::time::Duration;

use itertools::Itertools;
use topcluster_model::{SchedulerError, SchedulerHost, SchedulerQueue};

use crate::commands::Client;
use crate::error::{Result, refused};

pub(super) const GUEST_FEATURE: &str = "topcluster";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub name: String,
    pub cores: u32,
    pub memory_mib: u64,
    pub partitions: Vec<String>,
    pub is_guest: bool,
    /// Such as `IDLE+DYNAMIC_NORM`.
    pub state: String,
    /// Why the node is drained or down.
    pub reason: Option<String>,
}

impl Node {
    pub(super) fn is(&self, state: &str) -> bool {
        self.state.split('+').any(|part| part == state)
    }

    pub(super) fn closed_reason(&self) -> Option<String> {
        let states = ["DOWN", "DRAIN", "FAIL"].into_iter().filter(|it| self.is(it)).join("+");
        let reason = self.reason.as_deref().unwrap_or("no reason is given");
        (!states.is_empty()).then(|| format!("{states}: {reason}"))
    }

    fn is_asleep(&self) -> bool {
        let states = ["POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"];
        self.closed_reason().is_none() && states.iter().any(|state| self.is(state))
    }
}

pub(super) async fn show(client: &Client, what: &str) -> Result<String> {
    client.call("scontrol").args(["--oneliner", "--all", "show", what]).run().await
}

pub(super) async fn nodes(client: &Client) -> Result<Vec<Node>> {
    Ok(parse_nodes(&show(client, "nodes").await?).collect())
}

pub(super) async fn config(client: &Client) -> Result<String> {
    client.call("scontrol").args(["show", "config"]).run().await
}

/// Looks a key up in the output of `config`. A missing value is empty.
pub(super) fn setting<'a>(config: &'a str, key: &str) -> &'a str {
    let mut pairs = config.lines().filter_map(|line| line.split_once(" = "));
    pairs.find(|(name, _)| name.trim() == key).map_or("", |(_, value)| value.trim())
}

pub(super) fn hosts(nodes: &[Node], listed: &[String]) -> Vec<SchedulerHost> {
    let host = |node: &Node| SchedulerHost {
        name: node.name.clone(),
        cores: node.cores,
        memory_mib: node.memory_mib,
        queues: node.partitions.iter().filter(|it| listed.contains(it)).cloned().collect(),
        asleep: node.is_asleep(),
        closed: node.closed_reason(),
        is_drained: node.is("DRAIN"),
    };
    let hosts = nodes.iter().filter(|node| !node.is_guest).map(host);
    hosts.filter(|host| !host.queues.is_empty()).collect()
}

/// Those of the named nodes that exist and are guests.
pub(super) async fn guests(client: &Client, names: &[&str]) -> Result<Vec<Node>> {
    // Given a list, scontrol stops at the first name that it does not find.
    let only = if let [name] = names { Some(name) } else { None };
    let show = client.call("scontrol").args(["--oneliner", "--all", "show", "nodes"]).args(only);
    let answer = show.answer().await?;
    match answer.error {
        Some(SchedulerError::Refused { .. }) if answer.output.contains("not found") => Ok(vec![]),
        Some(error) => Err(error),
        None => Ok(parse_nodes(&answer.output)
            .filter(|node| node.is_guest && names.contains(&node.name.as_str()))
            .collect()),
    }
}

/// The first value under this key. Free text, such as a reason, comes after all that we read.
pub(super) fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

fn parse_nodes(output: &str) -> impl Iterator<Item = Node> {
    output.lines().filter(|line| line.starts_with("NodeName=")).filter_map(|line| {
        let list = |key| field(line, key).into_iter().flat_map(|list| list.split(','));
        let mib = |key| field(line, key).and_then(|value| value.parse::<u64>().ok());
        Some(Node {
            name: field(line, "NodeName")?.into(),
            cores: field(line, "CPUEfctv").or_else(|| field(line, "CPUTot"))?.parse().ok()?,
            memory_mib: mib("RealMemory")?.saturating_sub(mib("MemSpecLimit").unwrap_or(0)),
            partitions: list("Partitions").map(Into::into).collect(),
            is_guest: list("AvailableFeatures").any(|feature| feature == GUEST_FEATURE),
            state: field(line, "State")?.into(),
            reason: line.split_once(" Reason=").map(|(_, rest)| reason_in(rest).into()),
        })
    })
}

/// A reason may have brackets of its own. It ends where ` [USER@TIME]` says who set it and when.
fn reason_in(rest: &str) -> &str {
    let is_stamp = |at: &usize| {
        let stamp = rest[at + 2..].split(']').next().and_then(|it| it.split_once('@'));
        stamp.is_some_and(|(_, time)| time.starts_with(|c: char| c.is_ascii_digit()))
    };
    &rest[..rest.match_indices(" [").map(|(at, _)| at).find(is_stamp).unwrap_or(rest.len())]
}

pub(super) fn parse_queues(
    output: &str,
    config: &str,
    listed: &[String],
) -> Result<Vec<SchedulerQueue>> {
    // A partition that sets an amount for each node does not get the cluster's for each core.
    let per_core = |line: &str, kind: &str| {
        let (key, per_node) = (format!("{kind}MemPerCPU"), format!("{kind}MemPerNode"));
        let has_own = field(line, &per_node).is_some_and(|value| value != "UNLIMITED");
        let value = field(line, &key).or((!has_own).then(|| setting(config, &key)));
        value?.parse().ok()
    };
    let partitions =
        || output.lines().filter_map(|line| Some((field(line, "PartitionName")?, line)));
    let queue = |name: &String| match partitions().find(|(found, _)| found == name) {
        Some((_, line)) => Ok(SchedulerQueue {
            name: name.clone(),
            max_wall_time: field(line, "MaxTime").and_then(parse_time),
            default_memory_per_core_mib: per_core(line, "Def"),
            max_memory_per_core_mib: per_core(line, "Max"),
        }),
        None => {
            let known = partitions().map(|(name, _)| name).join(", ");
            Err(refused(format!("Slurm has no partition `{name}`, only: {known}")))
        }
    };
    listed.iter().map(queue).collect()
}

/// `[[DAYS-]HH:]MM:SS`. Anything else, such as `UNLIMITED`, is no limit.
pub(super) fn parse_time(text: &str) -> Option<Duration> {
    let mut parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    let add = |sum: u64, (part, unit): (&str, u64)| {
        Some(sum + u64::from(part.parse::<u32>().ok()?) * unit)
    };
    parts.try_fold(0, add).map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_offers_what_is_not_set_aside_for_its_system() {
        let output = "NodeName=n1 Arch=x86_64 CPUAlloc=0 CPUEfctv=6 CPUTot=8 \
            AvailableFeatures=ib,topcluster2 OS=Linux 6.1 #1 SMP RealMemory=4000 MemSpecLimit=500 \
            State=IDLE+DRAIN Partitions=a,b  Reason=State=odd RealMemory=1\nsecond line\n";
        let node = Node {
            name: "n1".into(),
            cores: 6,
            memory_mib: 3500,
            partitions: vec!["a".into(), "b".into()],
            is_guest: false,
            state: "IDLE+DRAIN".into(),
            reason: Some("State=odd RealMemory=1".into()),
        };
        assert_eq!(parse_nodes(output).collect::<Vec<_>>(), [node]);
    }

    #[test]
    fn a_host_is_asleep_only_if_slurm_would_wake_it() {
        let host = |state: &str| {
            let line = format!("NodeName=n CPUTot=1 RealMemory=1 Partitions=a State={state}");
            let host = hosts(&Vec::from_iter(parse_nodes(&line)), &["a".into()]).remove(0);
            (host.asleep, host.closed)
        };
        assert_eq!(host("IDLE"), (false, None));
        assert_eq!(host("IDLE+CLOUD+POWERED_DOWN"), (true, None));
        let drained = host("IDLE+DRAIN+POWERED_DOWN Reason=new fan [root@2026-01-01T00:00:00]");
        assert_eq!(drained, (false, Some("DRAIN: new fan".into())));
        let down = host("DOWN+DRAIN Reason=disk [2] [a@b] [al@2026-01-01T00:00:00] Comment=x [y]");
        assert_eq!(down, (false, Some("DOWN+DRAIN: disk [2] [a@b]".into())));
    }

    #[test]
    fn a_partitions_memory_for_each_core_is_its_own_or_else_the_clusters() {
        let output = "PartitionName=own MaxMemPerCPU=500\n\
            PartitionName=unset MaxMemPerNode=UNLIMITED\nPartitionName=node MaxMemPerNode=9000\n";
        let listed = ["own", "unset", "node"].map(String::from);
        let queues = parse_queues(output, "MaxMemPerCPU     = 2000\n", &listed).unwrap();
        let limits = Vec::from_iter(queues.iter().map(|queue| queue.max_memory_per_core_mib));
        assert_eq!(limits, [Some(500), Some(2000), None]);
    }

    #[test]
    fn queues_come_in_the_listed_order_and_a_missing_one_is_named() {
        let output = "PartitionName=a MaxTime=UNLIMITED\nPartitionName=b MaxTime=1-02:03:00\n";
        let queues = parse_queues(output, "", &["b".into(), "a".into()]).unwrap();
        let limits = Vec::from_iter(queues.iter().map(|it| (&*it.name, it.max_wall_time)));
        assert_eq!(limits, [("b", Some(Duration::from_secs(93_780))), ("a", None)]);
        let error = parse_queues(output, "", &["c".into()]).unwrap_err().to_string();
        assert!(error.ends_with("no partition `c`, only: a, b"), "{error}");
    }
}
