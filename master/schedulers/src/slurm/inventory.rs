//! Nodes and partitions, as `scontrol show` prints them.

use std::time::Duration;

use super::client::Client;
use crate::{SchedulerError, SchedulerHost, SiteLimits, refused};

/// Marks our guests among Slurm's nodes.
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
}

impl Node {
    pub(super) fn is(&self, state: &str) -> bool {
        self.state.split('+').any(|part| part == state)
    }
}

pub(super) async fn show(client: &Client, what: &str) -> Result<String, SchedulerError> {
    client.call("scontrol").args(["--oneliner", "--all", "show", what]).run().await
}

pub(super) async fn nodes(client: &Client) -> Result<Vec<Node>, SchedulerError> {
    Ok(parse_nodes(&show(client, "nodes").await?).collect())
}

pub(super) async fn limits(
    client: &Client,
    listed: &[String],
) -> Result<SiteLimits, SchedulerError> {
    let (partitions, nodes) = tokio::try_join!(show(client, "partitions"), nodes(client))?;
    let hosts = nodes.into_iter().filter(|node| !node.is_guest).filter_map(|node| {
        let Node { name, cores, memory_mib, partitions: mut queues, .. } = node;
        queues.retain(|queue| listed.contains(queue));
        (!queues.is_empty()).then_some(SchedulerHost { name, cores, memory_mib, queues })
    });
    Ok(SiteLimits { hosts: hosts.collect(), queues: parse_queues(&partitions, listed)? })
}

/// Those of the named nodes that exist and are guests.
pub(super) async fn guests(client: &Client, names: &[&str]) -> Result<Vec<Node>, SchedulerError> {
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
        })
    })
}

fn parse_queues(
    output: &str,
    listed: &[String],
) -> Result<Vec<(String, Option<Duration>)>, SchedulerError> {
    let partitions =
        || output.lines().filter_map(|line| Some((field(line, "PartitionName")?, line)));
    let queue = |name: &String| match partitions().find(|(found, _)| found == name) {
        Some((_, line)) => Ok((name.clone(), field(line, "MaxTime").and_then(parse_time))),
        None => {
            let known: Vec<_> = partitions().map(|(name, _)| name).collect();
            Err(refused(format!("Slurm has no partition `{name}`, only: {}", known.join(", "))))
        }
    };
    listed.iter().map(queue).collect()
}

/// `[DAYS-]HH:MM:SS`. Anything else, such as `UNLIMITED`, is no limit.
fn parse_time(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = [days].into_iter().chain(clock.split(':')).map(|part| part.parse::<u32>().ok());
    let parts: [u32; 4] = parts.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let [days, hours, minutes, seconds] = parts.map(u64::from);
    Some(Duration::from_secs(((days * 24 + hours) * 60 + minutes) * 60 + seconds))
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
        };
        assert_eq!(parse_nodes(output).collect::<Vec<_>>(), [node]);
    }

    #[test]
    fn queues_come_in_the_listed_order_and_a_missing_one_is_named() {
        let output = "PartitionName=a MaxTime=UNLIMITED\nPartitionName=b MaxTime=1-02:03:00\n";
        assert_eq!(
            parse_queues(output, &["b".into(), "a".into()]).unwrap(),
            [("b".into(), Some(Duration::from_secs(93_780))), ("a".into(), None)]
        );
        let error = parse_queues(output, &["c".into()]).unwrap_err().to_string();
        assert!(error.ends_with("no partition `c`, only: a, b"), "{error}");
    }
}
